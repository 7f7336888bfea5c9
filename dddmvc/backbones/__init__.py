"""The converters proper, from speech and a reference to a mel. Importing the package registers them."""

from dddmvc.backbones.base import Backbone, Trainable
from dddmvc.backbones.batch import Batch, Speech
from dddmvc.backbones.dddm import DDDM
from dddmvc.backbones.diff_hiervc import DiffHierVC
from dddmvc.backbones.diffvc import DiffVC

__all__ = ["DDDM", "Backbone", "Batch", "DiffHierVC", "DiffVC", "Speech", "Trainable"]
