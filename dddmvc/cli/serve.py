"""Serve a web page for converting. Only this machine can reach it unless --host says otherwise."""

import os
from argparse import ArgumentParser
from tempfile import TemporaryDirectory

from dddmvc.cli.options import add_model


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="there is no login: whoever can reach it can use it"
    )
    parser.add_argument("--port", type=int, default=7860)
    parser.add_argument("--max-upload", type=int, default=200, metavar="MB", help="default: %(default)s")
    options = parser.parse_args(arguments)

    # Gradio serves whatever is in its upload folder, so this page gets a private, empty one.
    with TemporaryDirectory(prefix="dddmvc-") as uploads:
        os.environ |= {
            "GRADIO_TEMP_DIR": uploads,
            "GRADIO_ANALYTICS_ENABLED": "False",
            "GRADIO_ALLOWED_PATHS": "",
        }
        import gradio

        from dddmvc.converter import VoiceConverter
        from dddmvc.web import page

        page(VoiceConverter.from_pretrained(options.model, options.device, options.precision)).launch(
            server_name=options.host,
            server_port=options.port,
            max_file_size=options.max_upload * 10**6,
            share=False,
            ssr_mode=False,
            enable_monitoring=False,
            run_history=False,
            footer_links=[],
            theme=gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        )
