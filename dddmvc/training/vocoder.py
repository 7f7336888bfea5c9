"""Training a vocoder, with or without a discriminator."""

from dataclasses import replace

import torch
from torch import Tensor

from dddmvc.audio.frames import HOP
from dddmvc.data.crops import Batch
from dddmvc.errors import InputError
from dddmvc.features.mel import log_mel, power_spectrum, power_to_mel
from dddmvc.networks.discriminator import MultiScaleSTFTDiscriminator, feature_matching, least_squares
from dddmvc.networks.vocoder import Vocoder
from dddmvc.training.base import Examples, Training
from dddmvc.training.optimiser import Optimisation
from dddmvc.weights.parts import Frames, Part


class VocoderTraining(Training[Vocoder]):
    """Args:
    network: The vocoder.
    optimisation: How to update it and the discriminator.
    discriminator: Adds HiFi-GAN's adversarial and feature-matching losses.
    frames: What the vocoder reads.
    resolutions: (FFT size, hop, mel bins) of each log-mel in the reconstruction loss.
    mel_weight: Of that loss.
    """

    kind = "vocoder"

    def __init__(
        self,
        network: Vocoder,
        optimisation: Optimisation = Optimisation(lr=2e-4),
        discriminator: MultiScaleSTFTDiscriminator | None = None,
        frames: Frames = "mel",
        resolutions: tuple[tuple[int, int, int], ...] = ((1280, 320, 80),),
        mel_weight: float = 45.0,
    ) -> None:
        super().__init__(network, optimisation)
        self.discriminator, self.frames = discriminator, frames
        self.resolutions, self.mel_weight = resolutions, mel_weight

    def setup(self, stage: str) -> None:
        if self.data.cropping.disguise:
            raise InputError("cropping.disguise changes the mel but not the wave, so a vocoder needs it at 0")

    def losses(self, network: Vocoder, batch: Batch) -> dict[str, Tensor]:
        real, fake = batch["wave"], self._voiced(network, batch)
        distances = []
        for n_fft, hop, bins in self.resolutions:
            ours, theirs = (power_to_mel(power_spectrum(wave, n_fft, hop), bins) for wave in (fake, real))
            distances.append((ours - theirs).abs().mean())
        terms = {"mel": torch.stack(distances).mean()}
        if self.discriminator is not None:
            terms |= _adversarial(self.discriminator, real, fake)
        weighted = [self.mel_weight * term if name == "mel" else term for name, term in terms.items()]
        return terms | {"loss": torch.stack(weighted).sum()}

    def _voiced(self, network: Vocoder, batch: Batch) -> Tensor:
        """The vocoder's output, silent over the padding as the real wave is."""
        wave, mask = batch["wave"], batch["mask"]
        fake: Tensor = network(batch[self.frames], batch["contour"], self.draw(torch.randn, *wave.shape))
        return fake * mask.repeat_interleave(HOP, 1)

    def examples(self, batch: Batch) -> Examples:
        sounds = {"real": batch["wave"][0], "vocoded": self._voiced(self.averaged, batch)[0]}
        return Examples({name: log_mel(wave) for name, wave in sounds.items()}, sounds)

    def part(self) -> Part:
        return replace(super().part(), frames=self.frames)


def _adversarial(discriminator: MultiScaleSTFTDiscriminator, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
    """Both players' losses. Each reaches only its own player, so one backward pass serves both."""
    on_real, on_fake = discriminator(real), discriminator(fake.detach())
    fixed = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    judged = torch.func.functional_call(discriminator, fixed, (fake,))
    return {
        "discriminator": least_squares(on_real, 1) + least_squares(on_fake, 0),
        "adversarial": least_squares(judged, 1),
        "feature_matching": feature_matching(on_real, judged),
    }
