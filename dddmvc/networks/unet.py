"""The paper's score network: a 2-D U-Net over mel bins and frames.

Inside it, planes are (B, C, M, T) in channels-last memory, and a mask is (B, 1, 1, T), or None
when nothing is padded.
"""

from functools import cache
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.layers import time_embedding
from dddmvc.networks.registry import storable
from dddmvc.networks.winograd import WinogradConv

_GROUPS, _HEADS, _HEAD_WIDTH = 8, 4, 32


def _masked(plane: Tensor, mask: Tensor | None) -> Tensor:
    return plane if mask is None else plane * mask


@cache
def _mish_table() -> Tensor:
    return F.mish(torch.arange(2**16).to(torch.uint16).view(torch.bfloat16))


def _mish(plane: Tensor) -> Tensor:
    """PyTorch's CPU kernel is several times slower than one exponential, or a table of all bfloat16s."""
    if plane.requires_grad or not plane.is_cpu:
        return F.mish(plane, inplace=not plane.requires_grad)
    if plane.dtype != torch.bfloat16:
        return plane.addcdiv_(plane, plane.exp().add_(1).square_().add_(1), value=-2)
    cells = plane.permute(0, 2, 3, 1)
    found = _mish_table().index_select(0, cells.flatten().view(torch.uint16).int())
    return found.view(cells.shape).permute(0, 3, 1, 2)


def _convolve(conv: nn.Conv2d, plane: Tensor, mask: Tensor | None, constants: Tensor | None) -> Tensor:
    """Convolve a plane that is followed by (B, K) `constants`, each a channel of one value.

    Those channels act as a single channel of ones would, under a kernel of the item's own.
    """
    if constants is None:
        result: Tensor = conv(_masked(plane, mask))
        return result
    items, channels, bins, _ = plane.shape
    varying, constant = conv.weight.split([channels, constants.shape[1]], 1)
    own = torch.einsum("okij,bk->boij", constant, constants)[:, :, None]
    kernels = torch.cat([varying.expand(items, *varying.shape), own], 2).flatten(2)
    patches = F.unfold(
        _masked(F.pad(plane, (0, 0, 0, 0, 0, 1), value=1), mask),
        conv.kernel_size,
        1,
        conv.kernel_size[0] // 2,
    )
    assert conv.bias is not None
    return rearrange(torch.baddbmm(conv.bias, patches.mT, kernels.mT), "b (m t) c -> b c m t", m=bins)


class Block(nn.Module):
    """Convolution, group norm over the real frames, mish."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = nn.GroupNorm(_GROUPS, outputs)

    def forward(self, plane: Tensor, mask: Tensor | None, constants: Tensor | None = None) -> Tensor:
        return _mish(self.normalise(_convolve(self.conv, plane, mask, constants), mask))

    def normalise(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return F.group_norm(plane, _GROUPS, self.norm.weight, self.norm.bias, self.norm.eps)

        def group_mean(values: Tensor) -> Tensor:
            per_channel = (values * mask).mean((2, 3), dtype=torch.float32) / mask.float().mean((2, 3))
            per_group: Tensor = per_channel.unflatten(1, (_GROUPS, -1)).mean(2)
            return per_group.repeat_interleave(plane.shape[1] // _GROUPS, 1)[..., None, None]

        centred = plane - group_mean(plane)
        scale = self.norm.weight[:, None, None] * (group_mean(centred.square()) + self.norm.eps).rsqrt()
        return torch.addcmul(self.norm.bias[:, None, None], centred, scale).to(plane.dtype)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.time = nn.Linear(time_width, outputs)
        self.first, self.second = Block(inputs, outputs), Block(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else None

    def forward(
        self, plane: Tensor, mask: Tensor | None, time: Tensor, constants: Tensor | None = None
    ) -> Tensor:
        h = self.first(plane, mask, constants).add_(self.time(time)[..., None, None])
        skip = plane if self.shortcut is None else _convolve(self.shortcut, plane, None, constants)
        result: Tensor = self.second(h, mask).add_(skip)
        return result


class LinearAttention(nn.Module):
    """Attention over the whole plane at linear cost, behind a gate that starts at zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * _HEADS * _HEAD_WIDTH, bias=False)
        self.out = nn.Linear(_HEADS * _HEAD_WIDTH, width)
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        """The value and output layers are applied to the pooled cells, not to each cell."""
        cells, bins = rearrange(plane, "b c m t -> b (m t) c"), plane.shape[2]
        query, key, value = self.qkv.weight.chunk(3)
        logits = key.expand(len(cells), -1, -1) @ cells.mT
        if mask is not None:
            logits = logits.masked_fill(~mask[:, 0].repeat(1, 1, bins), -torch.inf)
        pooled = (logits.softmax(-1) @ cells).unflatten(1, (_HEADS, -1))
        context = pooled @ value.unflatten(0, (_HEADS, -1)).mT
        mix = (context @ (self.gate * self.out.weight).T.unflatten(0, (_HEADS, -1))).flatten(1, 2)
        attended = torch.baddbmm(self.gate * self.out.bias, F.linear(cells, query), mix).add_(cells)
        return rearrange(attended, "b (m t) c -> b c m t", m=bins)


class Stage(nn.Module):
    """Two residual blocks, attention and a change of resolution."""

    def __init__(self, inputs: int, outputs: int, time_width: int, resample: nn.Module) -> None:
        super().__init__()
        self.first = Residual(inputs, outputs, time_width)
        self.second = Residual(outputs, outputs, time_width)
        self.attention = LinearAttention(outputs)
        self.resample = resample

    def forward(
        self, plane: Tensor, mask: Tensor | None, time: Tensor, constants: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The plane after resampling and before it."""
        plane = self.attention(self.second(self.first(plane, mask, time, constants), mask, time), mask)
        return self.resample(_masked(plane, mask)), plane


@storable
class UNet(Denoiser):
    """Three resolutions of `width`, twice and four times as many channels. T is a multiple of 4."""

    def __init__(self, width: int = 128, style_width: int = 256) -> None:
        super().__init__()
        self.width = width
        self.time, self.condition = (
            nn.Sequential(nn.Linear(inputs, 4 * width), nn.Mish(), nn.Linear(4 * width, width))
            for inputs in (width, width + style_width)
        )
        deepest = 4 * width
        self.down = nn.ModuleList(
            Stage(a, b, width, nn.Conv2d(b, b, 3, 2, 1) if b < deepest else nn.Identity())
            for a, b in pairwise([2 + width, width, 2 * width, deepest])
        )
        self.middle_first, self.middle_second = (Residual(deepest, deepest, width) for _ in range(2))
        self.middle_attention = LinearAttention(deepest)
        self.up = nn.ModuleList(
            Stage(4 * b, b, width, nn.ConvTranspose2d(b, b, 4, 2, 1)) for b in (2 * width, width)
        )
        self.last = Block(width, width)
        self.out = nn.Conv2d(width, 1, 1)
        self.to(memory_format=torch.channels_last)

    def specialise(self, bfloat16: bool) -> None:
        super().specialise(bfloat16)
        if self.out.weight.is_cpu and not bfloat16:
            _reads_constants, *blocks = (layer for layer in self.modules() if isinstance(layer, Block))
            for block in blocks:
                if isinstance(block.conv, nn.Conv2d):
                    block.add_module("conv", WinogradConv(block.conv))

    def forward(self, noisy: Tensor, given: Conditions) -> Tensor:
        embedding = time_embedding(given.t, self.width)
        time = F.mish(self.time(embedding))
        condition = self.condition(torch.cat([embedding, given.style.vector], 1))
        plane = torch.stack([given.prior.mT, noisy.mT], 1).to(condition.dtype)
        padded = not given.mask.all()
        masks = [given.mask[:, None, None, ::step] if padded else None for step in (1, 2, 4)]

        skips = []
        for stage, mask, constants in zip(self.down, masks, (condition, None, None), strict=True):
            plane, skip = stage(plane, mask, time, constants)
            skips.append(skip)
        plane = self.middle_attention(self.middle_first(plane, masks[2], time), masks[2])
        plane = self.middle_second(plane, masks[2], time)
        for stage, mask in zip(self.up, masks[:0:-1], strict=True):
            plane, _ = stage(torch.cat([plane, skips.pop()], 1), mask, time)
        score: Tensor = self.out(self.last(plane, masks[0]))[:, 0].mT
        return score
