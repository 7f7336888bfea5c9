"""Writing audio."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.frames import HIGHEST_RATE, LOWEST_RATE, SAMPLE_RATE
from dddmvc.audio.level import PEAK, limited
from dddmvc.audio.resample import interruptible, resample
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, atomic

CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "ogg": "libopus",
    "opus": "libopus",
}
_LOSSLESS = ("pcm_s16le", "flac")
_LOSSY_BIT_RATE = 96_000
_LOSSY_PEAK = 0.7
"""Lossy codecs overshoot when they are played."""
_BLOCK = 1 << 16
Mono = NDArray[np.float32] | Tensor


def codec_for(path: PathLike, rate: int | None) -> str:
    """The codec that a file name asks for, if it can hold `rate`."""
    codec = CODECS.get(Path(path).suffix.lower().removeprefix("."))
    if codec is None:
        raise InputError(f"{path}: the name must end in one of .{', .'.join(CODECS)}")
    rates = av.Codec(codec, "w").audio_rates
    if rate is not None and rate not in (rates or range(LOWEST_RATE, HIGHEST_RATE + 1)):
        allowed = ", ".join(map(str, sorted(rates))) if rates else f"{LOWEST_RATE} to {HIGHEST_RATE}"
        raise InputError(f"{path}: this format takes a rate of {allowed} Hz, not {rate}")
    return codec


def save(
    path: PathLike, wave: Mono | tuple[Mono, int], rate: int | None = None, comment: str | None = None
) -> None:
    """Write a mono file, in the format that its name ends in.

    Args:
        path: Where.
        wave: (L,) samples at 16 kHz, or (samples, their rate).
        rate: Of the file. By default that of the samples.
        comment: For the file's tags.
    """
    given, given_rate = wave if isinstance(wave, tuple) else (wave, SAMPLE_RATE)
    rate = int(given_rate if rate is None else rate)
    codec = codec_for(path, rate)
    samples = torch.as_tensor(given).detach().to("cpu", torch.float32)
    if samples.ndim != 1:
        raise InputError(f"{path}: expected one channel of samples, not shape {tuple(samples.shape)}")
    if rate != given_rate or codec not in _LOSSLESS:
        samples = limited(resample(samples, given_rate, rate), PEAK if codec in _LOSSLESS else _LOSSY_PEAK)
    with atomic(path) as partial, av.open(f"file:{partial}", "w") as media:
        if comment:
            media.metadata["comment"] = comment
        stream = media.add_stream(codec, rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        if codec not in _LOSSLESS:
            stream.cctx.bit_rate = min(_LOSSY_BIT_RATE, 4 * rate)
        for packets in interruptible(map(stream.encode, _frames(samples, rate))):
            if codec == CODECS["mp3"] and packets:
                _state_whole_delay(packets[0])
            media.mux(packets)


def _state_whole_delay(packet: av.Packet[av.AudioStream]) -> None:
    """Below 32 kHz LAME's delay spans two packets, but an MP3's header gets only the first one's share."""
    if (delay := -(packet.pts or 0)) > 0:
        skip = packet.get_sidedata("skip_samples")
        skip.update(delay.to_bytes(4, "little") + bytes(skip)[4:])
        packet.set_sidedata(skip)


def _frames(samples: Tensor, rate: int) -> Iterator[av.AudioFrame | None]:
    """Ends with None, which drains the encoder."""
    for number, block in enumerate(samples.split(_BLOCK)):
        frame = av.AudioFrame.from_ndarray(block[None].contiguous().numpy(), "flt", "mono")
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), number * _BLOCK
        yield frame
    yield None
