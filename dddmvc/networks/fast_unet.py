"""A pass that makes U-Nets faster. Their weights, and what they compute, stay the same.

`python -m benchmarks unet` times each of its parts.
"""

import math
from functools import cache
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.unet import HEADS, Block, LinearAttention, Residual, UNet, group_norm, masked


def accelerate(network: nn.Module, padded: bool) -> None:
    """Change every U-Net within `network`. Unless its input may be `padded`, it ignores the mask."""
    for unet in network.modules():
        if isinstance(unet, UNet):
            unet.padded = padded
            unet.to(memory_format=torch.channels_last)
            for layer in unet.modules():
                layer.__class__ = _FASTER.get(type(layer), type(layer))
            unet.get_submodule("down.0.first").__class__ = FoldedResidual


@cache
def _mish_tables() -> tuple[Tensor, Tensor]:
    """Its value and its slope at every bfloat16."""
    with torch.inference_mode(False):
        inputs = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16)
        return F.mish(inputs), torch.ops.aten.mish_backward(torch.ones_like(inputs), inputs)


def _looked_up(table: Tensor, plane: Tensor) -> Tensor:
    cells = plane.permute(0, 2, 3, 1)
    found = table.index_select(0, cells.flatten().view(torch.uint16).int())
    return found.view(cells.shape).permute(0, 3, 1, 2)


class _TabledMish(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plane: Tensor) -> Tensor:
        context.save_for_backward(plane)
        return _looked_up(_mish_tables()[0], plane)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _looked_up(_mish_tables()[1], *context.saved_tensors).mul_(gradient)


def mish(plane: Tensor) -> Tensor:
    """PyTorch's CPU kernel is several times slower than one exponential, or a table of all bfloat16s."""
    if plane.is_cpu and not torch.compiler.is_compiling():
        if plane.dtype == torch.bfloat16:
            result: Tensor = _TabledMish.apply(plane)
            return result
        if not plane.requires_grad:
            exponential = (plane / math.log(2)).exp2_()
            return plane.addcdiv_(plane, exponential.add_(1).square_().add_(1), value=-2)
    return F.mish(plane, inplace=not plane.requires_grad)


class QuickMishBlock(Block):
    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        return mish(group_norm(self.norm, self.conv(masked(plane, mask)), mask))


class PooledAttention(LinearAttention):
    """Applies the value and output layers to the pooled cells, not to each cell."""

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        cells, bins = rearrange(plane, "b c m t -> b (m t) c"), plane.shape[2]
        query, key, value = self.qkv.weight.chunk(3)
        queries, logits = (F.conv2d(plane, weight[..., None, None]).flatten(2) for weight in (query, key))
        if mask is not None:
            logits = logits + mask[:, 0].repeat(1, 1, bins).to(logits.dtype).log()
        pooled = (logits.mT.softmax(1).mT @ cells).unflatten(1, (HEADS, -1))
        context = pooled @ value.unflatten(0, (HEADS, -1)).mT
        mix = (context @ (self.gate * self.out.weight).T.unflatten(0, (HEADS, -1))).flatten(1, 2)
        attended = torch.baddbmm(self.gate * self.out.bias, queries.mT, mix).add_(cells)
        return rearrange(attended, "b (m t) c -> b c m t", m=bins)


class FoldedResidual(Residual):
    """The first block, whose input channels after the second each hold one value in every cell."""

    def forward(self, plane: Tensor, mask: Tensor | None, time: Tensor) -> Tensor:
        varying, constants = plane[:, :2], plane[:, 2:, 0, 0]
        h = mish(group_norm(self.first.norm, _convolved(self.first.conv, varying, constants, mask), mask))
        skip = (
            _convolved(self.shortcut, varying, constants, None)
            if isinstance(self.shortcut, nn.Conv2d)
            else plane
        )
        result: Tensor = self.second(h + self.time(F.mish(time))[..., None, None], mask) + skip
        return result


def _convolved(conv: nn.Conv2d, plane: Tensor, constants: Tensor, mask: Tensor | None) -> Tensor:
    """(B, K) constant channels act as a single channel of ones would, under a kernel of the item's own."""
    items, channels, bins, _ = plane.shape
    varying, constant = conv.weight.split([channels, constants.shape[1]], 1)
    own = torch.einsum("okij,bk->boij", constant, constants)[:, :, None]
    kernels = torch.cat([varying.expand(items, *varying.shape), own], 2).flatten(2)
    with_ones = masked(F.pad(plane, (0, 0, 0, 0, 0, 1), value=1), mask)
    patches = F.unfold(with_ones, conv.kernel_size, 1, conv.kernel_size[0] // 2)
    assert conv.bias is not None
    return rearrange(torch.baddbmm(conv.bias, patches.mT, kernels.mT), "b (m t) c -> b c m t", m=bins)


_FASTER: dict[type[nn.Module], type[nn.Module]] = {Block: QuickMishBlock, LinearAttention: PooledAttention}
