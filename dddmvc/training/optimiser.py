"""Optimiser settings, the learning-rate schedule, and Muon."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_REWARM_STEPS = 100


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

    def lr_ratio(self, step: int, max_steps: int, warm_from: tuple[int, float] | None = None) -> float:
        """`warm_from` is the step and the ratio at which a run was extended."""
        left = min(max((max_steps - step) / max(self.decay_share * max_steps, 1), 0), 1)
        warm = min((step + 1) / max(self.warmup_steps, 1), 1)
        ratio = warm * (self.final_lr_ratio + (1 - self.final_lr_ratio) * left)
        if warm_from is not None:
            ratio = min(
                ratio, warm_from[1] + max(step - warm_from[0], 0) / max(self.warmup_steps, _REWARM_STEPS)
            )
        return ratio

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
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= 64:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._muon_step(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        """Weights of one shape go together, since a GPU would wait on each small product."""
        grads = []
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            assert weight.grad is not None
            grads.append(weight.grad)
            weight.grad = None  # AdamW passes over a parameter without a gradient.
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, grads, 0.05)
        torch._foreach_lerp_(grads, momenta, 0.95)
        directions = _orthogonalised(torch.stack(grads).flatten(2), self.dtype)
        steps = directions.to(weights[0].dtype).contiguous().view(-1, *weights[0].shape).unbind()
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, steps, alpha=-0.2 * lr * max(directions.shape[1:]) ** 0.5)


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of each matrix near 1 with five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT, dtype).mT
    x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).contiguous().to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x
