"""Reading presets and command-line overrides into one Lightning config for each stage."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from dddmvc.data.module import SpeechData
from dddmvc.errors import InputError
from dddmvc.training.base import Training
from dddmvc.training.dddm import DDDMTraining
from dddmvc.training.pitch import PitchTraining
from dddmvc.training.tracking import Tracking
from dddmvc.training.vocoder import VocoderTraining
from dddmvc.weights.parts import model_folder
from dddmvc.yaml_files import config_path, read_mapping

MODULES: dict[str, type[Training[Any]]] = {m.kind: m for m in (PitchTraining, VocoderTraining, DDDMTraining)}
_TRAINER_DEFAULTS = {
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "val_check_interval": 1000,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
    "enable_model_summary": False,
}


@dataclass
class Stage:
    kind: str
    parser: LightningArgumentParser
    config: Namespace

    def as_dict(self) -> dict[str, Any]:
        settings: dict[str, Any] = json.loads(self.parser.dump(self.config, format="json"))
        return settings


@dataclass
class Run:
    """The stages to train, the folder they write to, the model they start from, and
    the model that supplies the other parts.
    """

    stages: list[Stage]
    output: Path
    init: Path | None
    parts: Path | None

    @property
    def model(self) -> Path:
        return self.output / "model"


def plan(options: argparse.Namespace, overrides: list[str], data_class: type[SpeechData] = SpeechData) -> Run:
    """Check every stage's settings now, so that a typo does not wait for its stage."""
    files = [read_config(name) for name in options.config]
    known = [kind for kind in MODULES if kind in files[0].get("stages", {})]
    wanted = options.stage or (known[-1:] if options.init or options.parts else known)
    if not wanted or set(wanted) - set(known):
        raise InputError(
            f"{options.config[0]}: its stages are {known}; the first --config must be a whole preset"
        )
    output = options.output or Path("runs") / Path(options.config[0]).stem
    init, parts = (model_folder(name) if name else None for name in (options.init, options.parts))
    run = Run([], output, init, parts or init)
    kinds = [kind for kind in known if kind in wanted]
    for kind in kinds:
        layers: list[dict[str, Any]] = [{"trainer": _TRAINER_DEFAULTS}]
        for file in files:
            layers += [{k: v for k, v in file.items() if k != "stages"}, file.get("stages", {}).get(kind, {})]
        if kind == "dddm":
            layers.append({"model": {"parts": str(run.model)}})
        own = overrides if kind == kinds[-1] else _without_model(overrides)
        run.stages.append(_stage(kind, layers, own, data_class))
    if options.print_config:
        print(
            yaml.safe_dump({"stages": {stage.kind: stage.as_dict() for stage in run.stages}}, sort_keys=False)
        )
        raise SystemExit
    return run


def read_config(name: str) -> dict[str, Any]:
    """A preset or an overlay."""
    settings = read_mapping(config_path(name))
    stages = settings.get("stages", {})
    if not isinstance(stages, dict) or not all(
        kind in MODULES and isinstance(own, dict | None) for kind, own in stages.items()
    ):
        raise InputError(f"{name}: `stages` should hold the settings of some of {', '.join(MODULES)}")
    return settings | {"stages": {kind: own or {} for kind, own in stages.items()}} if stages else settings


def _without_model(overrides: list[str]) -> list[str]:
    kept, dropping = [], False
    for word in overrides:
        dropping = word.startswith("--model") if word.startswith("--") else dropping
        if not dropping:
            kept.append(word)
    return kept


def _stage(
    kind: str, layers: list[dict[str, Any]], overrides: list[str], data_class: type[SpeechData]
) -> Stage:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint_every", type=int, default=1000)
    parser.add_argument("--wandb", type=Tracking, default=Tracking())
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.add_lightning_class_args(MODULES[kind], "model")
    parser.add_lightning_class_args(data_class, "data")
    parser.link_arguments("seed", "data.seed")
    try:
        config = parser.parse_args([f"--config={json.dumps(layer)}" for layer in layers] + overrides)
    except ArgumentError as error:
        raise InputError(f"{kind} stage: {' '.join(str(error).split())}") from None
    if config.trainer.max_steps < 0:
        raise InputError(f"{kind} stage: trainer.max_steps must be set; training is counted in steps")
    return Stage(kind, parser, config)
