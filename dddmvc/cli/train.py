"""Train the pitch VQ-VAE, the vocoder and the DDDM in turn. Run it again to resume."""

from argparse import ArgumentParser

from dddmvc.training.options import add_preset


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("action", choices=["fit", "validate"], help="train, or print the validation losses")
    add_preset(parser)
    options, overrides = parser.parse_known_args(arguments)

    from dddmvc.training.pipeline import fit, validate
    from dddmvc.training.preset import plan

    (fit if options.action == "fit" else validate)(plan(options, overrides))
