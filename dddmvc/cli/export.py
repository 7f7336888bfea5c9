"""Make a model from a training checkpoint's averaged weights, even while training goes on."""

import logging
from argparse import ArgumentParser

from dddmvc.cli.options import path


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("checkpoint", type=path, help="such as runs/paper/dddm/last.ckpt")
    parser.add_argument("--output", type=path, required=True, help="a new folder for the model")
    parser.add_argument("--base", help="the model that gives the other two parts (default: the run's own)")
    options = parser.parse_args(arguments)

    from dddmvc.training.checkpoints import averaged_part
    from dddmvc.weights.parts import KINDS, Model, Part, model_folder

    trained = averaged_part(options.checkpoint)
    base = model_folder(options.base or options.checkpoint.resolve().parent.parent)
    Model(*(trained if kind == trained.kind else Part.load(base, kind) for kind in KINDS)).save(
        options.output
    )
    logging.getLogger(__name__).info("Wrote %s", options.output)
