"""Training the DDDM."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dddmvc.audio.frames import FRAMES_PER_CODE, SAMPLE_RATE
from dddmvc.data.augment import Draw
from dddmvc.data.crops import Batch
from dddmvc.errors import InputError, SettingError
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import PitchRange, move
from dddmvc.model import DDDM, take
from dddmvc.networks.priors import Speech
from dddmvc.networks.registry import describe
from dddmvc.networks.vocoder import Vocoder
from dddmvc.networks.vqvae import PitchVQVAE
from dddmvc.training.base import Examples, Training
from dddmvc.training.inputs import Heard, hear, self_converted
from dddmvc.training.optimiser import Optimisation
from dddmvc.weights.parts import Part, codebook_id, part_path, require_same

_ADDITIONS = (
    "calibration.",
    "restorer.",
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
    damage: The share of references, and of crops, that are heard through noise, a room or a narrow band.
        The target stays as it was.
    self_conversion: Hide the crop's voice from the content by the network's own conversion of it to
        another item's voice, not by the paper's random perturbation.
    content_dropout: Of the crop's content features.
    """

    kind = "dddm"

    def __init__(
        self,
        network: DDDM,
        parts: Path,
        optimisation: Optimisation = Optimisation(),
        mixup: float = 0.5,
        calibrate_every: int = 1,
        damage: float = 0.0,
        self_conversion: bool = False,
        content_dropout: float = 0.0,
    ) -> None:
        super().__init__(network, optimisation)
        self.parts, self.mixup, self.calibrate_every = parts, mixup, calibrate_every
        self.damage, self.self_conversion, self.content_dropout = damage, self_conversion, content_dropout
        network.check(network.sampling)
        if network.sampling.guidance and not mixup:
            raise SettingError("guidance steers away from mixed-up priors, so with mixup 0 it must be 0 too")

    def setup(self, stage: str) -> None:
        device, features = self.trainer.strategy.root_device, self.data.features
        cropping, network = self.data.cropping, self.network
        apart = {"calibration": network.calibration, "restorer": network.restorer}
        live = {"damage": self.damage, "self_conversion": self.self_conversion}
        for name, used in (apart | live).items():
            if used and not cropping.reference_frames:
                raise SettingError(
                    f"the {name} needs cropping.reference_frames, a reference other than the crop"
                )
            if used and name in live and cropping.content_streams():
                raise SettingError(f"{name} changes what the encoder hears, so the content cannot be cached")
        pitch = Part.load(self.parts, "pitch")
        require_same("pitch tracker of the pitch part", features.pitch_tracker, pitch.features.pitch_tracker)
        self.frozen = _Frozen(pitch.frozen(PitchVQVAE).to(device), None, None)
        if not cropping.content_streams():
            self.frozen.encoder = ContentEncoder(features).for_device(device, self.in_bfloat16)
        encoder = self.frozen.encoder
        width = encoder.width if encoder else self.data.training[0]["content"].shape[-1]
        require_same(
            "filter prior's content_width", width, describe(self.network.filter_prior)["content_width"]
        )
        if part_path(self.parts, "vocoder").exists():
            self.frozen.vocoder = Part.load(self.parts, "vocoder").frozen(Vocoder).to(device)

    def losses(self, network: DDDM, batch: Batch) -> dict[str, Tensor]:
        items = len(batch["mask"])
        draw = partial(self._draw_each, items)
        crop, reference = self._hear(batch, draw)
        restored = network.restored(reference.heard_mel, reference.speech, batch.get("reference_floor"))
        every = self.calibrate_every if self.training else 1
        style = network.style(restored.detach(), reference.speech, every, batch.get("floor"))
        speech = crop.speech
        if self.self_conversion:
            speech = speech._replace(content=self_converted(network, crop, style, self._encoder, draw))
        if self.training and self.content_dropout:
            kept = draw(torch.rand, *speech.content.shape[1:]) >= self.content_dropout
            speech = speech._replace(content=speech.content * kept)

        # A batch is in random order, so mixing up its first items is fair, and keeps every shape fixed.
        count = math.ceil(self.mixup * items)
        mixed = draw(torch.rand) * count < self.mixup * items
        partners = torch.where(mixed, draw(torch.rand).argsort(), torch.arange(items, device=self.device))[
            :count
        ]
        t, noise = draw(torch.rand).clamp(1e-5, 1 - 1e-5), draw(torch.randn, *crop.mel.shape[1:])
        errors = network.errors(crop.mel, speech, style, partners, t, noise)
        terms = {name: self.mean(error, speech.mask) for name, error in errors.items()}
        if network.restorer is not None:
            terms["restorer"] = self.mean((restored - reference.mel).abs().mean(-1), reference.speech.mask)
        alpha, beta = network.speaker_encoder.weights
        total = torch.stack([*terms.values()]).sum()
        return terms | {"loss": total, "alpha": alpha, "beta": beta, "alpha_share": alpha / (alpha + beta)}

    def _draw_each(self, items: int, sampler: Callable[..., Tensor], *shape: int) -> Tensor:
        return self.draw(sampler, items, *shape)

    @property
    def _encoder(self) -> ContentEncoder:
        assert self.frozen.encoder is not None
        return self.frozen.encoder

    def _hear(self, batch: Batch, draw: Draw) -> tuple[Heard, Heard]:
        disguise = self.data.cropping.disguise if self.training else 0.0
        frozen = self.frozen
        return hear(
            batch, frozen.vqvae, frozen.encoder, draw, disguise, self.damage, not self.self_conversion
        )

    def examples(self, batch: Batch) -> Examples:
        """The batch's first item in the voice of its last."""
        crop, reference = self._hear(batch, partial(self._draw_each, len(batch["mask"])))
        network, frames, generator = self.averaged, int(batch["mask"][0].sum()), torch.Generator()
        contour = batch["contour"][0, :frames].cpu()
        if target := PitchRange.of(batch["contour"][-1].cpu()):
            contour = move(contour, target)
        content, codes, _, mask = take(crop.speech, slice(1))
        speech = Speech(
            content[:, :frames],
            codes[:, : frames // FRAMES_PER_CODE],
            contour[None].to(self.device),
            mask[:, :frames],
        )
        last = take(reference.speech, slice(-1, None))
        style = network.style(network.restored(reference.heard_mel[-1:], last), last)
        mel, priors = crop.mel[:1, :frames], network.priors(speech, style)
        converted = network.convert(priors, mel, style, speech, network.sampling, generator)[0]
        pictures = {"source": mel[0], "source_prior": priors[0, 0], "filter_prior": priors[1, 0]}
        sounds = {"source": (batch["wave"][0], SAMPLE_RATE), "target": (batch["wave"][-1], SAMPLE_RATE)}
        if (vocoder := self.frozen.vocoder) is not None:
            sounds["converted"] = vocoder.synthesise(converted, contour, generator), vocoder.sample_rate
        return Examples(pictures | {"converted": converted}, sounds)

    def initial_tensors(self, part: Part) -> Mapping[str, Tensor]:
        """The calibration, the restorer, and what REWIND adds to the speaker encoder, may be new."""
        fresh = {k: v for k, v in self.network.state_dict().items() if k.startswith(_ADDITIONS)}
        return fresh | part.network.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if checkpoint["part"]["header"]["codebook"] != codebook_id(self.frozen.vqvae):
            raise InputError(f"{self.parts}: its pitch part has changed since the DDDM began to train")

    def part(self) -> Part:
        return replace(super().part(), codebook=codebook_id(self.frozen.vqvae))
