"""Calibration: an extra output layer for the priors, solved for each voice by ridge regression."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.registry import storable

_START_RIDGE = 100.0


@storable
class Calibration(nn.Module):
    """Regresses what the priors get wrong about the reference on their hidden frames.

    The solution is a differentiable closed form (Bertinetto et al., 2019), so training shapes the
    features and the ridge. It needs references cut from other audio than the crops.

    Args:
        prior_widths: Of the source and the filter prior.
        width: Features that the regression sees.
        trust: Divides the learned ridge once trained. Training's references are mostly other
            recordings than its crops, so the ridge that it learns is larger than a listener would choose.
    """

    def __init__(
        self, prior_widths: tuple[int, int] = (96, 256), width: int = 256, trust: float = 1.0
    ) -> None:
        super().__init__()
        self.trust = trust
        self.project = nn.ModuleList(nn.Linear(inputs, width, bias=False) for inputs in prior_widths)
        for layer in self.project.parameters():
            nn.init.orthogonal_(layer, (0.5 * width / min(layer.shape)) ** 0.5)
        self.log_ridge = nn.Parameter(torch.zeros(()))

    def fit(self, hidden: list[Tensor], error: Tensor, mask: Tensor) -> Tensor:
        """Each prior's (B, T, C) frames of the reference and their (B, T, M) error -> (B, width, M)."""
        features = self._features(hidden).sum(0).float() * mask[..., None]
        ridge = (self.log_ridge + math.log(_START_RIDGE)).exp() / (1 if self.training else self.trust)
        with torch.autocast(error.device.type, enabled=False):
            gram = features.mT @ features + ridge * torch.eye(features.shape[-1], device=error.device)
            readout: Tensor = torch.linalg.solve_ex(gram, features.mT @ error).result
        return readout

    def forward(self, hidden: list[Tensor], readout: Tensor) -> Tensor:
        """What to add to each prior, (2, B, T, M)."""
        return self._features(hidden) @ readout

    def _features(self, hidden: list[Tensor]) -> Tensor:
        pairs = zip(self.project, hidden, strict=True)
        return torch.stack([project(F.layer_norm(h, h.shape[-1:])) for project, h in pairs])
