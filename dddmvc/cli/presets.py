"""The options of the commands that read a training preset."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import yaml

from dddmvc.cli.options import path
from dddmvc.training.options import Launch

if TYPE_CHECKING:
    from dddmvc.data.module import SpeechData
    from dddmvc.training.preset import Run


def add_preset(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Any setting can be overridden: --data.batch_size 8, "
        "--trainer.max_steps 100, --seed 1. These reach every stage; --model.* reaches the last."
    )
    parser.add_argument("--config", action="append", required=True, help="a preset, then any overlays")
    parser.add_argument(
        "--data.root", dest="roots", action="extend", nargs="+", help="folders of speech, or manifests"
    )
    parser.add_argument(
        "--stage", action="append", default=[], help="only this one of the preset's; repeatable"
    )
    parser.add_argument("--output", type=path, help="the run's folder (default: runs/PRESET)")
    parser.add_argument(
        "--init", help="a saved model to fine-tune; only its backbone unless --stage says otherwise"
    )
    parser.add_argument("--parts", help="a saved model that supplies the parts whose stages are not run")
    parser.add_argument("--ckpt_path", type=path, help="a checkpoint to go on from, into a new --output")
    parser.add_argument(
        "--compile", nargs="?", const="true", choices=["true", "false"], help="torch.compile the backbone"
    )
    parser.add_argument("--print_config", action="store_true", help="print every stage's settings and stop")


def planned(options: Namespace, overrides: list[str], data_class: type[SpeechData] | None = None) -> Run:
    from dddmvc.data.module import SpeechData
    from dddmvc.training.preset import plan

    roots = options.roots or []
    settings = {"data.root": roots if len(roots) > 1 else roots[0]} if roots else {}
    settings |= {"compile": options.compile == "true"} if options.compile else {}
    chosen = (getattr(options, name) for name in ("config", "stage", "output", "init", "parts", "ckpt_path"))
    run = plan(Launch(*chosen, settings=settings), overrides, data_class or SpeechData)  # type: ignore[misc]
    if options.print_config:
        print(yaml.safe_dump(run.as_dict(), sort_keys=False))
        raise SystemExit
    return run
