"""Running a system over trials, and scoring what it made."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dddmvc.audio.decode import load
from dddmvc.audio.encode import save
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.evaluation.metrics import edit_counts, f0_correlation
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.statistics import Row
from dddmvc.evaluation.systems import Converter
from dddmvc.evaluation.trials import Trial

_AT_ONCE = 256
log = logging.getLogger(__name__)


@dataclass
class Result:
    """A system's scored conversions.

    `setting` is the system's own, `seen speakers` if it trained on any of those tested,
    `reference` for a row that converts nothing, or `unknown` for outputs made elsewhere.
    """

    setting: str
    rows: list[Row]


def run_system(system: Converter, trials: Sequence[Trial], scorers: Scorers, folder: Path) -> Result:
    """Convert every trial into `folder`, timing the conversion to a prepared voice, and score it."""
    outputs, speeds = [], []
    for number, trial in enumerate(tqdm(trials, "Converting", disable=None, leave=False)):
        convert = system.prepare(trial.references, trial.source_speech)
        start = time.perf_counter()
        wave = convert(trial.source)
        speeds.append((time.perf_counter() - start) / (len(wave) / SAMPLE_RATE))
        outputs.append(folder / f"{number:04d}.flac")
        save(outputs[-1], wave)
    rows = [row | {"rtf": rtf} for row, rtf in zip(score(trials, outputs, scorers), speeds, strict=True)]
    tested = {speaker for trial in trials for speaker in (trial.source_speaker, trial.target_speaker)}
    if seen := sorted(tested & set(system.training_speakers)):
        log.warning("This is not a zero-shot test: the model trained on speakers %s", ", ".join(seen[:10]))
    return Result("seen speakers" if seen else system.setting, rows)


def reference_results(trials: Sequence[Trial], scorers: Scorers) -> dict[str, Result]:
    """The unconverted source, and a real recording of the target where the trials have one."""
    results = {"source": Result("reference", score(trials, [trial.source for trial in trials], scorers))}
    if real := [(trial, trial.stand_in) for trial in trials if trial.stand_in]:
        results["real target"] = Result(
            "reference", score_voices([t for t, _ in real], [p for _, p in real], scorers)
        )
    return results


def score(trials: Sequence[Trial], outputs: Sequence[Path], scorers: Scorers) -> list[Row]:
    """Without a trial's text, its words are those that the recogniser hears in its source."""
    if len(trials) > _AT_ONCE:
        parts = (slice(start, start + _AT_ONCE) for start in range(0, len(trials), _AT_ONCE))
        return [row for part in parts for row in score(trials[part], outputs[part], scorers)]
    waves, sources = [load(path) for path in outputs], [load(trial.source) for trial in trials]
    untold = iter(scorers.transcripts([wave for wave, t in zip(sources, trials, strict=True) if not t.text]))
    texts = [scorers.normalised(trial.text) if trial.text else next(untold) for trial in trials]
    columns = (
        score_voices(trials, outputs, scorers),
        texts,
        scorers.transcripts(waves),
        scorers.f0(sources),
        scorers.f0(waves),
    )
    return [
        row
        | {"text": text, "heard": heard, "f0_correlation": f0_correlation(before, after)}
        | edit_counts(text, heard)
        for row, text, heard, before, after in zip(*columns, strict=True)
    ]


def score_voices(trials: Sequence[Trial], outputs: Sequence[Path], scorers: Scorers) -> list[Row]:
    """The scores that do not depend on the words."""
    paths = list({*outputs, *(path for t in trials for path in (t.source, *t.anchors, *t.enrolment))})
    waves = {path: load(path) for path in paths}
    voice = dict(zip(paths, scorers.embeddings(list(waves.values())), strict=True))

    def cosines(output: Path, others: Iterable[Path]) -> list[float]:
        return [float(voice[output] @ voice[other]) for other in others]

    return [
        {
            "source": str(trial.source),
            "reference": str(trial.references[0]),
            "output": str(output),
            "source_speaker": trial.source_speaker,
            "target_speaker": trial.target_speaker,
            "similarity": float(np.mean(cosines(output, trial.anchors))),
            "source_similarity": cosines(output, [trial.source])[0],
            "dnsmos": dnsmos,
            "genuine": [float(voice[a] @ voice[b]) for a, b in combinations(trial.enrolment, 2)],
            "converted": cosines(output, trial.enrolment),
        }
        for trial, output, dnsmos in zip(
            trials, outputs, scorers.dnsmos([waves[p] for p in outputs]), strict=True
        )
    ]
