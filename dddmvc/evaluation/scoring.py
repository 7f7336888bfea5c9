"""Running a system over trials, and scoring what it made."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from dddmvc.audio.encode import save
from dddmvc.data.cache import identity
from dddmvc.evaluation.conversions import Conversion
from dddmvc.evaluation.metrics import METRICS
from dddmvc.evaluation.results import FILES, REAL, SOURCE, Result, Row
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.systems import Converter
from dddmvc.evaluation.trials import Trial

_AT_ONCE = 256
log = logging.getLogger(__name__)


def run_system(system: Converter, trials: Sequence[Trial], scorers: Scorers, folder: Path) -> Result:
    """Convert every trial into `folder`, timing the conversion to a prepared voice, and score it."""
    made = []
    for number, trial in enumerate(tqdm(trials, "Converting", disable=None, leave=False)):
        convert = system.prepare(trial.references, trial.source_speech)
        start = time.perf_counter()
        wave = convert(trial.source)
        made.append((trial, output := folder / f"{number:04d}.flac", time.perf_counter() - start))
        save(output, wave)
    tested = {speaker for trial in trials for speaker in (trial.source_speaker, trial.target_speaker)}
    if seen := sorted(tested & set(system.training_speakers)):
        log.warning("This is not a zero-shot test: the model trained on speakers %s", ", ".join(seen[:10]))
    return Result("seen speakers" if seen else system.setting, _score(made, scorers))


def score_files(trials: Sequence[Trial], files: Sequence[Path], scorers: Scorers) -> list[Row]:
    return _score([(trial, file, None) for trial, file in zip(trials, files, strict=True)], scorers)


def reference_results(trials: Sequence[Trial], scorers: Scorers) -> dict[str, Result]:
    """The unconverted source, and a real recording of the target where the trials have one."""
    for language, count in Counter(t.language for t in trials if not scorers.knows(t.language)).items():
        log.warning("No WER for %d trials in %s, which the recogniser does not know", count, language)
    results = {SOURCE: Result("reference", score_files(trials, [trial.source for trial in trials], scorers))}
    if real := [(trial, trial.stand_in, None) for trial in trials if trial.stand_in]:
        results[REAL] = Result("reference", _score(real, scorers, same_words=False))
    return results


def _score(
    made: Sequence[tuple[Trial, Path, float | None]], scorers: Scorers, same_words: bool = True
) -> list[Row]:
    rows = []
    with tqdm(desc="Scoring", total=len(made), disable=None, leave=False) as bar:
        for start in range(0, len(made), _AT_ONCE):
            clips = Conversion.batch(made[start : start + _AT_ONCE], scorers)
            if same_words:
                _recognise_together(clips, scorers)
            for clip in clips:
                rows.append(_row(clip, same_words))
                bar.update()
    return rows


def _recognise_together(clips: Sequence[Conversion], scorers: Scorers) -> None:
    """Fill the cache in batches, which is several times faster than a clip at a time."""
    waves = defaultdict(list)
    for clip in clips:
        waves[clip.trial.language].append(clip.output)
    for language in filter(scorers.knows, waves):
        scorers.heard(waves[language], language)


def _row(clip: Conversion, same_words: bool) -> Row:
    trial = clip.trial
    files = dict(zip(FILES, (trial.source, trial.references[0], trial.anchors[0], clip.file), strict=True))
    row: Row = {role: str(file.absolute()) for role, file in files.items()} | {
        "source_speaker": trial.source_speaker,
        "target_speaker": trial.target_speaker,
        "language": trial.language or clip.scorers.language,
    }
    row |= {"trial": trial.name, "digests": {role: identity(file) for role, file in files.items()}}
    if same_words and clip.words:
        marked = clip.scorers.normaliser(trial.language).marked(*clip.words)
        row |= {"text": clip.words[0], "heard": clip.words[1], "guessed": not trial.text, "marked": marked}
    for name, metric in METRICS.items():
        if (same_words or not metric.same_words) and (score := metric.measure(clip)) is not None:
            row |= score if isinstance(score, dict) else {name: score}
    return row
