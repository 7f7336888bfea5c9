"""Nearest frames by cosine, in blocks, and kNN-VC itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 2048


def working_dtype(frames: Tensor) -> torch.dtype:
    """Frames are stored in float16, and computed with in at least float32."""
    return torch.promote_types(frames.dtype, torch.float32)


def nearest(query: Tensor, pool: Tensor, k: int = 1) -> Tensor:
    """(N, D), (M, D) -> (N, k) indices of the pool, nearest first. k is at most M."""
    best = _Best(query, min(k, len(pool)))
    for rows, columns, cosines in _cosines(query, pool):
        best.offer(rows, columns, cosines)
    return best.index


def forward_pairs(source: Tensor, target: Tensor, k: int = 1) -> Tensor:
    """(N·k, 2): each source frame with each of its nearest targets."""
    return _as_pairs(nearest(source, target, k))


def bidirectional_pairs(source: Tensor, target: Tensor, k: int) -> Tensor:
    """The sorted union of both directions' pairs, from one pass over the cosines."""
    forward, backward = _Best(source, min(k, len(target))), _Best(target, min(k, len(source)))
    for rows, columns, cosines in _cosines(source, target):
        forward.offer(rows, columns, cosines)
        backward.offer(columns, rows, cosines.T)
    pairs = torch.cat([_as_pairs(forward.index), _as_pairs(backward.index).flip(1)])
    flat = (pairs[:, 0] * len(target) + pairs[:, 1]).unique()
    return torch.stack([flat // len(target), flat % len(target)], 1)


@dataclass
class Neighbours:
    """kNN-VC: each frame becomes the mean of its k nearest in the target's pool."""

    pool: Tensor
    k: Tensor

    def __call__(self, frames: Tensor) -> Tensor:
        return self.pool[nearest(frames, self.pool, int(self.k))].to(frames.dtype).mean(1)


def _as_pairs(index: Tensor) -> Tensor:
    own = torch.arange(len(index), device=index.device).repeat_interleave(index.shape[1])
    return torch.stack([own, index.flatten()], 1)


def _cosines(query: Tensor, pool: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    dtype = working_dtype(query)
    for start in range(0, len(pool), _BLOCK):
        columns = slice(start, start + _BLOCK)
        unit = F.normalize(pool[columns].to(dtype))
        for first in range(0, len(query), _BLOCK):
            rows = slice(first, first + _BLOCK)
            yield rows, columns, _products(F.normalize(query[rows].to(dtype)), unit)


def _products(rows: Tensor, columns: Tensor) -> Tensor:
    """rows·columnsᵀ. On a CPU, oneDNN's float32 product is up to twice as fast as the default."""
    if rows.is_cpu and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return F.linear(rows.to_mkldnn(), columns.to_mkldnn()).to_dense()
    return rows @ columns.T


class _Best:
    """The k highest cosines so far for each frame."""

    def __init__(self, frames: Tensor, k: int) -> None:
        self.value = frames.new_full((len(frames), k), -torch.inf, dtype=working_dtype(frames))
        self.index = frames.new_zeros((len(frames), k), dtype=torch.long)

    def offer(self, rows: slice, columns: slice, cosines: Tensor) -> None:
        k = self.value.shape[1]
        value, index = cosines.max(1, keepdim=True) if k == 1 else cosines.topk(min(k, cosines.shape[1]))
        self.value[rows], kept = torch.cat([self.value[rows], value], 1).topk(k)
        self.index[rows] = torch.cat([self.index[rows], index + columns.start], 1).gather(1, kept)
