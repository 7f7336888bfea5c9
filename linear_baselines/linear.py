"""LinearVC (Kamper et al., 2025): one matrix for all frames, ŷ = xW + b."""

from dataclasses import dataclass

import torch
from torch import Tensor

from linear_baselines.pairs import Pairs, cholesky, mean_of


@dataclass
class Affine:
    weight: Tensor
    bias: Tensor

    def __call__(self, frames: Tensor) -> Tensor:
        return frames @ self.weight.to(frames.dtype) + self.bias.to(frames.dtype)

    def then(self, after: Affine) -> Affine:
        return Affine(self.weight @ after.weight, after(self.bias))


@dataclass
class _Regression:
    """XᵀX and XᵀY, about the means if there is a bias and about zero if not."""

    xx: Tensor
    xy: Tensor
    x_mean: Tensor
    y_mean: Tensor

    @classmethod
    def of(cls, pairs: Pairs, bias: bool) -> _Regression:
        count, mean, xx, xy, _ = pairs.moments(need_yy=False)
        x, y = (mean + pairs.centre).chunk(2)
        return (
            cls(xx, xy, x, y) if bias else cls(xx + count * x.outer(x), xy + count * x.outer(y), 0 * x, 0 * y)
        )

    def affine(self, weight: Tensor) -> Affine:
        return Affine(weight, self.y_mean - self.x_mean @ weight)


def least_squares(pairs: Pairs, bias: bool = True, ridge: float = 0.0, towards: float = 0.0) -> Affine:
    """Minimise ‖XW + b − Y‖² + ridge·‖W − towards·I‖². Without a ridge, W has the least norm."""
    problem = _Regression.of(pairs, bias)
    identity = torch.eye(pairs.width, dtype=torch.float64, device=problem.xx.device)
    if ridge:
        factor = cholesky(problem.xx + ridge * identity)
        return problem.affine(torch.cholesky_solve(problem.xy + ridge * towards * identity, factor))
    tolerance = 10 * torch.finfo(pairs.dtype).eps
    factor, failed = torch.linalg.cholesky_ex(problem.xx)
    if not failed and factor.diagonal().min() ** 2 > pairs.width * tolerance * problem.xx.diagonal().mean():
        return problem.affine(torch.cholesky_solve(problem.xy, factor))
    return problem.affine(torch.linalg.pinv(problem.xx, rtol=tolerance, hermitian=True) @ problem.xy)


def orthogonal(pairs: Pairs, bias: bool = True, ridge: float = 0.0) -> Affine:
    """The best rotation or reflection. A ridge keeps it near I in directions without data."""
    problem = _Regression.of(pairs, bias)
    problem.xy.diagonal().add_(ridge)
    u, _, vt = torch.linalg.svd(problem.xy)
    return problem.affine(u @ vt)


def bias_only(source: Tensor, target: Tensor) -> Affine:
    """Add the difference of the means."""
    shift = mean_of(target) - mean_of(source)
    return Affine(torch.eye(len(shift)).to(shift), shift)


def lasso(pairs: Pairs, alpha: float, bias: bool = False, iterations: int = 2000) -> Affine:
    """Minimise ‖XW + b − Y‖² / 2N + alpha·‖W‖₁, by FISTA with restarts."""
    problem = _Regression.of(pairs, bias)
    gram, cross = problem.xx / len(pairs), problem.xy / len(pairs)
    step = 1 / float(torch.linalg.eigvalsh(gram)[-1].clamp(min=1e-12))
    weight = ahead = torch.zeros_like(cross)
    run = 0
    for _ in range(iterations):
        updated = torch.nn.functional.softshrink(ahead - step * (gram @ ahead - cross), step * alpha)
        change = updated - weight
        if change.abs().max() <= 1e-9 * updated.abs().max():
            break
        run = 0 if ((ahead - updated) * change).sum() > 0 else run + 1
        weight, ahead = updated, updated + run / (run + 3) * change
    return problem.affine(weight)
