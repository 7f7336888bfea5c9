"""Serve a web page for converting. Only this machine can reach it unless --host says otherwise."""

import signal
import sys
from argparse import ArgumentParser

from dddmvc.cli import bound_kernel_caches
from dddmvc.cli.options import add_model
from dddmvc.common.errors import require_range

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="there is no login: whoever can reach it can use it"
    )
    parser.add_argument("--port", type=int, default=7860, help="default: %(default)s")
    parser.add_argument("--max-upload", type=int, default=200, metavar="MB", help="default: %(default)s")
    options = parser.parse_args(arguments)
    require_range("upload limit in MB", options.max_upload, 1, 100_000)
    bound_kernel_caches()

    from dddmvc.conversion.converter import VoiceConverter
    from dddmvc.web.server import Server

    with Server(options.host, options.port, options.max_upload * 10**6) as server:
        converter = VoiceConverter.from_pretrained(options.model, options.device, options.precision)
        if converter.backbone.needs_content:
            _ = converter.encoder  # Any download happens here, where its progress shows.
        for stop in _STOPS:
            if signal.getsignal(stop) != signal.SIG_IGN:  # As it is under nohup.
                signal.signal(stop, _exit)
        print(f"Running on {server.url}", flush=True)
        server.run(converter)


def _exit(number: int, _: object) -> None:
    """Leave by unwinding, which deletes the uploads. A second signal must not cut that short."""
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)
    sys.exit(128 + number)
