"""From frames to sound. Importing the package registers every vocoder that a file may name."""

from dddmvc.vocoders.base import Vocoder
from dddmvc.vocoders.discriminator import MultiScaleSTFTDiscriminator
from dddmvc.vocoders.glottal import GlottalVocoder
from dddmvc.vocoders.harmonic import HarmonicNoiseVocoder
from dddmvc.vocoders.hifigan import HiFiGAN

__all__ = ["GlottalVocoder", "HarmonicNoiseVocoder", "HiFiGAN", "MultiScaleSTFTDiscriminator", "Vocoder"]
