"""The papers' score network: a 2-D U-Net over mel bins and frames.

Inside it, a plane is (B, C, M, T). Its mask is (B, 1, 1, T), or None if nothing can be padded.
"""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.layers import time_embedding
from dddmvc.networks.registry import storable

GROUPS, HEADS, HEAD_WIDTH = 8, 4, 32


def masked(plane: Tensor, mask: Tensor | None) -> Tensor:
    return plane if mask is None else plane * mask.to(plane.dtype)


def group_norm(norm: nn.GroupNorm, plane: Tensor, mask: Tensor | None) -> Tensor:
    """(B, C, M, T) -> the same, normalised by the statistics of its real frames."""
    if mask is None:
        return F.group_norm(plane, norm.num_groups, norm.weight, norm.bias, norm.eps)
    cells = plane.permute(0, 2, 3, 1)  # Channels last, so that no gradient has to change its layout.
    share = mask[:, 0].mT / (mask[:, 0].sum(2, keepdim=True) * plane.shape[2])

    def group_mean(values: Tensor) -> Tensor:
        by_group = (values.sum(1) * share).sum(1).view(len(plane), norm.num_groups, -1).mean(2)
        return by_group.repeat_interleave(norm.num_channels // norm.num_groups, 1)[:, None, None]

    centred = cells - group_mean(cells).to(plane.dtype)
    scale = norm.weight * (group_mean(centred * centred) + norm.eps).rsqrt()
    return (centred * scale.to(plane.dtype) + norm.bias.to(plane.dtype)).permute(0, 3, 1, 2)


class Block(nn.Module):
    """Convolution, group norm, mish: (B, inputs, M, T) -> (B, outputs, M, T)."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        self.norm = nn.GroupNorm(GROUPS, outputs)

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        return F.mish(group_norm(self.norm, self.conv(masked(plane, mask)), mask))


class Residual(nn.Module):
    """Two blocks, with the (B, time_width) time vector added between them."""

    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.time = nn.Linear(time_width, outputs)
        self.first, self.second = Block(inputs, outputs), Block(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, plane: Tensor, mask: Tensor | None, time: Tensor) -> Tensor:
        h = self.first(plane, mask) + self.time(F.mish(time))[..., None, None]
        result: Tensor = self.second(h, mask) + self.shortcut(plane)
        return result


class LinearAttention(nn.Module):
    """Attention over the whole (B, C, M, T) plane at linear cost, behind a gate that starts at zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * HEADS * HEAD_WIDTH, bias=False)
        self.out = nn.Linear(HEADS * HEAD_WIDTH, width)
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, plane: Tensor, mask: Tensor | None) -> Tensor:
        bins, projected = plane.shape[2], F.conv2d(plane, self.qkv.weight[..., None, None])
        q, k, v = rearrange(projected, "b (n h c) m t -> n b h c (m t)", n=3, h=HEADS)
        if mask is not None:
            k = k.masked_fill(~mask.repeat(1, 1, 1, bins), -torch.inf)
        attended = rearrange(v @ k.softmax(-1).mT @ q, "b h c (m t) -> b (h c) m t", m=bins)
        return plane + self.gate * F.conv2d(attended, self.out.weight[..., None, None], self.out.bias)


class Level(nn.Module):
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
        return self.resample(masked(plane, mask)), plane


@storable
class UNet(Denoiser):
    """Three resolutions of `width`, twice and four times as many channels. T is a multiple of 4.

    Args:
        width: Channels at the full resolution.
        style_width: The size of S.
        condition_width: Channels that carry the time and S, the same in every cell. By default `width`.
    """

    padded = True
    """Whether to heed the mask."""

    def __init__(self, width: int = 128, style_width: int = 256, condition_width: int | None = None) -> None:
        super().__init__()
        self.width, condition_width, deepest = width, condition_width or width, 4 * width
        self.time, self.condition = (
            nn.Sequential(nn.Linear(inputs, 4 * outputs), nn.Mish(), nn.Linear(4 * outputs, outputs))
            for inputs, outputs in ((width, width), (width + style_width, condition_width))
        )
        self.down = nn.ModuleList(
            Level(a, b, width, nn.Conv2d(b, b, 3, 2, 1) if b < deepest else nn.Identity())
            for a, b in pairwise([2 + condition_width, width, 2 * width, deepest])
        )
        self.middle_first, self.middle_second = (Residual(deepest, deepest, width) for _ in range(2))
        self.middle_attention = LinearAttention(deepest)
        self.up = nn.ModuleList(
            Level(4 * b, b, width, nn.ConvTranspose2d(b, b, 4, 2, 1)) for b in (2 * width, width)
        )
        self.last = Block(width, width)
        self.out = nn.Conv2d(width, 1, 1)

    def forward(self, noisy: Tensor, given: Conditions) -> Tensor:
        """(B, T, M) state -> (B, T, M) score."""
        score: Tensor = self.out(self.last(*self.hidden(noisy, given)))[:, 0].mT
        return score

    def time_vector(self, t: Tensor) -> Tensor:
        """(B,) -> (B, width)."""
        vector: Tensor = self.time(time_embedding(t, self.width))
        return vector

    def hidden(self, noisy: Tensor, given: Conditions) -> tuple[Tensor, Tensor | None]:
        """The (B, width, M, T) plane that the last block reads, and its mask."""
        time = self.time_vector(given.t)
        condition = self.condition(torch.cat([time_embedding(given.t, self.width), given.style.vector], 1))
        inputs = torch.stack([given.prior.mT, noisy.mT], 1).to(condition.dtype)
        plane = torch.cat([inputs, condition[..., None, None].expand(-1, -1, *inputs.shape[2:])], 1)
        masks = [given.mask[:, None, None, ::step] if self.padded else None for step in (1, 2, 4)]

        skips = []
        for level, mask in zip(self.down, masks, strict=True):
            plane, skip = level(plane, mask, time)
            skips.append(skip)
        plane = self.middle_attention(self.middle_first(plane, masks[2], time), masks[2])
        plane = self.middle_second(plane, masks[2], time)
        for level, mask in zip(self.up, masks[:0:-1], strict=True):
            plane, _ = level(torch.cat([plane, skips.pop()], 1), mask, time)
        return plane, masks[0]
