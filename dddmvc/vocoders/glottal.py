"""A source-filter vocoder: glottal pulses, breath that pulses with them, and hiss, filtered every 5 ms."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import PITCH_PER_FRAME, full_mask
from dddmvc.common.errors import InputError
from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.features.pitch import LOWEST_HZ, MID_HZ
from dddmvc.networks.layers import ConvNeXt, zeroed
from dddmvc.networks.pitch_cues import PitchCues
from dddmvc.networks.registry import storable
from dddmvc.vocoders.base import Vocoder
from dddmvc.vocoders.synthesis import filtered, minimum_phase_basis, oscillator, pulses, share_below, velvet

_FFT_STEPS = 8  # One to answer early in, two of windowed signal, and five to ring in.
_PHASE_BANDS = 24
_START_GAINS = (-4.5, -6.5, -6.0, -7.0)
_UNVOICED_GAINS = (-4.0, -2.0, 0.5, 0.5)
_CLEAR_HZ = 1200, 4200  # Above these, a voiced fricative needs its noise.


@storable
class GlottalVocoder(Vocoder):
    """Each source has a minimum-phase filter. The pulses also get an all-pass one, which shapes them.

    Args:
        input_width: Channels of the frames: 80 for log-mel, or the content encoder's width.
        sample_rate: Of the output, a multiple of 200 Hz.
        width: Hidden channels at the frame rate.
        blocks: ConvNeXt blocks there.
        fine_width: Hidden channels every 5 ms.
        fine_blocks: ConvNeXt blocks there.
        bands: Gains per filter.
        clicks: Adds a fourth source, of sparse impulses, for bursts and creak.
        clarity_db: When converting, the noise under a voiced sound's low harmonics is turned down this much.
            Training puts noise wherever it is unsure of the harmonics, which is heard as hoarseness.
    """

    basis: Tensor
    phase_basis: Tensor
    start_gains: Tensor
    unvoiced_gains: Tensor
    low_bands: Tensor

    def __init__(
        self,
        input_width: int = N_MELS,
        sample_rate: int = 24_000,
        width: int = 384,
        blocks: int = 5,
        fine_width: int = 192,
        fine_blocks: int = 3,
        bands: int = 96,
        clicks: bool = False,
        clarity_db: float = 0.0,
    ) -> None:
        super().__init__()
        if sample_rate % 200 or not 16_000 <= sample_rate <= 48_000:
            raise InputError(f"sample_rate {sample_rate} is not a multiple of 200 from 16000 to 48000")
        self.sample_rate, self.sources, self.clarity_db = sample_rate, 3 + clicks, clarity_db
        self.cues = PitchCues()
        self.embed = nn.Linear(input_width + PitchCues.width, width)
        self.blocks = ConvNeXt(width, blocks)
        self.upsample = nn.Linear(width, PITCH_PER_FRAME * fine_width)
        self.embed_pitch = nn.Linear(2, fine_width)
        self.fine_blocks = ConvNeXt(fine_width, fine_blocks)
        self.out = zeroed(nn.Linear(fine_width, self.sources * bands + _PHASE_BANDS))
        n_fft = _FFT_STEPS * self.hop // PITCH_PER_FRAME
        constants = {
            "basis": minimum_phase_basis(bands, n_fft, sample_rate),
            "phase_basis": minimum_phase_basis(_PHASE_BANDS, n_fft, sample_rate).chunk(2, 1)[0],
            "start_gains": torch.tensor(_START_GAINS[: self.sources]).view(-1, 1, 1, 1),
            "unvoiced_gains": torch.tensor(_UNVOICED_GAINS[: self.sources]).view(-1, 1, 1, 1),
            "low_bands": share_below(*_CLEAR_HZ, bands, sample_rate),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    @property
    def converting(self) -> dict[str, float]:
        return {"clarity_db": self.clarity_db}

    def forward(
        self,
        frames: Tensor,
        contour: Tensor,
        noise: Tensor,
        phase: Tensor | float = 0.0,
        clarity_db: float = 0.0,
    ) -> Tensor:
        hz, voiced = contour[..., 0].flatten(1).clamp(min=LOWEST_HZ), contour[..., 1].flatten(1)
        mask = full_mask(frames)
        if frames.shape[-1] == N_MELS:
            frames = frames / MEL_SPREAD
        h = self.blocks(self.embed(torch.cat([frames, self.cues(contour, mask)], -1)), mask)
        h = rearrange(self.upsample(h), "b t (n c) -> b (t n) c", n=PITCH_PER_FRAME)
        h = self.fine_blocks(
            h + self.embed_pitch(torch.stack([(hz / MID_HZ).log(), voiced], -1)), full_mask(h)
        )
        with torch.autocast(frames.device.type, enabled=False):
            gains, turns = self.out(h.float()).split([self.sources * len(self.basis), _PHASE_BANDS], -1)
            # Voicing only sets where the gains start, so that the frames can overrule the pitch tracker.
            unvoiced = 1 - F.max_pool1d(voiced[:, None], 5, 1, 2).mT
            gains = rearrange(gains, "b n (s k) -> s b n k", s=self.sources) + self.start_gains
            gains = (gains + unvoiced * self.unvoiced_gains).clamp(-14, 3)
            if clarity_db:
                clear = F.avg_pool1d(voiced[:, None], 5, 1, 2).mT * self.low_bands
                gains[1:] -= clarity_db * math.log(10) / 20 * clear
            log_magnitude, angle = (gains.contiguous() @ self.basis).chunk(2, -1)
            angle = torch.cat([angle[:1] + turns @ self.phase_basis, angle[1:]])
            return filtered(self._sources(hz, noise, phase), log_magnitude, angle, lead=1)

    def _sources(self, hz: Tensor, noise: Tensor, phase: Tensor | float) -> Tensor:
        """(S, B, L), each of unit power. The noise is reversed or delayed, so that its three uses differ."""
        f0, offset = oscillator(hz, phase, self.sample_rate)
        breath = noise.flip(1) * (torch.pi * offset).cos() ** 8 / 0.443
        sources = [pulses(f0, offset, self.sample_rate), breath, noise]
        if self.sources > len(sources):
            sources.append(velvet(noise.roll(noise.shape[1] // 2, 1), self.hop // PITCH_PER_FRAME))
        return torch.stack(sources)
