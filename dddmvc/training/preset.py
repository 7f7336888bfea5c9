"""Reading presets and command-line overrides into one Lightning config for each stage."""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from dddmvc.data.module import SpeechData
from dddmvc.errors import InputError
from dddmvc.training.base import Training
from dddmvc.training.checkpoints import Saved
from dddmvc.training.dddm import DDDMTraining
from dddmvc.training.pitch import PitchTraining
from dddmvc.training.tracking import Tracking
from dddmvc.training.trainer import DEFAULT_FLAGS, check_flags
from dddmvc.training.vocoder import VocoderTraining
from dddmvc.weights.parts import model_folder
from dddmvc.yaml_files import config_path, read_mapping

MODULES: dict[str, type[Training[Any]]] = {m.kind: m for m in (PitchTraining, VocoderTraining, DDDMTraining)}
SOURCES = ("init", "parts", "ckpt_path")
"""The options that name where weights come from. A stage's `config.yaml` records them."""
_TELLING_SETTINGS = {"mixup": "dddm", "frames": "vocoder", "commitment": "pitch"}


@dataclass
class Stage:
    kind: str
    parser: LightningArgumentParser
    config: Namespace
    classes: dict[str, type[Any]]

    @classmethod
    def parse(
        cls, kind: str, layers: list[dict[str, Any]], overrides: list[str], data_class: type[SpeechData]
    ) -> "Stage":
        classes: dict[str, type[Any]] = {"trainer": Trainer, "model": MODULES[kind], "data": data_class}
        parser = _parser(classes)
        parser.add_argument("--config", action="config")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--checkpoint_every", type=int, default=1000)
        parser.add_argument("--keep_checkpoints", type=int, default=3)
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        parser.link_arguments("seed", "data.seed")
        layers = [{"trainer": DEFAULT_FLAGS}, *layers]
        try:
            config = parser.parse_args([f"--config={json.dumps(layer)}" for layer in layers] + overrides)
        except ArgumentError as error:
            raise InputError(f"{kind} stage: {' '.join(str(error).split())}") from None
        return cls(kind, parser, config, classes)

    def as_dict(self) -> dict[str, Any]:
        settings: dict[str, Any] = json.loads(self.parser.dump(self.config, "json", skip_unset=False))
        return settings

    def build(self, section: str) -> Any:
        """A new `model` or `data`, or the arguments for a `trainer`."""
        own = self.config.clone()
        for name in own.as_dict().keys() - {section}:
            del own[name]
        return _parser({section: self.classes[section]}).instantiate(own)[section]

    def changed(self, name: str, value: Any) -> "Stage":
        """A copy with another value for a setting, given by its dotted name."""
        config = self.config.clone()
        config[name] = value
        return replace(self, config=config)


@dataclass
class Run:
    """Attributes:
    stages: Those to train.
    output: The folder they write to.
    init: The model whose weights they start from.
    parts: The model that supplies the other parts.
    ckpt_path: The checkpoint that one of them goes on from.
    """

    stages: list[Stage]
    output: Path
    init: Path | None
    parts: Path | None
    ckpt_path: Path | None = None

    @property
    def model(self) -> Path:
        return self.output / "model"

    def sources(self) -> dict[str, str | None]:
        return {name: str(path.resolve()) if (path := getattr(self, name)) else None for name in SOURCES}


def plan(options: argparse.Namespace, overrides: list[str], data_class: type[SpeechData] = SpeechData) -> Run:
    """Check every stage's settings now, so that a typo does not wait for its stage."""
    files = [read_config(name) for name in options.config]
    run = _run(options)
    for kind in (kinds := _kinds(options, files[0])):
        layers: list[dict[str, Any]] = []
        for file in files:
            layers += [{k: v for k, v in file.items() if k != "stages"}, file.get("stages", {}).get(kind, {})]
        if kind == "dddm":
            layers.append({"model": {"parts": str(run.model)}})
        own = overrides if kind == kinds[-1] else _without_model(overrides)
        run.stages.append(Stage.parse(kind, layers, _root_override(options.roots) + own, data_class))
        check_flags(run.stages[-1].config.trainer.as_dict())
    if options.print_config:
        print(
            yaml.safe_dump({"stages": {stage.kind: stage.as_dict() for stage in run.stages}}, sort_keys=False)
        )
        raise SystemExit
    return run


def read_config(name: str) -> dict[str, Any]:
    """A preset or an overlay. The `config.yaml` that a stage saved is a preset of that one stage."""
    settings = read_mapping(config_path(name))
    if kind := _saved_kind(settings):
        settings["data"].setdefault("test_sets", True)  # Runs that do not say so read them.
        return {"stages": {kind: {k: v for k, v in settings.items() if k not in ("stage", *SOURCES)}}}
    stages = settings.get("stages", {})
    if not isinstance(stages, dict) or not all(
        kind in MODULES and isinstance(own, dict | None) for kind, own in stages.items()
    ):
        raise InputError(f"{name}: `stages` should hold the settings of some of {', '.join(MODULES)}")
    return settings | {"stages": {kind: own or {} for kind, own in stages.items()}} if stages else settings


def _saved_kind(settings: dict[str, Any]) -> str | None:
    """The stage that saved these settings, if one did."""
    if "stages" in settings or not {"seed", "wandb", "trainer", "model", "data"} <= settings.keys():
        return None
    told = (kind for name, kind in _TELLING_SETTINGS.items() if name in settings["model"])
    return settings["stage"] if settings.get("stage") in MODULES else next(told, None)


def _run(options: argparse.Namespace) -> Run:
    """The folders. A saved config or a checkpoint brings those of its own run, unless others are given."""
    path = config_path(options.config[0])
    settings, output, origin = read_mapping(path), Path("runs") / Path(options.config[0]).stem, None
    kind = _saved_kind(settings)
    if kind == path.absolute().parent.name:
        output = origin = path.absolute().parent.parent
    init, parts, checkpoint = (getattr(options, name) or (kind and settings.get(name)) for name in SOURCES)
    if options.ckpt_path:
        origin = options.ckpt_path.absolute().parent.parent
    if origin and (origin / "model").is_dir():
        parts = options.parts or origin
    init, parts = (model_folder(name) if name else None for name in (init, parts))
    return Run([], options.output or output, init, parts or init, Path(checkpoint) if checkpoint else None)


def _kinds(options: argparse.Namespace, preset: dict[str, Any]) -> list[str]:
    known = [kind for kind in MODULES if kind in preset.get("stages", {})]
    wanted = options.stage or (known[-1:] if options.init or options.parts else known)
    if options.ckpt_path:
        held = Saved.read(options.ckpt_path).part.kind
        if (wanted := options.stage or [held]) != [held]:
            raise InputError(f"{options.ckpt_path}: a checkpoint of the {held} stage can start no other")
    if not wanted or set(wanted) - set(known):
        raise InputError(
            f"{options.config[0]}: its stages are {known}; the first --config must be a whole preset"
        )
    return [kind for kind in known if kind in wanted]


def _root_override(roots: list[str] | None) -> list[str]:
    if roots and len(roots) > 1:
        return [f"--data.root={json.dumps(roots, ensure_ascii=False)}"]
    return [f"--data.root={root}" for root in roots or []]


def _without_model(overrides: list[str]) -> list[str]:
    kept, dropping = [], False
    for word in overrides:
        dropping = word.startswith("--model") if word.startswith("--") else dropping
        if not dropping:
            kept.append(word)
    return kept


def _parser(classes: dict[str, type[Any]]) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    for section, cls in classes.items():
        parser.add_lightning_class_args(cls, section)
    return parser
