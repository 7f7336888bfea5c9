"""Training the DDDM."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dddmvc.audio.frames import FRAMES_PER_CODE
from dddmvc.data.crops import Batch
from dddmvc.errors import InputError
from dddmvc.features.content import ContentEncoder
from dddmvc.features.perturbation import DRAWS, Perturbation, perturb
from dddmvc.features.pitch import PitchRange, move
from dddmvc.model import DDDM
from dddmvc.networks.priors import Speech
from dddmvc.networks.registry import describe
from dddmvc.networks.vocoder import Vocoder
from dddmvc.networks.vqvae import PitchVQVAE
from dddmvc.training.base import Examples, Training
from dddmvc.training.optimiser import Optimisation
from dddmvc.weights.parts import Part, codebook_id, part_path, require_same

_ADDITIONS = (
    "calibration.",
    "speaker_encoder.weights",
    "speaker_encoder.cross_attention.",
    "speaker_encoder.encoder.attention.",
)


@dataclass
class _Frozen:
    """Not an `nn.Module`, so that these stay in eval mode and out of checkpoints and DDP."""

    vqvae: PitchVQVAE
    encoder: ContentEncoder | None
    vocoder: Vocoder | None


class DDDMTraining(Training[DDDM]):
    """Args:
    network: The DDDM.
    parts: The model folder that holds the trained pitch part and, for validation audio, a vocoder.
    optimisation: How to update the network.
    mixup: The share of items whose priors are made with another item's style.
    calibrate_every: Calibrate one item in so many, since each costs a pass over its reference.
    """

    kind = "dddm"

    def __init__(
        self,
        network: DDDM,
        parts: Path,
        optimisation: Optimisation = Optimisation(),
        mixup: float = 0.5,
        calibrate_every: int = 1,
    ) -> None:
        super().__init__(network, optimisation)
        self.parts, self.mixup, self.calibrate_every = parts, mixup, calibrate_every

    def setup(self, stage: str) -> None:
        device, features = self.trainer.strategy.root_device, self.data.features
        if self.network.calibration is not None and not self.data.cropping.reference_frames:
            raise InputError("the calibration needs cropping.reference_frames, or it would copy the crop")
        pitch = Part.load(self.parts, "pitch")
        require_same("pitch tracker of the pitch part", features.pitch_tracker, pitch.features.pitch_tracker)
        self.frozen = _Frozen(pitch.frozen(PitchVQVAE).to(device), None, None)
        if not self.data.cropping.content_streams():
            self.frozen.encoder = ContentEncoder(features).for_device(device, self.in_bfloat16)
        encoder = self.frozen.encoder
        width = encoder.width if encoder else self.data.training[0]["content"].shape[-1]
        require_same(
            "filter prior's content_width", width, describe(self.network.filter_prior)["content_width"]
        )
        if part_path(self.parts, "vocoder").exists():
            self.frozen.vocoder = Part.load(self.parts, "vocoder").frozen(Vocoder).to(device)

    def losses(self, network: DDDM, batch: Batch) -> dict[str, Tensor]:
        speech, reference_mel, reference = self._inputs(batch)
        items = len(speech.mask)
        own = torch.arange(items, device=self.device)
        mixed = self.draw(torch.rand, items) < self.mixup
        partners = torch.where(mixed, self.draw(torch.rand, items).argsort(), own)
        t = self.draw(torch.rand, items).clamp(1e-5, 1 - 1e-5)
        noise = self.draw(torch.randn, *batch["mel"].shape)
        style = network.style(reference_mel, reference, self.calibrate_every if self.training else 1)
        errors = network.errors(batch["mel"], speech, style, partners, t, noise)
        terms = {name: self.mean(error, speech.mask) for name, error in errors.items()}
        alpha, beta = network.speaker_encoder.weights
        return terms | {"loss": terms["diffusion"] + terms["prior"], "alpha": alpha, "beta": beta}

    def _inputs(self, batch: Batch) -> tuple[Speech, Tensor, Speech]:
        """The crops, their references' mels, and the references."""
        mask = batch["mask"]
        if self.frozen.encoder is None:
            content = batch["content"]
        else:
            how = Perturbation.from_uniform(self.draw(torch.rand, len(mask), DRAWS))
            content = self.frozen.encoder(perturb(batch["wave"], how), mask.sum(1))
        speech = Speech(content, self.frozen.vqvae(batch["pitch"], mask), batch["contour"], mask)
        if "reference_mel" not in batch:
            return speech, batch["mel"], speech
        mel, content, pitch, contour, mask = (
            batch[f"reference_{name}"] for name in ("mel", "content", "pitch", "contour", "mask")
        )
        return speech, mel, Speech(content, self.frozen.vqvae(pitch, mask), contour, mask)

    def examples(self, batch: Batch) -> Examples:
        """The batch's first item in the voice of its last."""
        speech, reference_mel, reference = self._inputs(batch)
        network, frames, generator = self.averaged, int(speech.mask[0].sum()), torch.Generator()
        contour = batch["contour"][0, :frames].cpu()
        if target := PitchRange.of(batch["contour"][-1].cpu()):
            contour = move(contour, target)
        speech = Speech(*(x[:1] for x in speech._replace(contour=contour[None].to(self.device))))
        speech = Speech(
            speech.content[:, :frames],
            speech.codes[:, : frames // FRAMES_PER_CODE],
            speech.contour,
            speech.mask[:, :frames],
        )
        style = network.style(reference_mel[-1:], Speech(*(x[-1:] for x in reference)))
        mel, priors = batch["mel"][:1, :frames], network.priors(speech, style)
        converted = network.convert(priors, mel, style, speech.mask, network.sampling, generator)[0]
        pictures = {"source": mel[0], "source_prior": priors[0, 0], "filter_prior": priors[1, 0]}
        sounds = {"source": batch["wave"][0], "target": batch["wave"][-1]}
        if self.frozen.vocoder is not None:
            sounds["converted"] = self.frozen.vocoder.synthesise(converted, contour, generator)
        return Examples(pictures | {"converted": converted}, sounds)

    def initial_tensors(self, part: Part) -> Mapping[str, Tensor]:
        """The calibration, and what REWIND adds to the speaker encoder, may be new."""
        fresh = {k: v for k, v in self.network.state_dict().items() if k.startswith(_ADDITIONS)}
        return fresh | part.network.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["part"]["header"]["codebook"] != codebook_id(self.frozen.vqvae):
            raise InputError(f"{self.parts}: its pitch part has changed since the DDDM began to train")

    def part(self) -> Part:
        return replace(super().part(), codebook=codebook_id(self.frozen.vqvae))
