"""Our paper model's parts, made to compute as the official ones do. The results are the same."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.features.wav2vec2 import EDGE
from dddmvc.networks import UNet, fast_unet


class WholeEncoder(nn.Module):
    """Runs all of XLS-R to read block 12."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.requires_grad_(False).eval()

    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Tensor:
        padded = F.pad(wave, (EDGE, EDGE), mode="reflect")
        content: Tensor = self.model(padded, output_hidden_states=True).hidden_states[12]
        return content

    def encode(self, wave: Tensor) -> Tensor:
        return self.forward(wave[None])[0]


def undo(network: nn.Module, *kinds: type[nn.Module]) -> None:
    """Put the plain layer back in place of each faster one of these kinds."""
    for layer in network.modules():
        if type(layer) in kinds:
            layer.__class__ = type(layer).__bases__[0]


def slow_down(network: nn.Module) -> None:
    """The plain U-Nets, channels first, and with the padding left in their statistics."""
    undo(network, fast_unet.QuickMishBlock, fast_unet.PooledAttention, fast_unet.FoldedResidual)
    for unet in network.modules():
        if isinstance(unet, UNet):
            unet.to(memory_format=torch.contiguous_format).padded = False
