"""Finding a corpus's recordings and who speaks in each."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dddmvc.audio.decode import audio_files
from dddmvc.errors import InputError

_ARCTIC = re.compile(r"cmu_us_(\w+)_arctic")
_LIBRI = re.compile(r"(\d+)[-_](\d+)[-_]\d{4,}(?:_\d+)?")
_VCTK = re.compile(r"([ps]\d+)_\d{3}(?:_mic\d)?")


@dataclass(frozen=True)
class Recording:
    path: Path
    speaker: str


def scan(root: Path) -> list[Recording]:
    """The recordings below `root`, sorted by path.

    LibriSpeech, LibriTTS, VCTK and CMU ARCTIC are known by their names, at any depth. Otherwise
    each folder directly in `root` is a speaker, and so is each loose file.
    """
    if not root.is_dir():
        raise InputError(f"{root}: not a folder")
    paths = audio_files(root)
    if not paths:
        raise InputError(f"{root}: no audio files in it")
    present = set(paths)
    return [
        Recording(path, known_speaker(path) or path.relative_to(root).parts[0])
        for path in paths
        # VCTK holds each take twice. The second would leak into the first as its own reference.
        if "_mic2" not in path.stem or path.with_stem(path.stem.replace("_mic2", "_mic1")) not in present
    ]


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
