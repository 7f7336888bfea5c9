"""The WaveNet that the papers' priors are made of."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dddmvc.features.mel import N_MELS
from dddmvc.networks.layers import FrameConv


class WaveNet(nn.Module):
    """Gated convolutions without dilation, conditioned on the style."""

    def __init__(self, width: int, layers: int, style_width: int, outputs: int = N_MELS) -> None:
        super().__init__()
        self.pre = nn.Linear(width, width)
        self.condition = weight_norm(nn.Linear(style_width, 2 * width * layers))
        self.gates = nn.ModuleList(weight_norm(FrameConv(width, 2 * width, 5)) for _ in range(layers))
        sizes = [2 * width] * (layers - 1) + [width]  # The last layer needs no residual.
        self.mixes = nn.ModuleList(weight_norm(nn.Linear(width, size)) for size in sizes)
        self.out = nn.Linear(width, outputs)

    def forward(self, frames: Tensor, style: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, C) -> (B, T, outputs), and the (B, T, C) that it is read from."""
        h, width = self.pre(frames), frames.shape[-1]
        skips = torch.zeros_like(h)
        conditions = self.condition(style)[:, None].chunk(len(self.gates), -1)
        for gate, mix, condition in zip(self.gates, self.mixes, conditions, strict=True):
            a, b = (gate(h, mask) + condition).chunk(2, -1)
            mixed = mix(a.tanh() * b.sigmoid())
            h, skips = h + mixed[..., :width], skips + mixed[..., -width:]
        return self.out(skips), skips
