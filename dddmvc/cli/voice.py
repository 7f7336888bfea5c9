"""Analyse reference speech into a .voice file, which --reference then takes in its place."""

import logging
from argparse import ArgumentParser

from dddmvc.cli.options import add_model, path


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--reference", type=path, nargs="+", required=True, help="audio files or folders")
    parser.add_argument("--output", type=path, required=True, help="a name ending in .voice")
    parser.add_argument("--adapt", action="store_true", help="fit to the reference, and store the fit")
    add_model(parser)
    options = parser.parse_args(arguments)

    from dddmvc.conversion.converter import VoiceConverter
    from dddmvc.conversion.jobs import guard_audio
    from dddmvc.conversion.voice import check_name

    check_name(options.output)
    guard_audio(options.reference).claim(options.output)
    converter = VoiceConverter.from_pretrained(options.model, options.device, options.precision)
    converter.voice(options.reference, options.adapt).save(options.output)
    logging.getLogger(__name__).info("Wrote %s", options.output)
