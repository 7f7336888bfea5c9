"""The paper's score network: a 2-D U-Net over mel bins and frames.

Inside it, planes are (B, C, M, T) in channels-last memory, and a mask is (B, 1, 1, T), or None
when nothing is padded.
"""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.layers import time_embedding
from dddmvc.networks.registry import storable

_GROUPS, _HEADS, _HEAD_WIDTH = 8, 4, 32


def _masked(plane: Tensor, mask: Tensor | None) -> Tensor:
    return plane if mask is None else plane * mask


class Block(nn.Module):
    """Convolution, group norm over the real frames, mish."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = nn.GroupNorm(_GROUPS, outputs)

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        return F.mish(self.normalise(self.conv(_masked(plane, mask)), mask))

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
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, plane: Tensor, mask: Tensor | None, time: Tensor) -> Tensor:
        h = self.first(plane, mask) + self.time(time)[..., None, None]
        result: Tensor = self.second(h, mask) + self.shortcut(plane)
        return result


class LinearAttention(nn.Module):
    """Attention over the whole plane at linear cost, behind a gate that starts at zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * _HEADS * _HEAD_WIDTH, bias=False)
        self.out = nn.Linear(_HEADS * _HEAD_WIDTH, width)
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = self.qkv(rearrange(plane, "b c m t -> b m t c")).chunk(3, -1)
        if mask is not None:
            k = k.masked_fill(~mask.mT, -torch.inf)
        k = k.flatten(1, 2).softmax(1)
        q, k, v = (rearrange(x, "b ... (h c) -> b h (...) c", h=_HEADS) for x in (q, k, v))
        attended = self.out(rearrange(q @ (k.mT @ v), "b h (m t) c -> b m t (h c)", m=plane.shape[2]))
        result: Tensor = plane + self.gate[0] * rearrange(attended, "b m t c -> b c m t")
        return result


class Stage(nn.Module):
    """Two residual blocks, attention and a change of resolution."""

    def __init__(self, inputs: int, outputs: int, time_width: int, resample: nn.Module) -> None:
        super().__init__()
        self.first = Residual(inputs, outputs, time_width)
        self.second = Residual(outputs, outputs, time_width)
        self.attention = LinearAttention(outputs)
        self.resample = resample

    def forward(self, plane: Tensor, mask: Tensor | None, time: Tensor) -> tuple[Tensor, Tensor]:
        """The plane after resampling and before it."""
        plane = self.attention(self.second(self.first(plane, mask, time), mask, time), mask)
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

    def forward(self, noisy: Tensor, given: Conditions) -> Tensor:
        embedding = time_embedding(given.t, self.width)
        time = F.mish(self.time(embedding))
        condition = self.condition(torch.cat([embedding, given.style.vector], 1))
        pair = torch.stack([given.prior.mT, noisy.mT], -1).to(condition.dtype)
        plane = torch.cat([pair, condition[:, None, None].expand(*pair.shape[:3], -1)], -1)
        plane = rearrange(plane, "b m t c -> b c m t")
        padded = not given.mask.all()
        masks = [given.mask[:, None, None, ::step] if padded else None for step in (1, 2, 4)]

        skips = []
        for stage, mask in zip(self.down, masks, strict=True):
            plane, skip = stage(plane, mask, time)
            skips.append(skip)
        plane = self.middle_attention(self.middle_first(plane, masks[2], time), masks[2])
        plane = self.middle_second(plane, masks[2], time)
        for stage, mask in zip(self.up, masks[:0:-1], strict=True):
            plane, _ = stage(torch.cat([plane, skips.pop()], 1), mask, time)
        score: Tensor = self.out(self.last(plane, masks[0]))[:, 0].mT
        return score
