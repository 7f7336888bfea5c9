"""Diff-HierVC (Choi, Lee and Lee, 2023): DiffPitch generates F0, and DiffVoice the mel."""

from dddmvc.backbones.diff_hiervc.diff_pitch import DiffPitch
from dddmvc.backbones.diff_hiervc.diff_voice import DiffVoice, MaskedPriorUNet
from dddmvc.backbones.diff_hiervc.model import DiffHierVC

__all__ = ["DiffHierVC", "DiffPitch", "DiffVoice", "MaskedPriorUNet"]
