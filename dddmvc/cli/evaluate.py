"""Score a converter on a pairs file or a corpus, or score the outputs that a pairs file lists."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from dddmvc.cli.options import add_scorers, path, setting

if TYPE_CHECKING:
    from dddmvc.evaluation.systems import Converter


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--pairs", type=path, help="a CSV of source, reference, output and optionally text")
    where.add_argument("--corpus", type=path, help="a folder of speakers, among whom conversions are drawn")
    parser.add_argument("--output", type=path, required=True, help="a folder for the results")
    parser.add_argument(
        "--model", action="append", default=[], help="a DDDM-VC model to convert with; repeatable"
    )
    parser.add_argument("--system", action="append", default=[], help="a converter's class path; repeatable")
    parser.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for every system, such as adapt=true",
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

    from dddmvc.errors import InputError
    from dddmvc.evaluation.report import log_to_wandb, write_report
    from dddmvc.evaluation.scorers import Scorers
    from dddmvc.evaluation.scoring import Result, reference_results, run_system, score
    from dddmvc.evaluation.systems import CopySynthesis
    from dddmvc.evaluation.trials import Protocol

    chosen = {
        name: getattr(options, name)
        for name in ("pairs", "corpus", "reference_seconds", "targets", "utterances", "limit")
    }
    trials = Protocol(**chosen).trials(options.cache)
    scorers = Scorers(options.recogniser, options.verifier, options.cache, options.device)
    if options.corpus and not (options.model or options.system):
        options.model = ["compact"]
    systems = _systems(options)
    results = {}
    if not systems:
        outputs = [trial.output for trial in trials if trial.output]
        if len(outputs) < len(trials):
            raise InputError(f"{options.pairs}: some rows name no output; to convert them, add --model")
        results["outputs"] = Result("unknown", score(trials, outputs, scorers))
    systems["copy synthesis"] = CopySynthesis(
        options.model[0] if options.model else "compact", options.device
    )
    for number, (name, system) in enumerate(systems.items()):
        results[name] = run_system(system, trials, scorers, options.output / "audio" / str(number))
    results |= reference_results(trials, scorers)

    method = {
        "data": options.pairs or options.corpus,
        "recogniser": options.recogniser,
        "verifier": options.verifier,
    }
    method |= dict(options.set)
    print(write_report(results, options.output, method))
    log_to_wandb(results, options.output, project=options.project, name=options.output.name, config=method)
    print(f"\nThe page is {options.output / 'report.html'}")


def _systems(options: Namespace) -> dict[str, "Converter"]:
    from dddmvc.evaluation.systems import build_system

    settings: dict[str, Any] = dict(options.set) | ({"device": options.device} if options.device else {})
    models = {model: build_system("Diffusion", settings | {"model": model}) for model in options.model}
    return models | {
        class_path.rpartition(".")[2]: build_system(class_path, settings) for class_path in options.system
    }
