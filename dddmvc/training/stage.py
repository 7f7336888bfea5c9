"""One stage's settings, parsed against the constructors that they go to."""

import json
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from dddmvc.backbones.base import Backbone, Trainable
from dddmvc.common.errors import InputError
from dddmvc.data.module import SpeechData
from dddmvc.networks.registry import registered
from dddmvc.training.optimiser import Optimisation
from dddmvc.training.tracking import Tracking
from dddmvc.training.trainer import DEFAULT_FLAGS
from dddmvc.training.vocoder import VocoderTraining
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights.parts import VOCODER

Trained = type[Trainable] | type[Vocoder]
_NETWORK = "model.network.init_args"


def trained_class(stage: str, settings: dict[str, Any]) -> Trained:
    """The class that a stage's `model.network` names, or else the one that goes by the stage's name."""
    model = settings.get("model")
    network = model.get("network") if isinstance(model, dict) else None
    if named := network.get("class_path") if isinstance(network, dict) else network:
        module, _, name = str(named).rpartition(".")
        try:
            found = getattr(import_module(module), name, None) if module else registered().get(name)
        except ImportError:
            found = None
        if not isinstance(found, type) or not issubclass(found, Trainable | Vocoder):
            raise InputError(f"{stage} stage: {named} is no backbone or vocoder; is a --plugin missing?")
        return Vocoder if issubclass(found, Vocoder) else found
    if stage not in stage_classes():
        raise InputError(
            f"{stage} stage: give its network's class_path, or call it one of {', '.join(stage_classes())}"
        )
    return stage_classes()[stage]


def stage_classes() -> dict[str, Trained]:
    own = {vars(cls).get("stage"): cls for cls in registered().values() if issubclass(cls, Trainable)}
    return {VOCODER: Vocoder} | {name: cls for name, cls in own.items() if name}


def kind_of(trained: Trained) -> str:
    return trained.kind if issubclass(trained, Trainable) else VOCODER


@dataclass
class Stage:
    """Attributes:
    name: The preset's, which is also its folder's.
    trained: The base class of its network.
    data_class: Its DataModule's.
    parser: Of all its settings.
    config: The settings.
    """

    name: str
    trained: Trained
    data_class: type[SpeechData]
    parser: LightningArgumentParser
    config: Namespace

    @classmethod
    def parse(
        cls,
        name: str,
        trained: Trained,
        data_class: type[SpeechData],
        layers: list[dict[str, Any]],
        words: list[str],
    ) -> Stage:
        """Later `layers` override earlier ones, and the `words` of a command line override them all."""
        parser = _parser(trained, data_class, "trainer", "model", "data")
        parser.add_argument("--config", action="config")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--checkpoint_every", type=int, default=1000)
        parser.add_argument("--keep_checkpoints", type=int, default=3)
        parser.add_argument("--compile", type=bool, default=False)
        parser.add_argument("--tf32", type=bool, default=False)
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        parser.link_arguments("seed", "data.seed")
        configs = [f"--config={json.dumps(layer)}" for layer in [{"trainer": DEFAULT_FLAGS}, *layers]]
        try:
            config = parser.parse_args(configs + words)
        except ArgumentError as error:
            raise InputError(f"{name} stage: {' '.join(str(error).split())}") from None
        stage = cls(name, trained, data_class, parser, config)
        return stage._at_its_own_rate() if trained is Vocoder else stage

    @property
    def kind(self) -> str:
        """Of the part that it makes."""
        return kind_of(self.trained)

    @property
    def needs(self) -> list[str]:
        """The kinds of the trained parts that its backbone is to hold."""
        slots = self.trained.pretrained if issubclass(self.trained, Backbone) else ()
        return [kind for kind in slots if self.config.get(f"{_NETWORK}.{kind}") is None]

    @property
    def content_widths(self) -> list[str]:
        """The settings that must equal the content encoder's width. One that is 0 reads no content."""
        return [name for name, value in self.config.items() if name.endswith(".content_width") and value]

    def as_dict(self) -> dict[str, Any]:
        settings: dict[str, Any] = json.loads(self.parser.dump(self.config, "json", skip_unset=False))
        return settings

    def build(self, section: str) -> Any:
        """New `data`, a vocoder's `model`, or the arguments for any other `model` or for a `trainer`."""
        own = self.config.clone()
        for name in own.as_dict().keys() - {section}:
            del own[name]
        return _parser(self.trained, self.data_class, section).instantiate(own)[section]

    def changed(self, settings: dict[str, Any]) -> Stage:
        """A copy with other values for settings, given by their dotted names."""
        config = self.config.clone()
        for name, value in settings.items():
            config[name] = value
        return replace(self, config=config)

    def _at_its_own_rate(self) -> Stage:
        module, _, name = self.config["model.network.class_path"].rpartition(".")
        rate = self.config.get(f"{_NETWORK}.sample_rate") or getattr(import_module(module), name).sample_rate
        return self.changed({"data.cropping.sample_rate": rate})


def _parser(trained: Trained, data_class: type[SpeechData], *sections: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    classes: dict[str, type[Any]] = {"trainer": Trainer, "model": VocoderTraining, "data": data_class}
    for section in sections:
        if section == "model" and trained is not Vocoder:
            parser.add_argument("--model.network", type=trained, required=True)
            parser.add_argument("--model.optimisation", type=Optimisation, default=Optimisation())
            parser.add_method_arguments(trained, "losses", "model", as_group=False, skip={"batch"})
        else:
            parser.add_lightning_class_args(classes[section], section)
    return parser
