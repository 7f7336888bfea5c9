"""Writing audio."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.errors import InputError
from dddmvc.files import PathLike, atomic

CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "ogg": "libopus",
    "opus": "libopus",
}
_LOSSY_BIT_RATE = 64_000
_BLOCK = 1 << 16


def codec_for(path: PathLike, rate: int) -> str:
    """The codec that a file name asks for, if it can hold `rate`."""
    codec = CODECS.get(Path(path).suffix.lower().removeprefix("."))
    if codec is None:
        raise InputError(f"{path}: the name must end in one of .{', .'.join(CODECS)}")
    rates = av.Codec(codec, "w").audio_rates
    if rate not in (rates or range(8_000, 192_001)):
        allowed = ", ".join(map(str, sorted(rates))) if rates else "8000 to 192000"
        raise InputError(f"{path}: this format takes a rate of {allowed} Hz, not {rate}")
    return codec


def save(path: PathLike, wave: NDArray[np.float32] | Tensor, rate: int = SAMPLE_RATE) -> None:
    """Write (L,) samples at 16 kHz to a mono file at `rate`, in the format its name ends in."""
    codec = codec_for(path, rate)
    with atomic(path) as partial, partial.open("wb") as file, av.open(file, "w") as media:
        stream = media.add_stream(codec, rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        if codec not in ("pcm_s16le", "flac"):
            stream.bit_rate = min(_LOSSY_BIT_RATE, 4 * rate)
        for number, block in enumerate(torch.as_tensor(wave).to("cpu", torch.float32).split(_BLOCK)):
            frame = av.AudioFrame.from_ndarray(block[None].contiguous().numpy(), "flt", "mono")
            frame.sample_rate, frame.time_base, frame.pts = (
                SAMPLE_RATE,
                Fraction(1, SAMPLE_RATE),
                number * _BLOCK,
            )
            media.mux(stream.encode(frame))
        media.mux(stream.encode(None))
