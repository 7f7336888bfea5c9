"""The options that choose the scorers, which `evaluate` and `ablate` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dddmvc.cli.options import path
from dddmvc.common.errors import SettingError

if TYPE_CHECKING:
    from dddmvc.evaluation.scorers import Scorers


def add_scorers(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("scorers")
    group.add_argument(
        "--recogniser", default="openai/whisper-base", help="a Whisper or CTC model (default: %(default)s)"
    )
    group.add_argument(
        "--language", default="en", help="of the speech, where no `language` column gives it (default: en)"
    )
    group.add_argument(
        "--verifier",
        default="resemblyzer",
        help="resemblyzer (the default), an ONNX speaker model, or a speechbrain or x-vector model",
    )
    group.add_argument(
        "--utmos",
        nargs="?",
        const="released",
        metavar="CHECKPOINT",
        help="also score UTMOS, by default with the released weights",
    )
    group.add_argument("--wvmos", metavar="CHECKPOINT", help="also score WV-MOS")
    group.add_argument(
        "--cache", type=path, default=Path("runs/cache"), help="for scores (default: %(default)s)"
    )
    add_project(parser)


def add_project(parser: ArgumentParser) -> None:
    parser.add_argument("--project", default="dddmvc", help="the W&B project")


def chosen_scorers(options: Namespace, device: str | None = None) -> Scorers:
    from dddmvc.evaluation.scorers import Scorers

    names = ("recogniser", "verifier", "cache", "language", "utmos", "wvmos")
    return Scorers(device=device, **{name: getattr(options, name) for name in names})


def once_each(settings: list[tuple[str, Any]], advice: str) -> dict[str, Any]:
    """A setting that is given two values would silently lose one."""
    kept: dict[str, Any] = {}
    for name, value in settings:
        if kept.setdefault(name, value) != value:
            raise SettingError(f"{name} is set to both {kept[name]} and {value}; {advice}")
    return kept
