"""Taking the noise, the room and the phone line out of speech, before its voice or its words are read."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import full_mask
from dddmvc.features.mel import FLOOR, MEL_SPREAD, N_MELS, istft, mel_to_bins, power_to_mel, stft
from dddmvc.networks.layers import ConvNeXt, masked_mean, zeroed
from dddmvc.networks.registry import storable


@storable
class Restorer(nn.Module):
    """It learns from damaged references. Training tells it, and the style, each recording's noise floor.

    Args:
        content_width: Channels of the content. With 0 it reads none, as it must if the content is cached.
        width: Hidden channels.
        blocks: ConvNeXt blocks.
        style_width: The size of S.
        noise_floor: The one asked for when converting, as `features.mel.noise_floor` measures it.
        overshoot: When converting, this much more is taken away, as a share of the decibels that it takes.
            Where it is unsure it leaves some noise, which would make the voice hoarse.
    """

    def __init__(
        self,
        content_width: int = 512,
        width: int = 192,
        blocks: int = 4,
        style_width: int = 128,
        noise_floor: float = -6.7,
        overshoot: float = 0.0,
    ) -> None:
        super().__init__()
        self.noise_floor, self.content_width, self.overshoot = noise_floor, content_width, overshoot
        self.embed = nn.Linear(N_MELS + content_width, width)
        self.condition = nn.Sequential(nn.Linear(2 * N_MELS + 1, width), nn.GELU())
        self.blocks = ConvNeXt(width, blocks, width)
        self.out = zeroed(nn.Linear(width, N_MELS))
        self.embed_floor = zeroed(nn.Linear(1, style_width, bias=False))

    def forward(self, mel: Tensor, content: Tensor, mask: Tensor, floor: Tensor | None = None) -> Tensor:
        """The (B, T, M) mel as it would be with the (B,) noise floors. Converting gives none."""
        scaled = mel / MEL_SPREAD
        condition = self.condition(
            torch.cat([masked_mean(scaled, mask), _background(scaled, mask), self._asked(floor, mel)], 1)
        )
        said = F.layer_norm(content, content.shape[-1:]) if self.content_width else content[..., :0]
        h = self.embed(torch.cat([scaled, said], -1))
        change: Tensor = MEL_SPREAD * self.out(self.blocks(h, mask, condition)).float()
        restored = mel + change
        if floor is not None:
            return restored
        return (restored + self.overshoot * change.clamp(max=0)).maximum(restored.clamp(max=math.log(FLOOR)))

    def cleaned(self, wave: Tensor) -> Tensor:
        """The (B, L) wave, turned down wherever its restored mel is."""
        if self.content_width:  # It needs the content first.
            return wave
        spectrum = stft(wave)
        mel = power_to_mel(spectrum[:, :-1].abs().square())
        gains = ((self(mel, mel, full_mask(mel)) - mel).clamp(max=0) / 2).exp()
        return istft(spectrum * mel_to_bins(torch.cat([gains, gains[:, -1:]], 1), spectrum.shape[-1]))

    def asking(self, vector: Tensor, floor: Tensor | None = None) -> Tensor:
        """The style S, (B, C), with the noise floor that the result should have."""
        asking: Tensor = vector + self.embed_floor(self._asked(floor, vector))
        return asking

    def _asked(self, floor: Tensor | None, items: Tensor) -> Tensor:
        floor = torch.full((len(items),), self.noise_floor, device=items.device) if floor is None else floor
        return floor[:, None] / 2 + 2


def _background(mel: Tensor, mask: Tensor) -> Tensor:
    """(B, M): each bin's tenth percentile. Its minimum would be any moment of digital silence."""
    rising = torch.where(mask[..., None], mel, torch.inf).sort(1).values
    return rising.take_along_dim(mask.sum(1)[:, None, None] // 10, 1)[:, 0]
