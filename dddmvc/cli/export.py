"""Make a model from a checkpoint's averaged weights, even while training goes on, or rewrite a model."""

import logging
import os
from argparse import ArgumentParser

from dddmvc.cli.options import path
from dddmvc.common.errors import InputError


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "source",
        help="a checkpoint, such as runs/NAME/STAGE/last.ckpt, or a model to put in the present format",
    )
    parser.add_argument("--output", type=path, required=True, help="a new folder for the model")
    parser.add_argument("--base", help="the model that gives the other parts (default: the run's own)")
    parser.add_argument("--float16", action="store_true", help="store the weights at half the size")
    options = parser.parse_args(arguments)

    from dddmvc.weights.parts import KINDS, Model, Part, has_part, model_folder, save_parts

    source, base = path(options.source), options.base and model_folder(options.base)
    if os.path.isfile(source) or source.suffix == ".ckpt":
        from dddmvc.training.checkpoints import Saved, run_model

        if not (base := base or run_model(source)):
            raise InputError(f"{source}: not in its run's folder; give --base for the other parts")
        parts, wanted = [Saved.read(source, base).part], [*KINDS]
    else:
        folder = model_folder(options.source)
        parts = [Part.load(folder, kind) for kind in KINDS if has_part(folder, kind)]
        wanted, base = [*KINDS] if base or not parts else [], base or folder
    kinds = {part.kind: part for part in parts}
    kinds |= {kind: Part.load(base, kind) for kind in wanted if kind not in kinds}
    if kinds.keys() >= set(KINDS):
        Model(**{kind: kinds[kind] for kind in KINDS})
    save_parts(kinds.values(), options.output, options.float16)
    logging.getLogger(__name__).info("Wrote %s", options.output)
