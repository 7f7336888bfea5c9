"""A harmonic-plus-noise vocoder: a pulse train and noise, each through a filter set every 10 ms."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, SAMPLE_RATE, full_mask
from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.features.pitch import LOWEST_HZ
from dddmvc.networks.layers import ConvNeXt, zeroed
from dddmvc.networks.pitch_cues import PitchCues
from dddmvc.networks.registry import storable
from dddmvc.vocoders.base import Vocoder
from dddmvc.vocoders.synthesis import filtered, minimum_phase_basis, pulse_train

_STEP = HOP // 2
_FFT = 4 * _STEP  # Two steps of windowed signal, and two for the filter to ring in.
_START_GAIN = -5.0


@storable
class HarmonicNoiseVocoder(Vocoder):
    """Args:
    input_width: Channels of the frames: 80 for log-mel, or the content encoder's width.
    width: Hidden channels.
    blocks: ConvNeXt blocks.
    bands: Gains per filter.
    postfilter: Deepens the filters' peaks and valleys by this share once trained, since an L1 loss
        leaves them too shallow.
    """

    basis: Tensor

    def __init__(
        self,
        input_width: int = N_MELS,
        width: int = 192,
        blocks: int = 5,
        bands: int = 64,
        postfilter: float = 0.0,
    ) -> None:
        super().__init__()
        self.postfilter = postfilter
        self.cues = PitchCues()
        self.embed = nn.Linear(input_width + PitchCues.width, width)
        self.blocks = ConvNeXt(width, blocks)
        self.out = zeroed(nn.Linear(width, 2 * (HOP // _STEP) * bands))
        self.register_buffer("basis", minimum_phase_basis(bands, _FFT, SAMPLE_RATE), persistent=False)

    def forward(self, frames: Tensor, contour: Tensor, noise: Tensor, phase: Tensor | float = 0.0) -> Tensor:
        mask = full_mask(frames)
        if frames.shape[-1] == N_MELS:
            frames = frames / MEL_SPREAD
        h = self.blocks(self.embed(torch.cat([frames, self.cues(contour, mask)], -1)), mask)
        gains = rearrange(self.out(h).float(), "b t (s n k) -> s b (t n) k", s=2, k=len(self.basis))
        if self.postfilter and not self.training:
            smooth = F.avg_pool1d(gains.flatten(0, 1), 11, 1, 5, count_include_pad=False).view_as(gains)
            gains = gains + self.postfilter * (gains - smooth)
        with torch.autocast(frames.device.type, enabled=False):
            sources = torch.stack(
                [pulse_train(contour[..., 0].flatten(1).clamp(min=LOWEST_HZ), phase), noise]
            )
            return filtered(sources, *((gains + _START_GAIN).clamp(-14, 3) @ self.basis).chunk(2, -1))
