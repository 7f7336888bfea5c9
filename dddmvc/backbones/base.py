"""What conversion, training and saving know of a backbone."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from dddmvc.backbones.batch import Batch, Speech
from dddmvc.common.errors import SettingError
from dddmvc.diffusion.sampling import Sampling
from dddmvc.networks.denoisers import Denoiser
from dddmvc.networks.fast_unet import accelerate
from dddmvc.networks.speaker import SpeakerEncoder

BACKBONE = "backbone"


class Trainable(nn.Module):
    """What a preset's stage trains: a backbone, or a part of one that is trained before it."""

    kind: ClassVar[str]
    """`backbone`, or the backbone's argument that takes this part. Its file has this name."""
    stage: ClassVar[str] = ""
    """A stage of this name trains this class, unless it gives another."""
    needs_content = True
    """Whether it reads the content encoder's features."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms, which are all logged. `loss` is minimised: by default, their sum.

        Any further arguments, with their types and defaults, are the stage's `model.*` settings.
        """
        raise NotImplementedError

    def survey(self, batches: Iterator[Batch]) -> None:
        """Look over as much of the training data as is wanted, before the first step."""

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        """(T, channels) panels to log for a validation batch."""
        return {}

    def starting_tensors(self, saved: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The state to fine-tune from, given a saved network's."""
        return saved


class Backbone[StyleT](Trainable):
    """Turns speech into the mel of another voice. A subclass supplies `style`, `losses` and `convert`.

    Args:
        speaker_encoder: Reference speech to S.
    """

    kind = BACKBONE
    pretrained: ClassVar[tuple[str, ...]] = ()
    """Arguments that, if a preset leaves them out, take the part that an earlier stage trained."""
    additions: ClassVar[tuple[str, ...]] = (
        "speaker_encoder.weights",
        "speaker_encoder.cross_attention.",
        "speaker_encoder.encoder.attention.",
    )
    """Tensors that a model which is fine-tuned may lack."""
    needs_pitch = False
    """Whether the mel follows the contour that `convert` is given."""
    generates_pitch = False
    """Whether `generate_pitch` takes the place of moving the source's contour to the voice's range."""
    guides = False
    """Whether `Sampling.guidance` has an effect."""
    _bfloat16 = False

    def __init__(self, speaker_encoder: SpeakerEncoder, **sampling: Any) -> None:
        super().__init__()
        self.speaker_encoder, self.sampling = speaker_encoder, Sampling(**sampling)

    @property
    def needs_wave(self) -> bool:
        """Whether `style` reads the reference's waveform."""
        return self.speaker_encoder.needs_wave

    def cleaned(self, wave: Tensor) -> Tensor:
        """What the content encoder is to hear of a (B, L) source or reference, when converting."""
        return wave

    def style(self, reference: Speech) -> StyleT:
        """Whatever `convert` needs to know of a voice."""
        raise NotImplementedError

    def convert(self, speech: Speech, style: StyleT, how: Sampling, generator: torch.Generator) -> Tensor:
        """The (B, T, M) mel of unpadded speech in the style's voice."""
        raise NotImplementedError

    def generate_pitch(
        self, speech: Speech, style: StyleT, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        """The (B, T, 4, 2) contour in the style's voice."""
        raise NotImplementedError

    def prior_pictures(self, speech: Speech, style: StyleT) -> dict[str, Tensor]:
        """The (B, T, M) estimates that `convert` starts from, to log."""
        return {}

    def adaptable(self) -> dict[str, Tensor]:
        """The parameters that `adapt` changes. Without any, the backbone cannot adapt."""
        return {}

    def adapt(self, reference: Speech, style: StyleT) -> dict[str, Tensor]:
        """What to add to the `adaptable` parameters to fit one voice. They are not changed."""
        raise NotImplementedError

    def adapted(self, changes: Mapping[str, Tensor]) -> Self:
        """A copy with `changes` added. It shares the denoisers, which are most of the weights."""
        tuned = copy.deepcopy(self, {id(denoiser): denoiser for denoiser in self.denoisers})
        with torch.no_grad():
            for name, change in changes.items():
                parameter = tuned.get_parameter(name)
                parameter.add_(change.to(parameter.device))
        return tuned

    @property
    def denoisers(self) -> list[Denoiser]:
        return [layer for layer in self.modules() if isinstance(layer, Denoiser)]

    def check(self, how: Sampling) -> None:
        if how.guidance and not self.guides:
            raise SettingError(f"guidance is {how.guidance}, but it does nothing with this model's denoisers")

    def for_converting(self, device: torch.device, bfloat16: bool) -> Self:
        """Get ready to convert. It can no longer be trained or saved."""
        accelerate(self.to(device), padded=False)
        self._bfloat16 = bfloat16
        if bfloat16:
            for denoiser in self.denoisers:
                denoiser.bfloat16()  # Once, where autocast would do it at every step.
        return self

    def autocast(self) -> torch.autocast:
        """The precision that `convert` runs its denoisers in."""
        return torch.autocast(next(self.parameters()).device.type, torch.bfloat16, enabled=self._bfloat16)

    def starting_tensors(self, saved: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return {k: v for k, v in self.state_dict().items() if k.startswith(self.additions)} | dict(saved)

    def train(self, mode: bool = True) -> Self:
        """Pretrained parts are frozen, and their dropout is off."""
        super().train(mode)
        for name in self.pretrained:
            if (part := getattr(self, name)) is not None:
                part.requires_grad_(False).eval()
        return self


def noise_like(state: Tensor, how: Sampling, generator: torch.Generator) -> Callable[[], Tensor]:
    """A sampler's source of noise. It is drawn on the CPU, so that devices agree."""
    return lambda: how.temperature * torch.randn(state.shape, generator=generator).to(state.device)
