"""Reading a preset, its overlays and overrides into the stages of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from dddmvc.backbones.base import BACKBONE
from dddmvc.common.errors import InputError
from dddmvc.common.yaml_files import config_path, read_mapping
from dddmvc.data.module import SpeechData
from dddmvc.training.checkpoints import Saved
from dddmvc.training.options import Launch
from dddmvc.training.stage import Stage, kind_of, stage_classes, trained_class
from dddmvc.training.trainer import check_flags
from dddmvc.weights.migration import upgraded_name, upgraded_settings
from dddmvc.weights.parts import KINDS, has_part, model_folder

SOURCES = ("init", "parts", "ckpt_path")
"""The options that name where weights come from. A stage's `config.yaml` records them."""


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

    def as_dict(self) -> dict[str, Any]:
        return {"stages": {stage.name: stage.as_dict() for stage in self.stages}}


def plan(launch: Launch, words: Sequence[str] = (), data_class: type[SpeechData] = SpeechData) -> Run:
    """Check every stage's settings now, so that a typo does not wait for its stage.

    `words` are overrides as typed on a command line. Any of `model` reach only the last stage.
    """
    files, run = [read_config(name) for name in launch.config], _run(launch)
    words = [*map(upgraded_name, words)]
    classes = {name: trained_class(name, own) for name, own in files[0].get("stages", {}).items()}
    kinds = {name: kind_of(trained) for name, trained in classes.items()}
    files[0] = {key: value for key, value in files[0].items() if key not in SOURCES}
    _check_names(launch.config, files, kinds)
    for name in (chosen := _chosen(launch, run, kinds)):
        layers: list[dict[str, Any]] = []
        for file in files:
            own = (file.get("stages", {}).get(key, {}) for key in dict.fromkeys([kinds[name], name]))
            layers += filter(None, [{k: v for k, v in file.items() if k != "stages"}, *own])
        last = name == chosen[-1]
        layers += [
            _nested(upgraded_name(k), v)
            for k, v in launch.settings.items()
            if last or not k.startswith("model")
        ]
        run.stages.append(
            Stage.parse(name, classes[name], data_class, layers, words if last else _without_model(words))
        )
        check_flags(run.stages[-1].config.trainer.as_dict())
    return run


def read_settings(path: Path) -> dict[str, Any]:
    return upgraded_settings(read_mapping(path))


def read_config(name: str) -> dict[str, Any]:
    """A preset or an overlay. The `config.yaml` that a stage saved is a preset of that one stage."""
    settings = read_settings(config_path(name))
    if "part" in settings:
        return {
            "stages": {
                settings["stage"]: {k: v for k, v in settings.items() if k not in ("stage", "part", *SOURCES)}
            }
        }
    stages = settings.get("stages", {})
    if not isinstance(stages, dict) or not all(isinstance(own, dict | None) for own in stages.values()):
        raise InputError(f"{name}: `stages` should hold each stage's settings under its name")
    return settings | {"stages": {str(key): own or {} for key, own in stages.items()}} if stages else settings


def _check_names(configs: Sequence[str], files: list[dict[str, Any]], kinds: Mapping[str, str]) -> None:
    """An overlay may address a stage by its part's kind, and may name the stages of other presets."""
    for name in kinds:
        if not name.replace("-", "_").isidentifier() or name == "model":
            raise InputError(f"{configs[0]}: a stage cannot be called {name!r}")
    if len(set(kinds.values())) < len(kinds):
        raise InputError(f"{configs[0]}: two of its stages train the same kind of part")
    for config, file in zip(configs, files, strict=True):
        if unknown := file.get("stages", {}).keys() - {*kinds, *kinds.values(), *stage_classes(), BACKBONE}:
            raise InputError(
                f"{config}: there is no stage called {min(unknown)}; the preset's are {', '.join(kinds)}"
            )


def _run(launch: Launch) -> Run:
    """The folders. A preset may name its `parts`. A saved config or a checkpoint brings its own run's."""
    path = config_path(launch.config[0])
    settings, output, origin = read_settings(path), Path("runs") / Path(launch.config[0]).stem, None
    if settings.get("stage") == path.absolute().parent.name:
        output = origin = path.absolute().parent.parent
    init, parts, checkpoint = (getattr(launch, name) or settings.get(name) for name in SOURCES)
    if launch.ckpt_path:
        origin = launch.ckpt_path.absolute().parent.parent
    if origin and (origin / "model").is_dir():
        parts = launch.parts or origin
    parts = None if launch.init and not (launch.parts or origin) else parts
    init, parts = (model_folder(name) if name else None for name in (init, parts))
    return Run([], launch.output or output, init, parts or init, Path(checkpoint) if checkpoint else None)


def _chosen(launch: Launch, run: Run, kinds: Mapping[str, str]) -> list[str]:
    """In the preset's order, with the backbone last. A saved model stands in for the earlier ones it has."""
    known = wanted = sorted(kinds, key=lambda name: kinds[name] == BACKBONE)
    if launch.stage:
        wanted = [next((name for name in known if kinds[name] == word), word) for word in launch.stage]
    elif run.parts and (launch.init or launch.parts):
        lacking = [
            name for name in known if kinds[name] not in KINDS and not has_part(run.parts, kinds[name])
        ]
        wanted = lacking + known[-1:]
    if launch.ckpt_path:
        held = Saved.read(launch.ckpt_path, run.parts).part.kind
        own = [name for name in known if kinds[name] == held]
        if not own or (launch.stage and wanted != own):
            raise InputError(f"{launch.ckpt_path}: a checkpoint of the {held} stage can start no other")
        wanted = own
    if not wanted or set(wanted) - set(known):
        raise InputError(
            f"{launch.config[0]}: its stages are {known}; the first --config must be a whole preset"
        )
    return [name for name in known if name in wanted]


def _nested(name: str, value: Any) -> dict[str, Any]:
    nested: dict[str, Any] = reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), value)
    return nested


def _without_model(words: Sequence[str]) -> list[str]:
    kept, dropping = [], False
    for word in words:
        dropping = word.startswith("--model") if word.startswith("--") else dropping
        if not dropping:
            kept.append(word)
    return kept
