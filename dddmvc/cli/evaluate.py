"""Score and compare converters, and other tools' finished files, on a pairs file or a corpus."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dddmvc.cli.options import path, setting
from dddmvc.cli.scoring import add_scorers, chosen_scorers, once_each
from dddmvc.common.errors import SettingError

if TYPE_CHECKING:
    from dddmvc.evaluation.systems import System

_PROTOCOL = ("pairs", "corpus", "reference_seconds", "targets", "utterances", "limit")
_ADVICE = "give each system its own, as in: --model compact steps=2 --model compact steps=30"


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--pairs", type=path, help="a CSV of source, reference and optionally output and text")
    where.add_argument("--corpus", type=path, help="a folder of speakers, among whom conversions are drawn")
    parser.add_argument("--output", type=path, required=True, help="a folder for the results")
    systems = parser.add_argument_group("systems, each repeatable")
    for flag, what, meaning in (
        ("--model", "MODEL", "a model to convert with, and its own settings"),
        ("--system", "CLASS", "a converter's class path, and its own settings"),
    ):
        words = (f"[NAME=]{what}", "SETTING=VALUE")
        systems.add_argument(flag, action="append", nargs="+", default=[], metavar=words, help=meaning)
    systems.add_argument(
        "--outputs",
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="another tool's finished files, named as in the output column",
    )
    systems.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="SETTING=VALUE",
        help="for every system that has this setting, such as adapt=true",
    )
    parser.add_argument(
        "--reference-seconds", type=float, help="cut the reference (default from a corpus: 10)"
    )
    parser.add_argument(
        "--targets", type=int, default=2, help="from a corpus, other speakers to convert each to"
    )
    parser.add_argument(
        "--utterances", type=int, default=2, help="from a corpus, recordings to convert to each"
    )
    parser.add_argument("--limit", type=int, help="keep only this many trials")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add_scorers(parser)
    options = parser.parse_args(arguments)

    from dddmvc.evaluation.comparison import compare
    from dddmvc.evaluation.report import PAGE, log_to_wandb, write_report
    from dddmvc.evaluation.trials import Protocol

    protocol = Protocol(**{name: getattr(options, name) for name in _PROTOCOL})
    evaluation = compare(_systems(options), protocol, chosen_scorers(options, options.device), options.output)
    print(write_report(evaluation, options.output))
    log_to_wandb(evaluation, options.output, project=options.project, name=options.output.name)
    print(f"\nThe page is {options.output / PAGE}")


def _systems(options: Namespace) -> dict[str, System | Path]:
    """Models, then classes, then folders, by name."""
    from dddmvc.evaluation.comparison import LISTED
    from dddmvc.evaluation.results import RESERVED
    from dddmvc.evaluation.settings import check, takes
    from dddmvc.evaluation.systems import Diffusion, System, system_class

    chosen: list[tuple[str, type, dict[str, Any]]] = []
    for first, *words in options.model or ([["compact"]] if options.corpus and not options.system else []):
        name, model = _named(first)
        chosen.append((name or " ".join([model, *words]), Diffusion, _own(words) | {"model": model}))
    for first, *words in options.system:
        name, class_path = _named(first)
        kind = system_class(class_path)
        chosen.append((name or " ".join([kind.__name__, *words]), kind, _own(words)))

    shared = once_each(options.set, _ADVICE)
    for key, value in shared.items():
        if not any(takes(kind, key) and key not in own for _, kind, own in chosen):
            if chosen:
                check(chosen[0][1], {key: value})
            reason = "every system that has it sets its own" if chosen else "there is no --model or --system"
            raise SettingError(f"nothing uses --set {key}: {reason}")
    shared = ({"device": options.device} if options.device else {}) | shared

    named: list[tuple[str, System | Path]] = [
        (name, System(kind, {k: v for k, v in shared.items() if takes(kind, k)} | own))
        for name, kind, own in chosen
    ]
    named += [
        (name or path(folder).name or folder, path(folder)) for name, folder in map(_named, options.outputs)
    ]
    names = [*RESERVED, LISTED, *(name for name, _ in named)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise SettingError(
            f"two rows would be called {twice[0]!r}; name each system, as in --model NAME=MODEL"
        )
    return dict(named)


def _named(text: str) -> tuple[str, str]:
    """NAME=THING, or a THING alone, which may be a path with = in it."""
    name, _, thing = text.partition("=")
    return (name, thing) if thing and not os.path.exists(path(text)) and "/" not in name else ("", text)


def _own(words: list[str]) -> dict[str, Any]:
    if loose := [word for word in words if "=" not in word]:
        raise SettingError(f"{loose[0]} is not SETTING=VALUE; each system needs its own --model or --system")
    return once_each(list(map(setting, words)), _ADVICE)
