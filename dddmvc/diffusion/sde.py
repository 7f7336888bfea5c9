"""The mean-reverting SDE, in one branch or several.

Each branch b drifts from the mel X₀ towards its own prior, under one shared Brownian motion:

    dX_b = ½ β(t) (Z_b − X_b) dt + √β(t) dW

States and priors are (branches, B, T, M). One score, (B, T, M), serves every branch.
"""

from collections.abc import Callable

import torch
from torch import Tensor

BETA_START, BETA_END = 0.05, 20.0

Score = Callable[[Tensor, Tensor], Tensor]
"""(branches, B, T, M) states and (B,) times -> the (B, T, M) score."""


def beta(t: Tensor) -> Tensor:
    return BETA_START + (BETA_END - BETA_START) * t


def gamma(t: Tensor) -> Tensor:
    """How much of X₀ is left at time t."""
    return torch.exp(-0.5 * t * beta(t / 2))


def sigma(t: Tensor) -> Tensor:
    """The noise's standard deviation, √(1 − γ²)."""
    return torch.sqrt(-torch.expm1(-t * beta(t / 2)))


def diffuse(mel: Tensor, priors: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """The states at (B,) times, shaped as the priors, from a (B, T, M) mel and the same noise in each."""
    t = t[:, None, None]
    return gamma(t) * mel + (1 - gamma(t)) * priors + sigma(t) * noise


def score_matching_loss(
    score: Score, mel: Tensor, priors: Tensor, t: Tensor, noise: Tensor, velocity: bool = False
) -> Tensor:
    """(B, T): the mean square of σ·S + ε in each frame, or that of a `preconditioned` score's `velocity`.

    The mel and the noise are (B, T, M), the priors (branches, B, T, M) and the times (B,).
    """
    error = sigma(t)[:, None, None] * score(diffuse(mel, priors, t, noise), t) + noise
    return (error / gamma(t)[:, None, None] if velocity else error).square().mean(-1)


def preconditioned(velocity: Score, priors: Tensor) -> Score:
    """Turn a network that predicts v = γε − σ(X₀ − Z), with Z the priors' sum, into a score.

    Every branch carries the same residual r = γ(X₀ − Z) + σε, and that is what the network is
    given. Predicting zero then returns the priors, so a small network only has to add detail.
    """

    def score(states: Tensor, t: Tensor) -> Tensor:
        g, s = gamma(t)[:, None, None], sigma(t)[:, None, None]
        residual = (states - (1 - g) * priors).mean(0) - g * priors.sum(0)
        return -residual - g / s * velocity(residual.expand_as(states), t)

    return score
