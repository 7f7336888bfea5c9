"""The `nn.Module`s that backbones share. Importing the package registers those that a file may name."""

from dddmvc.networks.denoisers import ConvDenoiser
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import SpeakerEncoder
from dddmvc.networks.unet import UNet

__all__ = ["ConvDenoiser", "SpeakerEncoder", "UNet", "storable"]
