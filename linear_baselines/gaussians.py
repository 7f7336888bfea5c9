"""The two covariance models of SSL-GMMVC, as M-steps that can score pairs and convert frames.

Both write a joint Gaussian as p(x)·p(y | x), since the second factor is the conversion.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from linear_baselines.linear import Affine
from linear_baselines.pairs import Pairs, cholesky


@dataclass(frozen=True)
class Regulariser:
    """Attributes:
    epsilon: The paper's floor on variances.
    ridge: Adds ridge·[[I, towards·I], [towards·I, I]] to each component's scatter, which is the
        ridge of `linear.least_squares`. EM then climbs the likelihood plus this prior's term.
    towards: Where a direction without data is mapped: 1 keeps it, 0 sends it to the mean.
    """

    epsilon: float = 1e-6
    ridge: float = 0.0
    towards: float = 0.0


@dataclass
class Mixture:
    """ŷ = Σ_k p(k | x)·(μ_k^y + (x − μ_k^x)·W_k). A diagonal model holds only the diagonals.

    Attributes:
        log_weights: (K,), with each Gaussian's normaliser.
        source_means: (K, D).
        target_means: (K, D).
        whitening: (K, D, D) or (K, D), such that (x − μ_k^x)·whitening_k is standard normal.
        maps: (K, D, D) or (K, D).
    """

    log_weights: Tensor
    source_means: Tensor
    target_means: Tensor
    whitening: Tensor
    maps: Tensor

    def posterior(self, frames: Tensor) -> Tensor:
        """(T, D) -> (T, K)."""
        distances = [
            self._applied(frames, k, self.whitening).double().square().sum(1) for k in range(len(self.maps))
        ]
        return (self.log_weights - 0.5 * torch.stack(distances, 1)).softmax(1).to(frames.dtype)

    def __call__(self, frames: Tensor) -> Tensor:
        result = torch.zeros_like(frames)
        for k, share in enumerate(self.posterior(frames).T):
            result += share[:, None] * (
                self.target_means[k].to(frames.dtype) + self._applied(frames, k, self.maps)
            )
        return result

    def then(self, after: Affine) -> Mixture:
        """Follow every component by one map. A diagonal model takes only its diagonal."""
        maps = self.maps @ after.weight if self.maps.ndim == 3 else self.maps * after.weight.diagonal()
        return replace(self, target_means=after(self.target_means), maps=maps)

    def _applied(self, frames: Tensor, k: int, matrices: Tensor) -> Tensor:
        centred, matrix = frames - self.source_means[k].to(frames.dtype), matrices[k].to(frames.dtype)
        return centred @ matrix if matrix.ndim == 2 else centred * matrix


class Gaussians:
    """K joint Gaussians fitted to pairs under (N, K) responsibilities. Means are about `centre`."""

    means: Tensor
    source_whitening: Tensor
    residual_whitening: Tensor
    maps: Tensor

    def __init__(self, pairs: Pairs, responsibilities: Tensor, regulariser: Regulariser) -> None:
        self.pairs, self.regulariser = pairs, regulariser
        self.counts = responsibilities.sum(0)
        self.weights = self.counts / self.counts.sum()
        self._estimate(responsibilities)

    def _estimate(self, responsibilities: Tensor) -> None:
        raise NotImplementedError

    def _distances(self) -> Tensor:
        """(N, K) squared Mahalanobis distances."""
        raise NotImplementedError

    def log_joint(self) -> Tensor:
        """(N, K): log of (π_k + ε)·N(z; μ_k, Σ_k)."""
        constant = _log_det(self.residual_whitening) - self.pairs.width * math.log(2 * math.pi)
        return self._source_log_weights() + constant - 0.5 * self._distances()

    def log_prior(self) -> float:
        """The regulariser's term of the objective, −½ Σ_k tr(Ψ Σ_k⁻¹)."""
        ridge, towards = self.regulariser.ridge, self.regulariser.towards
        if not ridge:
            return 0.0
        whiten, maps = self.residual_whitening, self.maps
        mapped = maps @ whiten if maps.ndim == 3 else maps * whiten
        parts = (
            self.source_whitening.square() + mapped.square() + whiten.square() - 2 * towards * mapped * whiten
        )
        return -0.5 * ridge * float(parts.sum())

    def converter(self) -> Mixture:
        source_means, target_means = (self.means + self.pairs.centre).chunk(2, 1)
        return Mixture(
            self._source_log_weights(), source_means, target_means, self.source_whitening, self.maps
        )

    def _source_log_weights(self) -> Tensor:
        return (self.weights + self.regulariser.epsilon).log() + _log_det(self.source_whitening)


class Full(Gaussians):
    """Dense 2D × 2D covariances."""

    def _estimate(self, responsibilities: Tensor) -> None:
        width, how = self.pairs.width, self.regulariser
        means, covariances, sources, residuals, maps = [], [], [], [], []
        for weights in responsibilities.T:
            count, mean, xx, xy, yy = self.pairs.moments(weights)
            assert yy is not None
            for block, share in ((xx, 1), (xy, how.towards), (yy, 1)):
                block.diagonal().add_(share * how.ridge)
            covariance = torch.cat([torch.cat([xx, xy], 1), torch.cat([xy.T, yy], 1)]) / (count + how.epsilon)
            covariance.diagonal().add_(2 * how.epsilon)  # The paper adds it when storing and when using.
            factor = cholesky(covariance)
            sources.append(_inverse_transposed(factor[:width, :width]))
            residuals.append(_inverse_transposed(factor[width:, width:]))
            maps.append(sources[-1] @ factor[width:, :width].T)
            means.append(mean)
            covariances.append(covariance)
        self.means, self.covariances, self.maps = torch.stack(means), covariances, torch.stack(maps)
        self.source_whitening, self.residual_whitening = torch.stack(sources), torch.stack(residuals)

    def _distances(self) -> Tensor:
        distances = self.means.new_empty(len(self.pairs), len(self.means))
        for block in self.pairs.blocks():
            parts = zip(self.means, self.source_whitening, self.residual_whitening, self.maps, strict=True)
            for k, component in enumerate(parts):
                mean, source, residual, maps = (part.to(block.x.dtype) for part in component)
                x, y = block.x - mean[: self.pairs.width], block.y - mean[self.pairs.width :]
                own = _times_triangle(x, source).square().sum(1)[block.i]
                sides = block.gathered(x @ _times_triangle(maps, residual), _times_triangle(y, residual))
                distances[block.span, k] = own + torch.cat([a.sub_(b).square_().sum(1) for a, b in sides])
        return distances


class CrossDiagonal(Gaussians):
    """Each dimension of x is correlated with the same dimension of y, and with nothing else."""

    def _estimate(self, responsibilities: Tensor) -> None:
        how = self.regulariser
        sums = self.counts.new_zeros(5, len(self.counts), self.pairs.width)
        for block, products in self.pairs.products():
            weights = responsibilities[block.span].to(products.dtype)
            weights = torch.where(weights > 1e-15, weights, 0)  # Denormal numbers are slow.
            of_x, of_y = (w.T for w in block.frame_weights(weights))
            sums += torch.stack(
                [of_x @ block.x, of_y @ block.y, of_x @ block.x**2, of_y @ block.y**2, weights.T @ products]
            )
        counts = self.counts.clamp(min=how.epsilon)[:, None]
        mx, my, xx, yy, xy = sums / counts
        vx, vy = (
            (square - mean**2 + how.ridge / counts).clamp(min=how.epsilon)
            for square, mean in ((xx, mx), (yy, my))
        )
        self.cross = xy - mx * my + how.towards * how.ridge / counts
        self.means, self.variances, self.maps = (
            torch.cat([mx, my], 1),
            torch.cat([vx, vy], 1),
            self.cross / vx,
        )
        self.source_whitening = vx.rsqrt()
        self.residual_whitening = (vy - self.cross * self.maps).clamp(min=how.epsilon).rsqrt()

    def _distances(self) -> Tensor:
        """The quadratic form multiplied out, so that each term is one matrix product."""
        mx, my = self.means.chunk(2, 1)
        yy = self.residual_whitening**2
        xx, xy = self.source_whitening**2 + self.maps**2 * yy, -self.maps * yy
        x1, y1 = -2 * (xx * mx + xy * my), -2 * (yy * my + xy * mx)
        constant = -0.5 * (x1 * mx + y1 * my).sum(1)
        xx, xy, yy, x1, y1 = (term.T.to(self.pairs.dtype) for term in (xx, xy, yy, x1, y1))
        distances = [
            (b.x**2 @ xx + b.x @ x1)[b.i] + (b.y**2 @ yy + b.y @ y1)[b.j] + products @ (2 * xy)
            for b, products in self.pairs.products()
        ]
        return torch.cat(distances) + constant


def _log_det(whitening: Tensor) -> Tensor:
    return (whitening.diagonal(dim1=1, dim2=2) if whitening.ndim == 3 else whitening).log().sum(1)


def _inverse_transposed(lower: Tensor) -> Tensor:
    identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
    upper: Tensor = torch.linalg.solve_triangular(lower.T, identity, upper=True)
    return upper


def _times_triangle(rows: Tensor, upper: Tensor) -> Tensor:
    """rows·upper, without multiplying by its empty lower left quarter."""
    half = len(upper) // 2
    return torch.cat([rows[:, :half] @ upper[:half, :half], rows @ upper[:, half:]], 1)
