"""What is left to do for a stage, judged from what its run's folder already holds."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml

from dddmvc.backbones.base import BACKBONE
from dddmvc.common.errors import InputError
from dddmvc.common.files import atomic
from dddmvc.data.cache import digest
from dddmvc.data.module import SpeechData
from dddmvc.diffusion.sampling import OPTIONS
from dddmvc.training.backbone import BackboneTraining
from dddmvc.training.base import Training
from dddmvc.training.checkpoints import LAST, Saved
from dddmvc.training.preset import Run, read_settings
from dddmvc.training.stage import Stage
from dddmvc.training.trainer import Flags, build_trainer, in_steps
from dddmvc.weights.parts import KINDS, VOCODER, Part, has_part, part_path, require_same

CONFIG = "config.yaml"
_UNSAVED = ".part-unsaved"
"""Marks a stage whose checkpoint may be ahead of its part."""
_FREE_TO_CHANGE = {
    *("root", "alignments", "test_sets", "cache", "workers", "batch_size", "validation_batches"),
    *("content_width", "postfilter", "trust", "noise_floor", "exemplar_share", "contrast", *OPTIONS),
}
log = logging.getLogger(__name__)


class StageRun:
    """One stage of a run. Only `begin`, `finish` and `settle` write to the run's folder."""

    def __init__(self, run: Run, stage: Stage) -> None:
        self.run, self.stage, self.name, self.kind = run, stage, stage.name, stage.kind
        self.folder, self.part_path = run.output / stage.name, part_path(run.model, stage.kind)
        self.saved: Saved | None = None
        self.data: SpeechData = stage.build("data")

        flags = dict(stage.build("trainer"))
        self.data.overfit_batches = int(flags["overfit_batches"])
        probe = build_trainer(flags | in_steps(flags, 1))
        self.device, self.rank, self.ranks = probe.strategy.root_device, probe.global_rank, probe.world_size

    @cached_property
    def epoch(self) -> float:
        """Batches in one pass over the recordings that are trained on."""
        unseen = self.data.held_out(self.data.recordings())
        count = sum(recording.speaker not in unseen for recording in self.data.recordings())
        return count / self.data.batch_size / self.ranks

    @cached_property
    def steps(self) -> Flags:
        return in_steps(self.stage.config.trainer.as_dict(), self.epoch)

    @property
    def stopping_rule(self) -> str:
        """A stage that stopped early stays stopped for as long as this is the same."""
        flags = self.stage.as_dict()["trainer"]
        return digest([flags["callbacks"], flags["max_time"], self.steps["max_steps"]])

    def flags(self) -> Flags:
        """For a new trainer, with callbacks and a strategy of its own."""
        return dict(self.stage.build("trainer")) | self.steps | {"default_root_dir": self.folder}

    def settings(self) -> dict[str, Any]:
        return {"stage": self.name, "part": self.kind} | self.stage.as_dict() | self.run.sources()

    def find_checkpoint(self) -> None:
        """Take the checkpoint to go on from, if there is one, and refuse settings that it does not fit."""
        last, given = self.folder / LAST, self.run.ckpt_path
        if last.exists() or self.part_path.exists():
            began = self._same_settings(self.folder, self.run.sources()["init"])
            if given and str(given.resolve()) not in (str(last.resolve()), began.get("ckpt_path")):
                raise InputError(
                    f"{self.folder}: going on from {given} would overwrite it; give a new --output"
                )
        elif earlier := max(self.folder.glob("step-*.ckpt"), default=None):
            raise InputError(f"{last} is missing; copy {earlier.name} there, or give a new --output")
        elif given:
            self._same_settings(given.parent, recorded(given.parent).get("init"))
        if path := last if last.exists() else given:
            self.saved = Saved.read(path, self.run.parts)
            if self.saved.part.kind != self.kind:
                raise InputError(
                    f"{path}: a checkpoint of the {self.saved.part.kind} stage, not the {self.name}"
                )

    def pending(self) -> bool:
        """Whether to train. A part that cannot go on is kept, unless it is the very one asked for."""
        saved, fixed = self.saved, None
        if saved and (saved.step >= self.steps["max_steps"] or saved.stopped_under == self.stopping_rule):
            return False
        if not saved and self.part_path.exists():
            fixed = f"{self.part_path} has no checkpoint to go on from"
        elif self._held_by_backbone:
            fixed = (
                f"the backbone in {self.run.output} is trained on its {self.kind} part, which must not change"
            )
        if fixed and (self.stage is self.run.stages[-1] or not (saved or self.part_path.exists())):
            raise InputError(f"{fixed}; give a new --output, and --init to start from the run's weights")
        if fixed and self.rank == 0:
            log.info("The %s stage trains no further: %s", self.name, fixed)
        return not fixed

    @cached_property
    def start(self) -> Part | None:
        """The weights that training starts from, unless they are random."""
        if self.saved:
            return self.saved.part
        return (
            Part.load(self.run.init, self.kind)
            if self.run.init and (self.kind in KINDS or has_part(self.run.init, self.kind))
            else None
        )

    @property
    def source(self) -> Path:
        """Where saved weights are read from."""
        return self.saved.path if self.saved else self.run.init or self.run.model

    @cached_property
    def sample(self) -> SpeechData:
        return self.data.sample(self.device)

    @property
    def _held_by_backbone(self) -> bool:
        """Whether a backbone has begun to train on this stage's part."""
        return self.kind not in KINDS and (
            BACKBONE in begun_stages(self.run) or has_part(self.run.model, BACKBONE)
        )

    @cached_property
    def _sized(self) -> Stage:
        """The stage, with its networks as wide as the content that they will be given."""
        names = self.stage.content_widths
        return self.stage.changed(dict.fromkeys(names, self.sample.content_width())) if names else self.stage

    def module(self, parts: Mapping[str, Part], start: Part | None) -> Training[Any]:
        """A new module to train. It takes what it needs from `parts`, unless its checkpoint holds that."""
        torch.set_float32_matmul_precision("high" if self.stage.config.tf32 else "highest")
        stage = self._sized
        torch.manual_seed(stage.config.seed)
        module: Training[Any]
        if self.kind == VOCODER:
            module = stage.build("model")
        else:
            parts = dict(parts) | (self.saved.part.held() if self.saved else {})
            pretrained = {kind: self._needed(parts, kind) for kind in stage.needs}
            settings = {
                "pretrained": pretrained,
                "vocoder": parts.get(VOCODER),
                "compile": stage.config.compile,
            }
            module = BackboneTraining(**vars(stage.build("model")), **settings)
        if start is not None:
            try:
                if self.kind == BACKBONE:
                    require_same("features", start.features, self.data.features)
                module.start_from(start)
            except InputError as error:
                raise InputError(
                    f"{self.source}: not the network that the config describes: {error}"
                ) from None
        return module

    def _needed(self, parts: Mapping[str, Part], kind: str) -> Part:
        if kind not in parts:
            raise InputError(
                f"{self.run.output}: the backbone needs a {kind} part; run that stage, or give --parts"
            )
        trackers = self.data.features.pitch_tracker, parts[kind].features.pitch_tracker
        require_same(f"pitch tracker of the {kind} part", *trackers)
        return parts[kind]

    def begin(self) -> None:
        self.stage = self._sized
        with atomic(self.folder / CONFIG) as partial:
            partial.write_text(yaml.safe_dump(self.settings(), sort_keys=False))
        (self.folder / _UNSAVED).touch()

    def finish(self, part: Part) -> None:
        part.save(self.run.model)
        (self.folder / _UNSAVED).unlink(missing_ok=True)
        log.info("Saved %s", self.part_path)

    @property
    def unsaved(self) -> Part | None:
        """The checkpoint's part, if the model should have it and does not."""
        needed = self._held_by_backbone
        if self.saved and (not self.part_path.exists() or ((self.folder / _UNSAVED).exists() and not needed)):
            return self.saved.part
        return None

    def settle(self) -> None:
        """Finish a stage that has no steps left."""
        if self.saved:
            how = "stopped early" if self.saved.stopped_under else "ended"
            log.info("The %s stage %s at step %d", self.name, how, self.saved.step)
        if part := self.unsaved:
            self.finish(part)

    def _same_settings(self, folder: Path, init: str | None) -> dict[str, Any]:
        """The settings that the stage in `folder` began with, unless ours would change their meaning."""
        began, new = recorded(folder), _meaning(self.stage.as_dict() | {"init": init})
        old = _meaning(began) if began else new
        if all(old[name] == new[name] for name in old.keys() & new.keys()) and new.keys() - old.keys():
            # A setting that is not recorded had its default. The classes are ours, so none is imported.
            own = {name: began[name] for name in ("seed", "model", "data")}
            old |= _meaning(
                began | Stage.parse(self.name, self.stage.trained, type(self.data), [own], []).as_dict()
            )
        for name in old:
            if name in new and old[name] != new[name]:
                raise InputError(
                    f"{folder}: this run began with {name} = {old[name]}, not {new[name]}; "
                    f"give a new --output, or go on with --config {folder / CONFIG}"
                )
        return began


def recorded(folder: Path) -> dict[str, Any]:
    """The settings saved in a stage's folder, if there are any."""
    return read_settings(folder / CONFIG) if (folder / CONFIG).exists() else {}


def recorded_stages(run: Run) -> dict[Path, dict[str, Any]]:
    return {config.parent: recorded(config.parent) for config in run.output.glob(f"*/{CONFIG}")}


def begun_stages(run: Run) -> set[str]:
    """The kinds of part that the run has a checkpoint of."""
    return {
        began.get("part", "") for folder, began in recorded_stages(run).items() if (folder / LAST).exists()
    } - {""}


def _meaning(settings: dict[str, Any]) -> dict[str, Any]:
    leaves = _leaves({name: settings.get(name) for name in ("init", "seed", "model", "data")})
    return {name: value for name, value in leaves if name.rpartition(".")[2] not in _FREE_TO_CHANGE}


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting by its dotted name. A group stands as True, to differ from None."""
    for name, value in tree.items():
        if name == "class_path":
            value = value.rpartition(".")[2]  # A class may move to another module.
        yield prefix + name, isinstance(value, dict) or value
        if isinstance(value, dict):
            yield from _leaves(value, prefix if name == "init_args" else f"{prefix}{name}.")
