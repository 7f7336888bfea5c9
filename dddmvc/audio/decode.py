"""Any audio or video file, or an array with its rate, as one channel at 16 kHz."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.media import opened
from dddmvc.audio.resample import Samples, frames_of, joined, resampled
from dddmvc.common.errors import InputError, describe
from dddmvc.common.files import PathLike, local

log = logging.getLogger(__name__)
Audio = PathLike | tuple[NDArray[np.generic] | Tensor, int]
"""A path, or (samples, rate) with samples shaped (L,), (channels, L) or (L, channels)."""

MAX_HOURS = 4
_SOUND = "aac|aif|aifc|aiff|amr|au|caf|flac|m4a|m4b|mka|mp2|mp3|oga|ogg|opus|sph|w64|wav|wave|weba|wma"
_SUFFIX = re.compile(rf"\.({_SOUND}|3gp|avi|mkv|mov|mp4|webm)", re.IGNORECASE)


def name_of(audio: Audio) -> str:
    """What to call `audio` in a message."""
    return "audio array" if isinstance(audio, tuple) else str(audio)


def audio_files(folder: Path) -> list[Path]:
    """Every audio file below `folder`, sorted. Links are followed; hidden names are not."""
    found, seen, pending = [], set(), [folder]
    while pending:
        current = pending.pop()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        try:
            paths = [
                path for path in sorted(current.iterdir(), reverse=True) if not path.name.startswith(".")
            ]
        except OSError as error:
            if current == folder:
                raise
            log.warning("Skipped %s", describe(error))
            continue
        for path in paths:
            if os.path.isdir(path):
                pending.append(path)
            elif _SUFFIX.fullmatch(path.suffix):
                found.append(path)
    return sorted(found)


def expand(inputs: Iterable[Audio]) -> list[Audio]:
    """The inputs, with each folder replaced by its audio files."""
    expanded: list[Audio] = []
    for audio in inputs:
        if isinstance(audio, tuple) or not os.path.isdir(local(audio)):
            expanded.append(audio)
        elif found := audio_files(local(audio)):
            expanded += found
        else:
            raise InputError(f"{audio}: no audio files in it")
    return expanded


def load(audio: Audio, rate: int = SAMPLE_RATE) -> Tensor:
    """Decode to (L,) float32 at `rate`, mixed to one channel, without DC offset.

    Of a damaged file it gives what plays, and logs a warning.
    """
    losses: set[str] = set()

    def blocks() -> Iterator[Samples]:
        frames = _array_frames(*audio) if isinstance(audio, tuple) else _file_frames(audio, losses)
        return _checked(resampled(frames, rate), rate)

    with _blamed_on(audio):
        wave = _mixed(blocks)
    for loss in sorted(losses):
        log.warning("%s: %s", name_of(audio), loss)
    wave -= wave.mean(dtype=np.float64)
    return torch.from_numpy(wave)


def probe(path: PathLike) -> str | None:
    """Raise what `load` would about the start of a file, without decoding the rest. Gives its comment."""
    with _blamed_on(path), opened(local(path)) as track:
        _check_duration(track.seconds)
        next(track.frames(), None)
        return track.comment


@contextmanager
def _blamed_on(audio: Audio) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name_of(audio)}: {error}") from None
    except av.FFmpegError as error:
        raise InputError(f"{name_of(audio)}: not readable as audio ({error.strerror})") from None
    except OSError as error:
        raise InputError(f"{name_of(audio)}: {error.strerror}") from None


def _check_duration(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise InputError(f"longer than the limit of {MAX_HOURS} hours; split it first")


def _file_frames(path: PathLike, losses: set[str]) -> Iterator[av.AudioFrame]:
    with opened(local(path)) as track:
        _check_duration(track.seconds)
        yield from track.frames()
        if track.damage:
            more = " and later" if len(track.damage) > 1 else ""
            losses.add(f"damaged at {track.damage[0]:.1f} s{more}; silence stands in for what was lost")
        if track.cut_short:
            losses.add("the file is cut short; using the sound that is there")


def _array_frames(array: NDArray[np.generic] | Tensor, rate: int) -> Iterator[av.AudioFrame]:
    samples = np.atleast_2d(array.numpy(force=True) if isinstance(array, Tensor) else array)
    if samples.ndim != 2 or min(samples.shape) > 8:
        raise InputError(f"expected samples in at most 8 channels, not shape {samples.shape}")
    if not 1_000 <= rate <= 768_000:
        raise InputError(f"{rate} is not a sample rate in Hz")
    if samples.shape[0] > samples.shape[1]:
        samples = samples.T
    _check_duration(samples.shape[1] / rate)
    return frames_of(samples, rate) if samples.size else iter(())


def _checked(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    total = 0
    for block in blocks:
        if not np.isfinite(block).all():
            raise InputError("some samples are not finite numbers")
        total += block.shape[1]
        _check_duration(total / rate)
        yield block
    if not total:
        raise InputError("it holds no samples")


def _mixed(blocks: Callable[[], Iterator[Samples]]) -> Samples:
    """Several channels are read twice, first for their covariance, so that they are never all held."""
    covariances: dict[int, NDArray[np.float64]] = {}

    def mono() -> Iterator[Samples]:
        for block in blocks():
            if len(block) == 1:
                yield block[0]
            else:
                centred = block - block.mean(1, np.float64, keepdims=True)
                covariances[len(block)] = covariances.get(len(block), 0) + centred @ centred.T

    wave = joined(mono())
    if not covariances:
        return wave
    weights = {1: np.ones(1, np.float32)} | {count: _weights(each) for count, each in covariances.items()}
    return joined(weights[len(block)] @ block for block in blocks())


def _weights(covariance: NDArray[np.float64]) -> Samples:
    """Of each channel, so that a silent one does not dim the sound, nor an inverted one cancel it."""
    level = np.sqrt(np.diag(covariance)) + 1e-20
    loudest = level.argmax()
    inverted = covariance[loudest] < -0.5 * level * level[loudest]
    return np.asarray(np.where(inverted, -1, 1) * level[loudest] / level.sum(), np.float32)
