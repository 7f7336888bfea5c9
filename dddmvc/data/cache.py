"""The feature cache: one memory-mapped array per recording and stream.

An array's folder is named after the settings that made it, and its file after the recording's
path, size and modification time. Arrays appear whole or not at all, so whatever is there is valid
and an interrupted build goes on where it stopped.
"""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.level import WORKING_LEVEL
from dddmvc.features.settings import Features
from dddmvc.files import atomic

VERSION = 1
WAVE, PITCH, CONTENT = "wave", "pitch", "content"
"""Streams, shaped (T, 320), (T, 4, 2) and (T, D). `variant(n)` names perturbed content."""


def variant(number: int) -> str:
    return f"{CONTENT}{number}"


def identity(path: Path) -> str:
    """A key that changes when the file does."""
    stat = path.stat()
    return digest([str(path.resolve()), stat.st_size, stat.st_mtime_ns])


class FeatureCache:
    def __init__(self, folder: Path, features: Features) -> None:
        self.folder, self.features = folder, features

    def path(self, key: str, stream: str) -> Path:
        return self.folder / _stream_folder(stream, self.features) / key[:2] / f"{key}.npy"

    def missing(self, key: str, streams: list[str]) -> list[str]:
        return [stream for stream in streams if not self.path(key, stream).exists()]

    def read(self, key: str, stream: str) -> NDArray[Any]:
        array: NDArray[Any] = np.load(self.path(key, stream), mmap_mode="r")
        return array

    def write(self, key: str, stream: str, values: Tensor) -> None:
        with atomic(self.path(key, stream)) as partial:
            np.save(partial, (values if stream == PITCH else values.half()).numpy(force=True))


@cache
def _stream_folder(stream: str, features: Features) -> str:
    settings: list[object] = [VERSION, WORKING_LEVEL]
    if stream == PITCH:
        settings.append(features.pitch_tracker)
    elif stream != WAVE:
        local_files = sorted(Path(features.encoder).glob("*.*"))
        settings += [features.encoder, features.block, [identity(file) for file in local_files]]
    return f"{stream}-{digest(settings)[:10]}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
