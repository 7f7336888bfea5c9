"""DDDM-VC (Choi, Lee and Lee, 2024): a source and a filter prior, refined under one SDE."""

from dddmvc.backbones.dddm.calibration import Calibration
from dddmvc.backbones.dddm.model import DDDM
from dddmvc.backbones.dddm.priors import (
    ConvFilterPrior,
    ConvSourcePrior,
    WaveNetFilterPrior,
    WaveNetSourcePrior,
)
from dddmvc.backbones.dddm.restorer import Restorer
from dddmvc.backbones.dddm.vqvae import PitchVQVAE

__all__ = [
    "DDDM",
    "Calibration",
    "ConvFilterPrior",
    "ConvSourcePrior",
    "PitchVQVAE",
    "Restorer",
    "WaveNetFilterPrior",
    "WaveNetSourcePrior",
]
