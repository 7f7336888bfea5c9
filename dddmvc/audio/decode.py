"""Any audio or video file, or an array with its rate, as one channel at 16 kHz."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.errors import InputError
from dddmvc.files import PathLike

Samples = NDArray[np.float32]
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
        for path in sorted(current.iterdir(), reverse=True):
            if path.name.startswith("."):
                continue
            if path.is_dir():
                pending.append(path)
            elif _SUFFIX.fullmatch(path.suffix):
                found.append(path)
    return sorted(found)


def expand(inputs: Iterable[Audio]) -> list[Audio]:
    """The inputs, with each folder replaced by its audio files."""
    expanded: list[Audio] = []
    for audio in inputs:
        if isinstance(audio, tuple) or not Path(audio).is_dir():
            expanded.append(audio)
        elif found := audio_files(Path(audio)):
            expanded += found
        else:
            raise InputError(f"{audio}: no audio files in it")
    return expanded


def load(audio: Audio, rate: int = SAMPLE_RATE) -> Tensor:
    """Decode to (L,) float32 at `rate`, mixed to one channel, without DC offset."""
    with _blamed_on(audio):
        wave = _mixed(lambda: _resampled(_frames(audio), rate))
    wave -= wave.mean(dtype=np.float64)
    return torch.from_numpy(wave)


def probe(path: PathLike) -> None:
    """Raise what `load` would about the start of a file, without decoding the rest."""
    with _blamed_on(path):
        next(_file_frames(path), None)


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


def _frames(audio: Audio) -> Iterator[av.AudioFrame]:
    return _array_frames(*audio) if isinstance(audio, tuple) else _file_frames(audio)


def _file_frames(path: PathLike) -> Iterator[av.AudioFrame]:
    if Path(path).stat().st_size == 0:
        raise InputError("the file is empty")
    # A file object and an empty protocol list keep FFmpeg from following URLs and playlists.
    options = {"protocol_whitelist": "none"}
    with open(path, "rb") as file, av.open(file, "r", options=options, metadata_errors="ignore") as media:
        stream = media.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise InputError("the file has no sound track")
        _check_duration((media.duration or 0) / av.time_base)
        yield from media.decode(stream)


def _array_frames(array: NDArray[np.generic] | Tensor, rate: int) -> Iterator[av.AudioFrame]:
    samples = np.atleast_2d(array.numpy(force=True) if isinstance(array, Tensor) else array)
    if samples.ndim != 2 or min(samples.shape) > 8:
        raise InputError(f"expected samples in at most 8 channels, not shape {samples.shape}")
    if not 1_000 <= rate <= 768_000:
        raise InputError(f"{rate} is not a sample rate in Hz")
    if samples.size == 0:
        return
    if samples.shape[0] > samples.shape[1]:
        samples = samples.T
    _check_duration(samples.shape[1] / rate)
    scale = float(np.iinfo(samples.dtype.name).max) + 1 if samples.dtype.kind in "iu" else 1.0
    for start in range(0, samples.shape[1], 1 << 20):
        block = np.ascontiguousarray(samples[:, start : start + (1 << 20)].T / scale, np.float32)
        frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), format="flt", layout=f"{len(samples)}c")
        frame.sample_rate = int(rate)
        yield frame


def _resampled(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Samples]:
    """Blocks of (channels, samples) at `rate`."""
    resampler = av.AudioResampler(format="flt", rate=rate, frame_size=rate)
    total = 0
    for frame in chain(frames, [None]):
        for block in resampler.resample(frame):
            samples = np.asarray(block.to_ndarray(), np.float32).reshape(block.samples, -1).T
            if not np.isfinite(samples).all():
                raise InputError("some samples are not finite numbers")
            total += block.samples
            _check_duration(total / rate)
            yield samples


def _mixed(blocks: Callable[[], Iterator[Samples]]) -> Samples:
    """Mix down so that a silent channel does not dim the sound, nor an inverted one cancel it.

    Several channels are read twice, first for their covariance, so that they are never all held.
    """
    rest = blocks()
    first = next(rest, None)
    if first is None:
        raise InputError("it holds no samples")
    if len(first) == 1:
        return _joined(block[0] for block in chain([first], rest))
    centred = (block - block.mean(1, np.float64, keepdims=True) for block in chain([first], rest))
    covariance = np.sum([block @ block.T for block in centred], axis=0)
    level = np.sqrt(np.diag(covariance)) + 1e-20
    loudest = level.argmax()
    inverted = covariance[loudest] < -0.5 * level * level[loudest]
    weights = (np.where(inverted, -1, 1) * level[loudest] / level.sum()).astype(np.float32)
    return _joined(weights @ block for block in blocks())


def _joined(blocks: Iterable[Samples]) -> Samples:
    """Concatenate into one growing buffer, so that a long file is never held twice."""
    buffer = bytearray()
    for block in blocks:
        buffer += block.tobytes()
    return np.frombuffer(buffer, np.float32)
