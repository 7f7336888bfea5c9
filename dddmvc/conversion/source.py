"""The two ends that every converter shares: analysing a source, and voicing the new frames."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from dddmvc.audio.decode import Audio, load
from dddmvc.audio.frames import FRAME_RATE, HIGHEST_RATE, HOP, LOWEST_RATE, SAMPLE_RATE, chunks
from dddmvc.audio.level import follow, frame_power, limited, standardise
from dddmvc.audio.resample import resample
from dddmvc.common.errors import SettingError, require_range
from dddmvc.features.content import CONTEXT
from dddmvc.features.pitch import PitchRange, contour_of, move, transpose
from dddmvc.features.settings import PitchTracker
from dddmvc.features.trackers import track
from dddmvc.vocoders.base import Vocoder

CHUNK = 500
"""Frames converted at once. Longer chunks are slower per second, and need more memory."""
Wave = NDArray[np.float32]
Convert = Callable[[Path], Wave]
Progress = bool | Callable[[float], None]
"""Whether to show a bar for a long source, or a function that is told the share done so far."""


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(seed) % 2**64)


def check_controls(pitch_shift: float, keep_pitch: bool, speed: float, rate: int, reads_pitch: bool) -> None:
    require_range("sample rate", rate, LOWEST_RATE, HIGHEST_RATE)
    require_range("pitch shift", pitch_shift, -24, 24)
    require_range("speed", speed, 0.5, 2)
    if (pitch_shift or keep_pitch) and not reads_pitch:
        raise SettingError("this model takes its pitch range from the voice alone, so pitch cannot be set")


def steered(contour: Tensor, target: PitchRange, pitch_shift: float, keep_pitch: bool) -> Tensor:
    """The whole file's contour in the target's range, or in its own, then shifted by semitones."""
    return transpose(contour if keep_pitch else move(contour, target), pitch_shift)


@dataclass(frozen=True)
class SourceAudio:
    """Attributes:
    wave: (L,), standardised.
    contour: (T, 4, 2).
    samples: The length before padding.
    power: Of each frame, at the original level.
    """

    wave: Tensor
    contour: Tensor
    samples: int
    power: Tensor

    @classmethod
    def read(cls, audio: Audio, tracker: PitchTracker | None) -> SourceAudio:
        """Without a tracker, the source is taken as unvoiced."""
        wave = load(audio)
        samples, power = len(wave), frame_power(wave)
        wave = standardise(wave)
        return cls(
            wave,
            contour_of(track(wave, tracker) if tracker else wave.new_zeros(len(wave) * 4 // HOP)),
            samples,
            power,
        )

    def map(self, convert: Callable[[Tensor, slice], Tensor], progress: Progress) -> Converted:
        """Join what `convert(wave, frames)` makes of each overlapping chunk, (frames, C) each."""
        frames, done, result = len(self.contour), 0, torch.empty(0)
        shown = progress is True and frames > CHUNK
        with tqdm(
            total=frames // FRAME_RATE, desc="Converting", unit="s", disable=not shown, leave=False
        ) as bar:
            for chunk in chunks(frames, CHUNK, CONTEXT):
                part = convert(self.wave[chunk.scaled().read], chunk.read)[chunk.keep]
                if not done:
                    result = torch.empty(frames, part.shape[1], dtype=part.dtype)
                result[done : done + len(part)] = part
                done += len(part)
                bar.update(done // FRAME_RATE - bar.n)
                if callable(progress):
                    progress(done / frames)
        return Converted(result, self.samples, self.power)


@dataclass(frozen=True)
class Converted:
    """A source's new (T, C) frames, with its length and power. Its wave can now be freed."""

    frames: Tensor
    samples: int
    power: Tensor

    def render(
        self,
        contour: Tensor,
        vocoder: Vocoder,
        generator: torch.Generator,
        speed: float = 1.0,
        rate: int = SAMPLE_RATE,
    ) -> Wave:
        """Voice the frames at `rate` and the source's loudness, for exactly its duration over `speed`."""
        frames, power = self.frames, self.power
        if speed != 1:
            frames, power = _stretched(frames, speed), _stretched(power[:, None], speed)[:, 0]
            contour = _stretched(contour.flatten(0, 1), speed, 4 * len(frames)).reshape(-1, 4, 2)
        wave = follow(vocoder.synthesise(frames, contour, generator), power, vocoder.hop)
        length = max(1, round(self.samples * rate / SAMPLE_RATE / speed))
        return limited(resample(wave, vocoder.sample_rate, int(rate), length)).numpy()


def _stretched(rows: Tensor, speed: float, count: int | None = None) -> Tensor:
    """Read (N, C) rows at `speed`, by linear interpolation."""
    position = (torch.arange(count or int(len(rows) / speed) + 1, dtype=torch.float64) * speed).clamp(
        max=len(rows) - 1
    )
    below = position.long()
    return torch.lerp(rows[below], rows[position.ceil().long()], (position - below)[:, None].to(rows.dtype))
