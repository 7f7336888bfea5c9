"""Solvers of the reverse SDE. Each step is X_b ← Z_b + a·(X_b − Z_b) + k·S − s·ξ."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from dddmvc.common.errors import SettingError
from dddmvc.diffusion.sampling import SamplerName
from dddmvc.diffusion.sde import Score, beta, gamma, sigma

Step = tuple[Tensor, Tensor, Tensor]
"""a, k and s, for a step from time t to an earlier one. All are scalars."""


def maximum_likelihood(t: Tensor, to: Tensor) -> Step:
    """Popov et al. (2022). Its last step adds no noise."""
    ratio = gamma(t) / gamma(to)
    return 1 / ratio, (1 - ratio**2) / ratio, sigma(to) / sigma(t) * (1 - ratio**2).sqrt()


def euler_maruyama(t: Tensor, to: Tensor) -> Step:
    variance = beta(t) * (t - to)
    return 1 + variance / 2, variance, variance.sqrt()


def probability_flow(t: Tensor, to: Tensor) -> Step:
    """Euler's method on the ODE that has the SDE's marginals."""
    variance = beta(t) * (t - to)
    return 1 + variance / 2, variance / 2, torch.zeros_like(t)


SAMPLERS = {"ml": maximum_likelihood, "em": euler_maruyama, "pf": probability_flow}


def sample(
    score: Score, priors: Tensor, mel: Tensor, noise: Callable[[], Tensor], steps: int, sampler: SamplerName
) -> Tensor:
    """Go from t = 1 to 0 and return the mean of the branches.

    Args:
        score: The score that the branches share.
        priors: (branches, B, T, M).
        mel: (B, T, M), the source's, which makes up 0.7 % of the first state.
        noise: Gives (B, T, M) noise: once to start with, then once a step.
        steps: How many.
        sampler: A key of `SAMPLERS`.
    """
    if sampler not in SAMPLERS:
        raise SettingError(f"sampler {sampler!r} is not one of {', '.join(SAMPLERS)}")
    times = torch.linspace(1, 0, steps + 1, dtype=torch.float64)
    states = priors + float(gamma(times[0])) * (mel - priors) + noise()
    for t, to in pairwise(times):
        a, k, s = map(float, SAMPLERS[sampler](t, to))
        direction = score(states, mel.new_full(mel.shape[:1], float(t)))
        states = priors + a * (states - priors) + k * direction - s * noise()
    return states.mean(0)
