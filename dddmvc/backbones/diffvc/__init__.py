"""DiffVC (Popov et al., 2022): an average voice, refined into the target's."""

from dddmvc.backbones.diffvc.encoder import AverageVoiceEncoder
from dddmvc.backbones.diffvc.model import DiffVC
from dddmvc.backbones.diffvc.reference import ReferenceBlock
from dddmvc.backbones.diffvc.regression import RegressedVoice
from dddmvc.backbones.diffvc.targets import UnitTemplates

__all__ = ["AverageVoiceEncoder", "DiffVC", "ReferenceBlock", "RegressedVoice", "UnitTemplates"]
