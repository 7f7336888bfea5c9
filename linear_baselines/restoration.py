"""Giving a regression's output back the spread of the target's own frames.

Least squares shrinks its predictions towards the mean, which sounds like a more average voice.
One more linear map undoes that, so the converter stays linear.
"""

import torch
from torch import Tensor

from linear_baselines.linear import Affine

_MAX_FRAMES = 20_000
_FLOOR = 0.05


def some(frames: Tensor) -> Tensor:
    """Enough frames for a covariance, evenly spread."""
    return frames[:: -(-len(frames) // _MAX_FRAMES)]


def restoration(predicted: Tensor, target: Tensor, ridge: float, diagonal: bool = False) -> Affine:
    """The map that moves `predicted` least while giving it the mean and covariance of `target`.

    Both covariances get a floor, and `ridge` frames' worth more, so little speech changes little.
    """
    have, want = (frames.T.cov(correction=0).double() for frames in (predicted, target))
    if diagonal:
        have, want = have.diagonal().diag(), want.diagonal().diag()
    floor = (_FLOOR + ridge / min(len(predicted), len(target))) * want.diagonal().mean().clamp(min=1e-12)
    have.diagonal().add_(floor)
    want.diagonal().add_(floor)
    root = _root(have)
    weight = torch.linalg.solve(root, torch.linalg.solve(root, _root(root @ want @ root)).T)
    return Affine(weight, target.mean(0) - predicted.mean(0).double() @ weight)


def _root(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    root: Tensor = vectors * values.clamp(min=0).sqrt() @ vectors.T
    return root
