"""The feature cache: one memory-mapped array per recording and stream.

An array's folder is named after the settings that made it, and its file after the recording's
contents. Arrays appear whole or not at all, so an interrupted build goes on where it stopped.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import WORKING_LEVEL
from dddmvc.common.devices import choose_device, native_bfloat16
from dddmvc.common.files import atomic
from dddmvc.features.hub import model_file
from dddmvc.features.settings import Features

VERSION = 2
WAVE, PITCH, CONTENT = "wave", "pitch", "content"
"""Streams, shaped (T, 320), (T, 4, 2) and (T, D). `variant`, `damaged` and `wave_at` name the others."""
DAMAGED = "_damaged"
_HEADER_BYTES = 128


def variant(number: int) -> str:
    """The stream of content that was perturbed."""
    return f"{CONTENT}{number}"


def damaged(stream: str, share: float) -> str:
    """A stream of content, for which a share of the recordings were first damaged."""
    return f"{stream}{DAMAGED}{share:g}" if share else stream


def wave_at(rate: int) -> str:
    """The stream of the wave at a vocoder's rate."""
    return WAVE if rate == SAMPLE_RATE else f"{WAVE}{rate}"


def identity(path: Path) -> str:
    """A digest of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


class FeatureCache:
    """Content is kept apart by whether it was encoded in `bfloat16`, by default where that is native."""

    def __init__(self, folder: Path, features: Features, bfloat16: bool | None = None) -> None:
        self.folder, self.features = folder, features
        self.bfloat16 = native_bfloat16(choose_device()) if bfloat16 is None else bfloat16
        self._folders: dict[str, Path] = {}

    def keys(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Each file's `identity`. The digests are kept until a file is touched."""
        index = self.folder / "identities.json"
        try:
            known = json.loads(index.read_bytes())
        except FileNotFoundError, ValueError:
            known = {}
        stamps = {path: _stamp(path) for path in paths}
        if new := {stamp: identity(path) for path, stamp in stamps.items() if stamp not in known}:
            known |= new
            with atomic(index) as partial:
                partial.write_text(json.dumps(known))
        return {path: known[stamp] for path, stamp in stamps.items()}

    def path(self, key: str, stream: str) -> Path:
        if stream not in self._folders:
            self._folders[stream] = self.folder / f"{stream}-{digest(self._settings(stream))[:10]}"
        return self._folders[stream] / key[:2] / f"{key}.npy"

    def missing(self, key: str, streams: list[str]) -> list[str]:
        """A power cut can leave an entry empty, which counts as missing."""
        paths = {stream: self.path(key, stream) for stream in streams}
        return [s for s, path in paths.items() if not path.exists() or path.stat().st_size <= _HEADER_BYTES]

    def read(self, key: str, stream: str) -> NDArray[Any]:
        array: NDArray[Any] = np.load(self.path(key, stream), mmap_mode="r")
        return array

    def write(self, key: str, stream: str, values: Tensor) -> None:
        with atomic(self.path(key, stream)) as partial:
            np.save(partial, (values if stream == PITCH else values.half()).numpy(force=True))

    def _settings(self, stream: str) -> list[object]:
        settings: list[object] = [VERSION, WORKING_LEVEL]
        if stream == PITCH:
            settings.append(self.features.pitch_tracker)
        elif not stream.startswith(WAVE):
            # A model from the Hub lies in a folder named after its revision.
            folder = model_file(self.features.encoder, "config.json").parent
            local = Path(self.features.encoder).expanduser().is_dir()
            weights = (
                [*self.keys(sorted(filter(Path.is_file, folder.iterdir()))).values()]
                if local
                else folder.name
            )
            settings += [weights, self.features.block, self.bfloat16]
        return settings


def _stamp(path: Path) -> str:
    """It changes when the file does, even if its size and modification time are put back."""
    stat = path.stat()
    return digest([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
