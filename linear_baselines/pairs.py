"""Matched frames z = [x; y], held as indices, and their weighted moments.

A frame takes part in several pairs, so products are taken once per frame and not once per pair,
and the (N, 2D) array of pairs is never built.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from linear_baselines.matching import working_dtype

_BLOCK, _ROWS = 1 << 16, 1 << 10
"""Up to `_BLOCK` pairs are kept as one block. More are summed over blocks an eighth of that size."""
_KEEP_PRODUCTS_BYTES = 1 << 28


class Block(NamedTuple):
    """Pairs `span` are (x[i], y[j]), where x and y hold each frame once."""

    span: slice
    x: Tensor
    y: Tensor
    i: Tensor
    j: Tensor

    def gathered(self, of_x: Tensor, of_y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Per-frame values laid out per pair, a few rows at a time."""
        for i, j in zip(self.i.split(_ROWS), self.j.split(_ROWS), strict=True):
            yield of_x.index_select(0, i), of_y.index_select(0, j)

    def frame_weights(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Per-pair weights, (n, ...), summed for each frame of x and of y."""
        shape = weights.shape[1:]
        return (
            weights.new_zeros(len(self.x), *shape).index_add_(0, self.i, weights),
            weights.new_zeros(len(self.y), *shape).index_add_(0, self.j, weights),
        )


class Moments(NamedTuple):
    """In float64: the total weight, the mean (2D,), and the blocks of the scatter about it."""

    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor | None


class Pairs:
    """Blocks and moments are relative to `centre`, so that float32 products lose nothing.

    The frames stay as they are stored, and only a block at a time is widened to `dtype`.
    """

    def __init__(
        self, source: Tensor, target: Tensor, index: Tensor, dtype: torch.dtype | None = None
    ) -> None:
        self.source, self.target, self.index = source, target, index[index[:, 0].argsort(stable=True)]
        self.width, self.dtype = source.shape[1], dtype or working_dtype(source)
        self.centre = torch.cat([mean_of(source), mean_of(target)]).to(self.dtype)

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def variance(self) -> float:
        """Of a source feature, on average."""
        squares = sum(
            float((rows - self.centre[: self.width]).square().sum()) for rows in self.source.split(_ROWS)
        )
        return max(squares / self.source.numel(), 1e-12)

    def row(self, number: int) -> Tensor:
        i, j = self.index[number]
        return torch.cat([self.source[i], self.target[j]]) - self.centre

    def blocks(self) -> Iterator[Block]:
        if len(self) <= _BLOCK:
            yield self._whole
        else:
            size = _BLOCK // 8
            yield from (self._block(slice(start, start + size)) for start in range(0, len(self), size))

    def products(self) -> Iterator[tuple[Block, Tensor]]:
        """Each block with x ⊙ y for its pairs, kept between calls if that is small."""
        if len(self) * self.width * self.dtype.itemsize <= _KEEP_PRODUCTS_BYTES:
            return iter(self._products)
        return map(_with_products, self.blocks())

    def moments(self, weights: Tensor | None = None, need_yy: bool = True) -> Moments:
        """Pairs of negligible weight are left out, which in many dimensions is most of them."""
        weights = self.centre.new_ones(len(self)) if weights is None else weights.to(self.dtype)
        sums = self.source.new_zeros(2, self.width, dtype=torch.float64)
        xx, xy, yy = self.source.new_zeros(3, self.width, self.width, dtype=torch.float64)
        for block in self.blocks():
            used = weights[block.span] > 1e-15
            w, block = weights[block.span][used], block._replace(i=block.i[used], j=block.j[used])
            of_x, of_y = block.frame_weights(w)
            x, y = block.x[of_x > 0], block.y[of_y > 0]
            starts = torch.searchsorted(block.i, (of_x > 0).nonzero()[:, 0])
            sums += torch.stack([of_x @ block.x, of_y @ block.y])
            xx += _gram(x * of_x[of_x > 0, None].sqrt())
            xy += x.T @ F.embedding_bag(block.j, block.y, starts, mode="sum", per_sample_weights=w)
            if need_yy:
                yy += _gram(y * of_y[of_y > 0, None].sqrt())
        count = weights.sum(dtype=torch.float64)
        mx, my = mean = sums / count.clamp(min=1e-12)
        xx, xy, yy = (m - count * a.outer(b) for m, a, b in ((xx, mx, mx), (xy, mx, my), (yy, my, my)))
        return Moments(count, mean.flatten(), xx, xy, yy if need_yy else None)

    @cached_property
    def _whole(self) -> Block:
        return self._block(slice(0, len(self)))

    @cached_property
    def _products(self) -> list[tuple[Block, Tensor]]:
        return [_with_products(block) for block in self.blocks()]

    def _block(self, span: slice) -> Block:
        (xs, i), (ys, j) = (column.unique(return_inverse=True) for column in self.index[span].T)
        x_centre, y_centre = self.centre.chunk(2)
        return Block(
            span,
            self.source[xs].to(self.dtype).sub_(x_centre),
            self.target[ys].to(self.dtype).sub_(y_centre),
            i,
            j,
        )


def mean_of(frames: Tensor) -> Tensor:
    """(N, D) -> (D,) in float64, without widening all the frames at once."""
    total = frames.new_zeros(frames.shape[1], dtype=torch.float64)
    for rows in frames.split(_ROWS):
        total += rows.double().sum(0)
    return total / len(frames)


def _with_products(block: Block) -> tuple[Block, Tensor]:
    return block, torch.cat([x.mul_(y) for x, y in block.gathered(block.x, block.y)])


def _gram(rows: Tensor) -> Tensor:
    """rowsᵀ·rows, without computing its lower left quarter."""
    half = rows.shape[1] // 2
    top, corner = rows[:, :half].T @ rows, rows[:, half:].T @ rows[:, half:]
    return torch.cat([top, torch.cat([top[:, half:].T, corner], 1)])


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor. If rounding has left the matrix indefinite, its diagonal is raised to fit."""
    scale = float(matrix.diagonal().abs().mean().clamp(min=1e-12))
    for jitter in (0, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2):
        raised = matrix.clone()
        raised.diagonal().add_(jitter * scale)
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(raised)
        if not failed:
            return factor
    raise FloatingPointError("a covariance is not positive definite, so the features cannot be finite")
