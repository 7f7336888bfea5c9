"""Optimiser settings, the learning-rate schedule, and Muon."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Optimisation:
    """The defaults are DDDM-VC's, with weight averaging added.

    Args:
        lr: Peak learning rate.
        betas: AdamW's.
        weight_decay: On every parameter.
        muon: Update the weight matrices with Muon, which needs fewer steps than AdamW.
        warmup_steps: The rate rises linearly over these.
        decay_share: The rate falls linearly over this last share of `max_steps`.
        final_lr_ratio: To this share of `lr`.
        clip_norm: Largest gradient norm. None for no clipping.
        ema_decay: Of the averaged weights, which are the ones validated and exported.
    """

    lr: float = 5e-5
    betas: tuple[float, float] = (0.8, 0.99)
    weight_decay: float = 0.01
    muon: bool = False
    warmup_steps: int = 0
    decay_share: float = 1.0
    final_lr_ratio: float = 0.88
    clip_norm: float | None = None
    ema_decay: float = 0.999

    def lr_ratio(self, step: int, max_steps: int) -> float:
        left = min(max((max_steps - step) / max(self.decay_share * max_steps, 1), 0), 1)
        warm = min((step + 1) / max(self.warmup_steps, 1), 1)
        return warm * (self.final_lr_ratio + (1 - self.final_lr_ratio) * left)

    def optimiser(
        self, parameters: Iterable[nn.Parameter], fused: bool, bfloat16: bool = False
    ) -> torch.optim.Optimizer:
        kind = partial(MuonAdamW, bfloat16=bfloat16) if self.muon else torch.optim.AdamW
        return kind(parameters, self.lr, self.betas, 1e-9, self.weight_decay, fused=fused)


class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for matrices of at least 64 x 64, and AdamW for the rest.

    It is one optimiser because Lightning's automatic optimisation takes only one. Muon's steps
    are scaled to AdamW's usual size (Liu et al., 2025), so that both share a learning rate.
    """

    def __init__(self, *args: Any, bfloat16: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= 64:
                    self._muon_step(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # AdamW passes over a parameter without a gradient.
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, weight: Tensor, grad: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        direction = _orthogonalised(
            grad.lerp(state["momentum"].lerp_(grad, 0.05), 0.95).flatten(1), self.dtype
        )
        weight.mul_(1 - lr * weight_decay)
        weight.add_(direction.reshape(weight.shape), alpha=-0.2 * lr * max(direction.shape) ** 0.5)


def _orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values near 1 with five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, dtype).T
    x: Tensor = (matrix / (matrix.norm() + 1e-12)).contiguous().to(dtype)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x
