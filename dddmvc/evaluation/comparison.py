"""Scoring any number of labelled systems on one set of trials."""

import logging
from collections.abc import Mapping
from pathlib import Path

from dddmvc.common.files import Guard
from dddmvc.evaluation.report import WRITTEN
from dddmvc.evaluation.results import COPY, Evaluation, Result
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.scoring import reference_results, run_system, score_files
from dddmvc.evaluation.systems import CopySynthesis, Diffusion, System
from dddmvc.evaluation.trials import Protocol, Trial, finished

LISTED = "outputs"
log = logging.getLogger(__name__)


def compare(
    systems: Mapping[str, System | Path], protocol: Protocol, scorers: Scorers, folder: Path
) -> Evaluation:
    """Each system is a converter, or a folder of finished files. The files that a pairs file lists
    are one more, if they exist. All is checked before anything is written.
    """
    trials = protocol.trials(scorers.cache, folder)
    files = {name: finished(trials, own) for name, own in systems.items() if isinstance(own, Path)}
    if not systems or _also_listed(trials, files):
        files[LISTED] = finished(trials)
    converters = {name: own for name, own in systems.items() if isinstance(own, System)}
    model = next((own.settings for own in converters.values() if own.kind is Diffusion), {})
    copying = {"model": model.get("model", "compact"), "device": scorers.device}
    converters[COPY] = System(CopySynthesis, copying)
    audio = {name: folder / "audio" / str(number) for number, name in enumerate(converters)}

    read = set(filter(None, [protocol.pairs, *(trial.output for trial in trials)]))
    read.update(*(t.files for t in trials), *files.values(), *(own.files() for own in converters.values()))
    guard = Guard(read)
    for output in (*(folder / name for name in WRITTEN), *audio.values()):
        guard.claim(output)
    built = {name: own.build() for name, own in converters.items()}

    references, results = reference_results(trials, scorers), {}
    for name in dict.fromkeys([*systems, *files, COPY]):
        if name in files:
            place = {"folder": str(systems[name])} if name in systems else {}
            results[name] = Result("unknown", score_files(trials, files[name], scorers), place)
        else:
            results[name] = run_system(built.pop(name), trials, scorers, audio[name])
            if name != COPY:
                results[name].settings = {"system": converters[name].kind.__name__} | converters[
                    name
                ].settings
    chosen = {name: value for name, value in vars(protocol).items() if value != getattr(Protocol, name)}
    data = str(chosen.pop("pairs", None) or chosen.pop("corpus"))
    return Evaluation(results | references, {"data": data} | chosen | scorers.method())


def _also_listed(trials: list[Trial], others: Mapping[str, list[Path]]) -> bool:
    """Whether the pairs file's own outputs are all there, and are not among the `others`."""
    present = sum(trial.output is not None and trial.output.is_file() for trial in trials)
    if 0 < present < len(trials):
        log.warning("The listed outputs are not scored, since only %d of %d exist", present, len(trials))
    return present == len(trials) and not any(own[0].samefile(finished(trials)[0]) for own in others.values())
