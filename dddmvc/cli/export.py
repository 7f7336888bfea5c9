"""Make a model from a training checkpoint's averaged weights, even while training goes on."""

import logging
from argparse import ArgumentParser

from dddmvc.cli.options import path
from dddmvc.errors import InputError


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "checkpoint", type=path, help="such as runs/paper/dddm/last.ckpt, best.ckpt or step-N.ckpt"
    )
    parser.add_argument("--output", type=path, required=True, help="a new folder for the model")
    parser.add_argument("--base", help="the model that gives the other two parts (default: the run's own)")
    options = parser.parse_args(arguments)

    from dddmvc.training.checkpoints import Saved
    from dddmvc.weights.parts import KINDS, Model, Part, model_folder

    trained = Saved.read(options.checkpoint).part
    runs = (above for above in options.checkpoint.resolve().parents[1:] if (above / "model").is_dir())
    if not (source := options.base or next(runs, None)):
        raise InputError(
            f"{options.checkpoint}: not in its run's folder; give --base for the other two parts"
        )
    base = model_folder(source)
    Model(*(trained if kind == trained.kind else Part.load(base, kind) for kind in KINDS)).save(
        options.output
    )
    logging.getLogger(__name__).info("Wrote %s", options.output)
