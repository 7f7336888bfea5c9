"""A pitch contour in the form that the 1-D networks read most easily."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import PITCH_PER_FRAME, SAMPLE_RATE
from dddmvc.features.mel import N_FFT, N_MELS, mel_filters
from dddmvc.features.pitch import HIGHEST_HZ, LOWEST_HZ, MID_HZ

_STEPS = 1024
_PEAK_WIDTH_HZ = 8.0  # Of a steady partial under the mel's window.


class PitchCues(nn.Module):
    """Contour (B, T, 4, 2) -> (B, T, width): the comb, then log F0 and voicing every 5 ms.

    The comb is the ripple that the frame's harmonics leave in its log-mel.
    """

    width = N_MELS + 2 * PITCH_PER_FRAME
    ripple: Tensor

    def __init__(self) -> None:
        super().__init__()
        f0 = torch.logspace(math.log10(LOWEST_HZ), math.log10(HIGHEST_HZ), _STEPS)[:, None]
        hz = torch.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)
        distance = hz - (hz / f0).round().clamp(min=1) * f0
        power = torch.exp(-0.5 * (distance / _PEAK_WIDTH_HZ).square().clamp(max=50))
        filters = mel_filters(N_FFT, N_MELS, hz.device)
        ripple = power / power.mean(1, keepdim=True) @ (filters / filters.sum(0)) - 1
        self.register_buffer("ripple", ripple, persistent=False)

    def forward(self, contour: Tensor, mask: Tensor) -> Tensor:
        hz, voiced = contour[..., 0].clamp(LOWEST_HZ, HIGHEST_HZ), contour[..., 1] * mask[..., None]
        step = ((hz / LOWEST_HZ).log() / math.log(HIGHEST_HZ / LOWEST_HZ) * (_STEPS - 1)).round().long()
        ripple = (F.embedding(step, self.ripple) * voiced[..., None]).mean(2)
        ripple = (ripple + F.pad(ripple, (0, 0, 1, -1))) / 2  # A mel frame is centred on its start.
        return torch.cat([(1.03 + ripple).log(), 2 * (hz / MID_HZ).log(), voiced], -1)
