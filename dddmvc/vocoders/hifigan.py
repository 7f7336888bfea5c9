"""The HiFi-GAN V1 generator."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from dddmvc.audio.frames import HOP
from dddmvc.common.errors import InputError
from dddmvc.features.mel import N_MELS
from dddmvc.networks.registry import storable
from dddmvc.vocoders.base import Vocoder

SLOPE = 0.1
_KERNELS, _DILATIONS = (3, 7, 11), (1, 3, 5)


class ResBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()

        def conv(dilation: int) -> nn.Module:
            padding = dilation * (kernel // 2)
            layer: nn.Module = weight_norm(
                nn.Conv1d(width, width, kernel, padding=padding, dilation=dilation)
            )
            return layer

        self.dilated = nn.ModuleList(conv(dilation) for dilation in _DILATIONS)
        self.plain = nn.ModuleList(conv(1) for _ in _DILATIONS)

    def forward(self, signal: Tensor) -> Tensor:
        for dilated, plain in zip(self.dilated, self.plain, strict=True):
            signal = signal + plain(F.leaky_relu(dilated(F.leaky_relu(signal, SLOPE)), SLOPE))
        return signal


@storable
class HiFiGAN(Vocoder):
    """It reads the frames alone: no pitch, no noise. The defaults are DDDM-VC's.

    Args:
        input_width: Channels of the frames.
        width: Channels before the first stage. Each stage halves them.
        strides: Each stage's upsampling. Their product is 320.
        kernels: Each stage's kernel size.
        projection: Channels of a linear layer in front, as in kNN-VC's generator, which also has
            weight norm on its outer convolutions and a bias on the last. 0 for none of these.
    """

    needs_pitch = False

    def __init__(
        self,
        input_width: int = N_MELS,
        width: int = 512,
        strides: tuple[int, ...] = (5, 4, 4, 2, 2),
        kernels: tuple[int, ...] = (11, 8, 8, 4, 4),
        projection: int = 0,
    ) -> None:
        super().__init__()
        if math.prod(strides) != HOP:
            raise InputError(f"HiFi-GAN's strides {strides} must multiply to {HOP}")
        self.project = nn.Linear(input_width, projection) if projection else nn.Identity()
        self.first = nn.Conv1d(projection or input_width, width, 7, padding=3)
        self.up, self.blocks = nn.ModuleList(), nn.ModuleList()
        for stride, kernel in zip(strides, kernels, strict=True):
            up = nn.ConvTranspose1d(width, width // 2, kernel, stride, (kernel - stride) // 2)
            width //= 2
            self.up.append(weight_norm(up))
            self.blocks.extend(ResBlock(width, size) for size in _KERNELS)
        self.last = nn.Conv1d(width, 1, 7, padding=3, bias=bool(projection))
        if projection:
            weight_norm(self.first)
            weight_norm(self.last)

    def forward(self, frames: Tensor, contour: Tensor, noise: Tensor, phase: Tensor | float = 0.0) -> Tensor:
        signal, blocks = self.first(self.project(frames).mT), iter(self.blocks)
        for up in self.up:
            signal = up(F.leaky_relu(signal, SLOPE))
            signal = sum(next(blocks)(signal) for _ in _KERNELS) / len(_KERNELS)
        with torch.autocast(signal.device.type, enabled=False):  # bfloat16 would round the wave to 8 bits.
            wave: Tensor = self.last(F.leaky_relu(signal.float(), 0.01))[:, 0].tanh()
        return wave
