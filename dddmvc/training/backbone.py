"""The LightningModule that trains any backbone, and any part that is trained before one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from dddmvc.audio.frames import HOP, SAMPLE_RATE
from dddmvc.backbones.base import Backbone, Trainable
from dddmvc.backbones.batch import Batch, Speech, take
from dddmvc.common.errors import SettingError
from dddmvc.data.crops import Tensors
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import PitchRange, move
from dddmvc.networks.fast_unet import accelerate
from dddmvc.networks.registry import attach
from dddmvc.training.base import Examples, Training
from dddmvc.training.optimiser import Optimisation
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights.parts import Part

_SURVEY_EPOCHS = 4


class BackboneTraining(Training[Trainable]):
    """Args:
    network: What to train.
    optimisation: How to update it.
    pretrained: The trained parts that it is to hold, frozen.
    vocoder: For validation audio.
    compile: Whether to `torch.compile` a backbone's networks.
    recipe: The settings of the network's `losses`.
    """

    def __init__(
        self,
        network: Trainable,
        optimisation: Optimisation,
        pretrained: Mapping[str, Part],
        vocoder: Part | None = None,
        compile: bool = False,
        **recipe: Any,
    ) -> None:
        for kind, part in pretrained.items():
            attach(network, kind, part.network)
        accelerate(network.train(), padded=True)
        super().__init__(network, optimisation)
        self.kind, self.vocoder, self.recipe = network.kind, vocoder, recipe
        self.inherited_speakers = [speaker for part in pretrained.values() for speaker in part.speakers]
        self._compile = compile and isinstance(network, Backbone)
        self._frozen = tuple(f"{kind}." for kind in pretrained)

    def setup(self, stage: str) -> None:
        if isinstance(self.network, Backbone):
            self.network.check(self.network.sampling)
            if self.network.needs_wave and self.data.cropping.warp:
                raise SettingError(
                    "cropping.warp changes the mel but not the wave, which this network reads; set it to 0"
                )
        self.to(self.trainer.strategy.root_device)
        self.network.survey(self._survey_batches())
        self.average_afresh()
        for network in self.network.children() if self._compile else ():
            if any(parameter.requires_grad for parameter in network.parameters()):
                network.compile()

    def losses(self, network: Trainable, batch: Tensors) -> dict[str, Tensor]:
        terms = network.losses(self._batch(batch), **self.recipe)
        if "loss" not in terms:
            terms["loss"] = torch.stack([*terms.values()]).sum()
        return terms | network.speaker_encoder.statistics() if isinstance(network, Backbone) else terms

    def examples(self, batch: Tensors) -> Examples:
        """For a backbone, the batch's first item in the voice of its last."""
        network, generator = self.averaged, torch.Generator()
        if not isinstance(network, Backbone):
            return Examples(network.pictures(self._batch(batch)), {})
        crop, reference = (heard.speech for heard in self._batch(batch).hear(network.needs_content))
        speech, style = _unpadded(take(crop, slice(1))), network.style(take(reference, slice(-1, None)))
        if network.generates_pitch:
            speech = speech._replace(
                contour=network.generate_pitch(speech, style, network.sampling, generator)
            )
        elif target := PitchRange.of(batch["contour"][-1].cpu()):
            speech = speech._replace(contour=move(speech.contour.cpu(), target).to(self.device))
        converted = network.convert(speech, style, network.sampling, generator)
        mels = {"source": speech.mel} | network.prior_pictures(speech, style) | {"converted": converted}
        sounds = {"source": (batch["wave"][0], SAMPLE_RATE), "target": (batch["wave"][-1], SAMPLE_RATE)}
        if self.vocoder is not None:
            vocoder = self.vocoder.frozen(Vocoder).to(self.device)
            wave = vocoder.synthesise(converted[0], speech.contour[0].cpu(), generator)
            sounds["converted"] = wave, vocoder.sample_rate
        return Examples({name: mel[0] for name, mel in mels.items()}, sounds)

    def initial_tensors(self, part: Part) -> Mapping[str, Tensor]:
        saved = {k: v for k, v in part.network.state_dict().items() if not k.startswith(self._frozen)}
        return self._frozen_tensors() | dict(self.network.starting_tensors(saved))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for name, tensor in self._frozen_tensors().items():  # Format 1 kept them in a file of their own.
            for copy in ("network", "averaged"):
                checkpoint["state_dict"].setdefault(f"{copy}.{name}", tensor)

    def _frozen_tensors(self) -> dict[str, Tensor]:
        return {k: v for k, v in self.network.state_dict().items() if k.startswith(self._frozen)}

    def _batch(self, tensors: Tensors) -> Batch:
        return Batch(
            tensors,
            lambda sampler, *shape: self.draw(sampler, len(tensors["mask"]), *shape),
            self.mean,
            self.trainer.strategy.all_gather,
            self._generator,
            lambda: self._encoder,
            self.data.cropping.warp if self.training else 0.0,
        )

    @cached_property
    def _encoder(self) -> ContentEncoder:
        """As a cached property it is no submodule, so it stays out of checkpoints and DDP."""
        with torch.random.fork_rng([]):  # A resumed run loads it in another step.
            return ContentEncoder(self.data.features).for_device(self.device, self.in_bfloat16)

    def _survey_batches(self) -> Iterator[Batch]:
        """The first crops of the training data, unwarped, and the same on every rank."""
        crops, self._generator = self.data.training, torch.Generator(self.device)
        for tensors in DataLoader(
            crops, self.data.batch_size, sampler=range(_SURVEY_EPOCHS * len(crops.utterances))
        ):
            yield replace(
                self._batch({name: value.to(self.device) for name, value in tensors.items()}), warp=0.0
            )


def _unpadded(speech: Speech) -> Speech:
    """Of a single item."""
    frames = int(speech.mask.sum())
    mel, content, pitch, contour, mask, wave = speech
    cut = (x[:, :frames] for x in (mel, content, pitch, contour, mask))
    return Speech._make([*cut, None if wave is None else wave[:, : frames * HOP]])
