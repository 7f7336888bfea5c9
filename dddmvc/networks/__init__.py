"""Plain `nn.Module`s. Importing the package registers every class a saved model may name."""

from dddmvc.networks.calibration import Calibration
from dddmvc.networks.denoisers import ConvDenoiser
from dddmvc.networks.discriminator import MultiScaleSTFTDiscriminator
from dddmvc.networks.glottal import GlottalVocoder
from dddmvc.networks.harmonic import HarmonicNoiseVocoder
from dddmvc.networks.hifigan import HiFiGAN
from dddmvc.networks.priors import ConvFilterPrior, ConvSourcePrior, WaveNetFilterPrior, WaveNetSourcePrior
from dddmvc.networks.restorer import Restorer
from dddmvc.networks.speaker import SpeakerEncoder
from dddmvc.networks.unet import UNet
from dddmvc.networks.vqvae import PitchVQVAE

__all__ = [
    "Calibration",
    "ConvDenoiser",
    "ConvFilterPrior",
    "ConvSourcePrior",
    "GlottalVocoder",
    "HarmonicNoiseVocoder",
    "HiFiGAN",
    "MultiScaleSTFTDiscriminator",
    "PitchVQVAE",
    "Restorer",
    "SpeakerEncoder",
    "UNet",
    "WaveNetFilterPrior",
    "WaveNetSourcePrior",
]
