"""Finding a corpus's recordings and who speaks in each."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from dddmvc.audio.decode import audio_files
from dddmvc.common.errors import InputError
from dddmvc.data import manifests

_ARCTIC = re.compile(r"cmu_us_(\w+)_arctic")
_LIBRI = re.compile(r"(\d+)[-_](\d+)[-_]\d{4,}(?:_\d+)?")
_TEST_SET = re.compile(r"(dev|test)[-_.](clean|other)")
_VCTK = re.compile(r"([ps]\d+)_\d{3}(?:_mic\d)?")


@dataclass(frozen=True)
class Recording:
    """`reserved` says that its corpus keeps it for development or testing."""

    path: Path
    speaker: str
    reserved: bool = False


def gather(roots: Sequence[Path]) -> list[Recording]:
    """The recordings in several folders and manifests, each file once.

    Two of them may call different people the same. Outside the known corpora, such a name is
    given its root's number, as in `alice@2`.
    """
    found = [_listed(root) if root.is_file() else scan(root) for root in roots]
    if len(found) == 1:
        return found[0]
    numbered: dict[str, tuple[int, Recording]] = {}
    for number, own in enumerate(found, 1):
        for recording in own:
            numbered.setdefault(os.path.realpath(recording.path), (number, recording))
    uses = Counter(speaker for _, speaker in {(number, r.speaker) for number, r in numbered.values()})
    return [
        replace(r, speaker=f"{r.speaker}@{number}")
        if uses[r.speaker] > 1 and known_speaker(r.path) != r.speaker
        else r
        for number, r in numbered.values()
    ]


def _listed(manifest: Path) -> list[Recording]:
    if manifest.suffix.lower() not in manifests.SUFFIXES:
        raise InputError(f"{manifest}: not a folder, nor a manifest ending in .csv or .jsonl")
    if not (speakers := manifests.read_manifest(manifest)):
        raise InputError(f"{manifest}: it lists no recordings")
    return [Recording(*entry) for entry in sorted(speakers.items())]


def scan(root: Path) -> list[Recording]:
    """The recordings below `root`, sorted by path.

    LibriSpeech, LibriTTS, VCTK and CMU ARCTIC are known by their names and Common Voice by its tables,
    at any depth. Otherwise each folder directly in `root` is a speaker, and so is each loose file.
    """
    if not root.is_dir():
        raise InputError(f"{root}: not a folder")
    paths, tables, recordings = audio_files(root), cache(manifests.common_voice), []
    present = set(paths)
    for path in paths:
        # VCTK holds each take twice. The second would leak into the first as its own reference.
        if "_mic2" in path.stem and path.with_stem(path.stem.replace("_mic2", "_mic1")) in present:
            continue
        folder, below = path.absolute().parent, path.relative_to(root).parts
        if folder.name == "clips" and (clips := tables(folder.parent)):
            recordings += [Recording(path, *clips[path.stem])] if path.stem in clips else []
        else:
            reserved = any(map(_TEST_SET.fullmatch, below[:-1]))
            recordings.append(Recording(path, known_speaker(path) or below[0], reserved))
    if not recordings:
        raise InputError(f"{root}: no audio files in it")
    return recordings


def known_speaker(path: Path) -> str | None:
    """The speaker of a file that is named as in one of the known corpora."""
    folders = path.absolute().parts[:-1]
    for folder in folders[-2:]:
        if arctic := _ARCTIC.fullmatch(folder):
            return arctic[1]
    named = _LIBRI.fullmatch(path.stem) or _VCTK.fullmatch(path.stem)
    if named and named[1] in folders[-2:]:
        return named[1]
    return None


def held_out(speakers: Iterable[str], count: int) -> set[str]:
    """Up to `count` validation speakers, and at most a fifth of them all, but one of two or more.

    They are chosen by a hash of the name, so the choice is the same on every machine.
    """
    ranked = sorted(set(speakers), key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())
    return set(ranked[: min(count, max(len(ranked) // 5, len(ranked) > 1))])
