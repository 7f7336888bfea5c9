"""Fitting SSL-GMMVC's joint mixture by EM."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.common.errors import InputError
from linear_baselines.gaussians import CrossDiagonal, Full, Gaussians, Regulariser
from linear_baselines.pairs import Pairs

Covariance = Literal["full", "diagonal"]


def fit_gmm(
    pairs: Pairs,
    seeds: Sequence[int],
    covariance: Covariance = "full",
    regulariser: Regulariser = Regulariser(),
    iterations: int = 100,
    tolerance: float = 1e-6,
) -> tuple[Gaussians, list[float]]:
    """The mixture, and the objective per pair before each iteration.

    It starts from one hard assignment to the pairs numbered in `seeds`, and stops when the
    objective gains less than `tolerance` of itself.
    """
    model = {"full": Full, "diagonal": CrossDiagonal}[covariance]
    closest = torch.stack([_squared_distances(pairs, seed) for seed in seeds], 1).argmin(1)
    gaussians = model(pairs, F.one_hot(closest, len(seeds)).double(), regulariser)
    history: list[float] = []
    for _ in range(iterations if len(seeds) > 1 else 0):
        joint = gaussians.log_joint()
        history.append((float(joint.logsumexp(1).sum()) + gaussians.log_prior()) / len(pairs))
        gaussians = model(pairs, joint.softmax(1), regulariser)
        if len(history) > 1 and abs(history[-1] - history[-2]) < tolerance * abs(history[-2]):
            break
    return gaussians, history


def kmeans_plus_plus(pairs: Pairs, components: int, seed: int = 0) -> list[int]:
    """The numbers of `components` distinct pairs, so that no cluster starts empty."""
    generator = torch.Generator().manual_seed(seed)
    seeds = [int(torch.randint(len(pairs), (), generator=generator))]
    distances = pairs.centre.new_full((len(pairs),), torch.inf)
    while len(seeds) < components:
        distances = distances.minimum(_squared_distances(pairs, seeds[-1]))
        if not distances.any():
            raise InputError(
                f"the speech has only {len(seeds)} distinct frame pairs for {components} components"
            )
        seeds.append(int(torch.multinomial(distances.cpu(), 1, generator=generator)))
    return seeds


def _squared_distances(pairs: Pairs, number: int) -> Tensor:
    x, y = pairs.row(number).chunk(2)
    return torch.cat(
        [(b.x - x).square_().sum(1)[b.i] + (b.y - y).square_().sum(1)[b.j] for b in pairs.blocks()]
    )
