"""A harmonic-plus-noise vocoder: a pulse train and noise, each through a filter set every 10 ms."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, PITCH_HOP, SAMPLE_RATE, full_mask
from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.features.pitch import LOWEST_HZ
from dddmvc.networks.layers import ConvNeXt, zeroed
from dddmvc.networks.pitch_cues import PitchCues
from dddmvc.networks.registry import storable
from dddmvc.networks.vocoder import Vocoder

_STEP = HOP // 2
_FFT = 4 * _STEP  # Two steps of windowed signal, and two for the filter to ring in.
_START_GAIN = -5.0


def pulse_train(hz: Tensor, phase: float = 0.0) -> Tensor:
    """(B, L / 80) F0 -> (B, L): every harmonic below Nyquist at one strength, with unit power."""
    following = torch.cat([hz[:, 1:], hz[:, -1:]], 1)
    ramp = (torch.arange(PITCH_HOP, device=hz.device, dtype=torch.float64) + 0.5) / PITCH_HOP
    f0 = torch.lerp(hz.double()[..., None], following.double()[..., None], ramp).flatten(1)
    cycles = phase + f0.cumsum(1) / SAMPLE_RATE
    offset = (cycles - cycles.round()).float()
    harmonics = (0.495 * SAMPLE_RATE / f0.float()).floor()
    terms = 2 * harmonics + 1  # The sum of cosines in closed form is a Dirichlet kernel.
    return (terms * torch.sinc(terms * offset) / torch.sinc(offset) - 1) / (2 * harmonics).sqrt()


def _minimum_phase_basis(bands: int) -> Tensor:
    """(bands, 2 * bins): mel-spaced log gains -> log magnitude and phase, both linear in them."""
    mel = torch.log1p(torch.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE) / 700)
    magnitude = (1 - (mel / mel[-1] * (bands - 1) - torch.arange(bands)[:, None]).abs()).clamp(min=0)
    causal_cepstrum = 2 * torch.fft.irfft(magnitude)[:, : _FFT // 2]
    return torch.cat([magnitude, torch.fft.rfft(causal_cepstrum, _FFT).imag], 1)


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
        self.register_buffer("basis", _minimum_phase_basis(bands), persistent=False)

    def forward(self, frames: Tensor, contour: Tensor, noise: Tensor, phase: float = 0.0) -> Tensor:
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
            return self._filter(sources, (gains + _START_GAIN).clamp(-14, 3))

    def _filter(self, sources: Tensor, log_gains: Tensor) -> Tensor:
        """Filter (2, B, L) by overlap-add with (2, B, L / 160, bands) gains, and sum the two."""
        log_gains = torch.cat([log_gains, log_gains[:, :, -1:]], 2)
        log_magnitude, angle = (log_gains @ self.basis).chunk(2, -1)
        window = torch.hann_window(2 * _STEP, device=sources.device)
        spectra = torch.fft.rfft(F.pad(sources, (_STEP, _STEP)).unfold(-1, 2 * _STEP, _STEP) * window, _FFT)
        magnitude = log_magnitude.exp()
        response = torch.complex(magnitude * angle.cos(), magnitude * angle.sin())
        pieces = torch.fft.irfft((spectra * response).sum(0)).split(_STEP, -1)
        shifted = [F.pad(piece.flatten(1), (i * _STEP, -i * _STEP)) for i, piece in enumerate(pieces)]
        return torch.stack(shifted).sum(0)[:, _STEP:]
