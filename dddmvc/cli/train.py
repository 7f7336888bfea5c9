"""Train a preset's stages in turn. Run it again to resume."""

from argparse import ArgumentParser

from dddmvc.cli.presets import add_preset, planned


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("action", choices=["fit", "validate"], help="train, or print the validation losses")
    add_preset(parser)
    options, overrides = parser.parse_known_args(arguments)

    from dddmvc.training.pipeline import fit, validate

    (fit if options.action == "fit" else validate)(planned(options, overrides))
