"""Our paper model's parts, made to compute as the official ones do. The results are the same."""

from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.features.content import EDGE
from dddmvc.networks.unet import Block, LinearAttention, Stage


class WholeEncoder(nn.Module):
    """Runs all of XLS-R to read block 12."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.requires_grad_(False).eval()

    def forward(self, wave: Tensor) -> Tensor:
        padded = F.pad(wave, (EDGE, EDGE), mode="reflect")
        content: Tensor = self.model(padded, output_hidden_states=True).hidden_states[12]
        return content


def slow_down(dddm: nn.Module) -> None:
    """Channels first, constants spread over the plane, plain mish, and every cell through attention."""
    dddm.to(memory_format=torch.contiguous_format)
    for layer in dddm.modules():
        if isinstance(layer, Stage):
            layer.register_forward_pre_hook(lambda _, inputs: _spread(*inputs))
        if isinstance(layer, Block):
            vars(layer)["forward"] = partial(_block, layer)
        if isinstance(layer, LinearAttention):
            vars(layer)["forward"] = partial(_attend, layer)


def _spread(
    plane: Tensor, mask: Tensor | None, time: Tensor, constants: Tensor | None = None
) -> tuple[Any, ...]:
    if constants is not None:
        plane = torch.cat([plane, constants[..., None, None].expand(-1, -1, *plane.shape[2:])], 1)
    return plane.contiguous(), mask, time


def _block(layer: Block, plane: Tensor, mask: None, constants: None = None) -> Tensor:
    return F.mish(layer.norm(layer.conv(plane)))


def _attend(layer: LinearAttention, plane: Tensor, mask: None) -> Tensor:
    projected = F.conv2d(plane, layer.qkv.weight[..., None, None])
    q, k, v = rearrange(projected, "b (n h c) m t -> n b h c (m t)", n=3, h=4)
    attended = rearrange(v @ k.softmax(-1).mT @ q, "b h c (m t) -> b (h c) m t", m=plane.shape[2])
    return plane + layer.gate * F.conv2d(attended, layer.out.weight[..., None, None], layer.out.bias)
