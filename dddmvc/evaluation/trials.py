"""Protocols: which recordings are converted to which voices, and what they are judged against."""

import hashlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from dddmvc.audio.decode import load
from dddmvc.audio.encode import save
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.errors import InputError, require_range
from dddmvc.common.files import place
from dddmvc.conversion.pairs import read_pairs
from dddmvc.data.cache import digest, identity
from dddmvc.data.corpus import known_speaker, scan
from dddmvc.data.transcripts import transcript

Paths = tuple[Path, ...]
_ENROLMENT = 4
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """Attributes:
    name: The same for one pair of source and target in every system's results, and for no other.
    source: What is converted.
    text: What it says, if known.
    source_speech: Other speech of its speaker, for converters that are fitted to both voices.
    references: What the converter hears of the target.
    anchors: What similarity to the target is measured against.
    enrolment: Real recordings of the target that the converter does not hear, for the EER.
    stand_in: One more, scored as if it were a conversion.
    output: An existing conversion.
    language: Of the source, if the pairs file gives it.
    """

    name: str
    source: Path
    text: str | None
    source_speaker: str
    target_speaker: str
    source_speech: Paths
    references: Paths
    anchors: Paths
    enrolment: Paths
    stand_in: Path | None
    output: Path | None = None
    language: str | None = None

    @property
    def files(self) -> set[Path]:
        """Every recording that a converter or a scorer reads."""
        real = (*self.anchors, *self.enrolment, *filter(None, [self.stand_in]))
        return {self.source, *self.source_speech, *self.references, *real}


@dataclass(frozen=True)
class Protocol:
    """Args:
    pairs: A pairs file. It may add the columns text, language, source_speaker and target_speaker.
    corpus: Or a folder of speakers, among whom conversions are drawn.
    reference_seconds: Of the target. By default a pair's whole reference, or 10 from a corpus.
    source_seconds: Of other speech of the source speaker, from a corpus.
    fit_utterances: Instead of those two, this many utterances of each speaker.
    targets: How many other speakers each is converted to, from a corpus.
    utterances: How many recordings are converted to each of them.
    limit: Keep only this many trials, evenly spread.
    """

    pairs: Path | None = None
    corpus: Path | None = None
    reference_seconds: float | None = None
    source_seconds: float = 160
    fit_utterances: int | None = None
    targets: int = 2
    utterances: int = 2
    limit: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                require_range(name.replace("_", " "), value, 0.1 if "seconds" in name else 1, 10**6)

    @property
    def data(self) -> Path:
        """The pairs file or the corpus."""
        if data := None if self.pairs and self.corpus else self.pairs or self.corpus:
            return data
        raise InputError("give either a pairs file or a corpus to evaluate on")

    def trials(self, scratch: Path, results: Path | None = None) -> list[Trial]:
        """`scratch` takes the references that have to be cut short. Neither folder is part of a corpus."""
        trials = (
            _from_pairs(self.data)
            if self.pairs
            else self._from_corpus(self.data, [scratch, results or scratch])
        )
        if self.limit and self.limit < len(trials):
            trials = [trials[i * len(trials) // self.limit] for i in range(self.limit)]
        seconds = self.reference_seconds or (10 if self.corpus else None)

        @cache
        def cut(paths: Paths, seconds: float | None) -> Paths:
            if self.fit_utterances:
                return paths[: self.fit_utterances]
            return _first_seconds(paths, seconds, scratch) if seconds else paths

        source_seconds = self.source_seconds if self.corpus else None
        return [
            replace(
                t, references=cut(t.references, seconds), source_speech=cut(t.source_speech, source_seconds)
            )
            for t in trials
        ]

    def _from_corpus(self, root: Path, ours: list[Path]) -> list[Trial]:
        """Ordered by a hash of the name, so that parallel corpora hold out the same sentences."""
        inside = {folder for folder in map(place, ours) if place(root) in folder.parents}
        spoken = defaultdict(list)
        for recording in sorted(scan(root), key=lambda r: hashlib.sha256(os.fsencode(r.path.stem)).digest()):
            if not inside or inside.isdisjoint(place(recording.path).parents):
                spoken[recording.speaker].append(recording.path)
        speakers = sorted(spoken)
        targets = min(self.targets, len(speakers) - 1)
        if targets < 1:
            raise InputError(f"{root}: evaluation needs at least two speakers")
        tests = targets * self.utterances
        held, pool = {}, {}
        for speaker, paths in spoken.items():
            held[speaker] = tuple(islice((p for p in paths if 1.5 <= _seconds(p) <= 10), tests + _ENROLMENT))
            pool[speaker] = tuple(path for path in paths if path not in held[speaker])
        if short := [name for name in speakers if len(held[name]) < tests + _ENROLMENT or not pool[name]]:
            need = (
                f"needs {tests + _ENROLMENT} recordings of 1.5 to 10 s to test on, and one as the reference"
            )
            speakers = [name for name in speakers if name not in short]
            if len(speakers) <= targets:
                raise InputError(f"{root}: speaker {short[0]} {need}")
            log.warning("Left out %s: a speaker %s", ", ".join(short), need)
        trials = []
        for i, speaker in enumerate(speakers):
            for n, source in enumerate(held[speaker][:tests]):
                target = speakers[(i + 1 + n // self.utterances) % len(speakers)]
                real = held[target][tests:]
                trials.append(
                    Trial(
                        digest([str(source.absolute()), target]),
                        source,
                        transcript(source),
                        speaker,
                        target,
                        pool[speaker],
                        pool[target],
                        real,
                        real,
                        held[target][n],
                    )
                )
        return trials


def _from_pairs(file: Path) -> list[Trial]:
    """A target's other recordings are the other files of that speaker that the pairs name."""
    rows = read_pairs(file, ("source", "reference"))
    named = [
        [
            (
                row.path(column),
                row.cells.get(f"{role}_speaker") or known_speaker(row.path(column)) or str(row.path(column)),
            )
            for column, role in (("source", "source"), ("reference", "target"))
        ]
        for row in rows
    ]
    spoken: dict[str, dict[Path, None]] = defaultdict(dict)
    for path, speaker in [pair[side] for side in (1, 0) for pair in named]:
        spoken[speaker][path] = None
    trials, repeats = [], Counter[str]()
    for row, ((source, speaker), (reference, target)) in zip(rows, named, strict=True):
        others = [path for path in spoken[target] if path not in (reference, source)]
        text, own = row.cells.get("text") or transcript(source), tuple(spoken[speaker])
        # The last is a source if there is one, and so as long as a conversion.
        real, stand_in = tuple(others[:-1][:_ENROLMENT]), others[-1] if others else None
        output = row.path("output") if row.cells.get("output") else None
        pair = digest([str(source.absolute()), str(reference.absolute())])
        repeats[pair] += 1
        speech = own, (reference,), (reference,), real, stand_in
        name, language = f"{pair}-{repeats[pair]}", row.cells.get("language") or None
        trials.append(Trial(name, source, text, speaker, target, *speech, output, language))
    return trials


def finished(trials: Sequence[Trial], folder: Path | None = None) -> list[Path]:
    """The trials' outputs, or their namesakes in `folder`, with or without the folders that all share."""
    outputs = [Path(os.path.abspath(trial.output)) for trial in trials if trial.output]
    if len(outputs) < len(trials):
        raise InputError("to score finished files, every row of a pairs file must name its output")
    if folder:
        shared = Path(os.path.commonpath([output.parent for output in outputs]))
        tops = [*reversed(shared.parents), shared]
        layouts = [[folder / output.relative_to(top) for output in outputs] for top in tops]
        outputs = next((own for own in layouts if any(map(Path.is_file, own))), layouts[-1])
    if missing := [output for output in outputs if not output.is_file()]:
        raise InputError(f"{missing[0]}: no such output ({len(missing)} of {len(outputs)} are missing)")
    return outputs


def fingerprint(trials: Sequence[Trial]) -> str:
    """Changes when any trial does, or any recording that one reads."""
    files = sorted(set[Path]().union(*(trial.files for trial in trials)))
    described = hashlib.sha256()
    for trial in trials:
        described.update(repr(replace(trial, output=None)).encode())
    return digest([described.hexdigest(), [identity(file) for file in files]])


def _seconds(path: Path) -> float:
    return _measured(path, identity(path))


@cache
def _measured(path: Path, key: str) -> float:
    return len(load(path)) / SAMPLE_RATE


def _first_seconds(paths: Paths, seconds: float, scratch: Path) -> Paths:
    kept: list[Path] = []
    for path in paths:
        if seconds < 0.5 and kept:
            break
        if _seconds(path) > seconds:
            samples = round(seconds * SAMPLE_RATE)
            cut = scratch / "cuts" / f"{identity(path)}-{samples}.flac"
            if not cut.exists():
                save(cut, load(path)[:samples])
            path = cut
        kept.append(path)
        seconds -= _seconds(path)
    return tuple(kept)
