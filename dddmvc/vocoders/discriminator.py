"""EnCodec's multi-scale STFT discriminator, and HiFi-GAN's losses on what it returns."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from dddmvc.vocoders.hifigan import SLOPE

Maps = list[list[Tensor]]
"""Each scale's feature maps. The last of each is its logits."""


class _Scale(nn.Module):
    def __init__(self, n_fft: int, width: int) -> None:
        super().__init__()
        self.n_fft = n_fft
        convs = [
            nn.Conv2d(2, width, (3, 9), padding=(1, 4)),
            *(nn.Conv2d(width, width, (3, 9), (1, 2), (d, 4), (d, 1)) for d in (1, 2, 4)),
            nn.Conv2d(width, width, 3, padding=1),
        ]
        self.convs = nn.ModuleList(weight_norm(conv) for conv in convs)
        self.out = weight_norm(nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, wave: Tensor) -> list[Tensor]:
        window = torch.hann_window(self.n_fft, device=wave.device)
        spectrum = torch.stft(
            wave, self.n_fft, window=window / window.norm(), center=False, return_complex=True
        )
        maps = [rearrange(torch.view_as_real(spectrum), "b f t c -> b c t f")]
        for conv in self.convs:
            maps.append(F.leaky_relu(conv(maps[-1]), SLOPE))
        return [*maps[1:], self.out(maps[-1])]


class MultiScaleSTFTDiscriminator(nn.Module):
    def __init__(self, width: int = 32, n_ffts: tuple[int, ...] = (2048, 1024, 512, 256, 128)) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_Scale(n_fft, width) for n_fft in n_ffts)

    def forward(self, wave: Tensor) -> Maps:
        return [scale(wave) for scale in self.scales]


def least_squares(maps: Maps, target: float) -> Tensor:
    """How far the logits are from `target`, 1 for real and 0 for fake, summed over scales."""
    return torch.stack([(scale[-1].float() - target).square().mean() for scale in maps]).sum()


def feature_matching(real: Maps, fake: Maps) -> Tensor:
    pairs = [pair for a, b in zip(real, fake, strict=True) for pair in zip(a, b, strict=True)]
    return 2 * torch.stack([F.l1_loss(b.float(), a.detach().float()) for a, b in pairs]).sum()
