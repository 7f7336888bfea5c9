"""Running a preset's stages in turn, each resumed if it has begun, into one model folder."""

import logging
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import wandb
import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from dddmvc.devices import native_bfloat16
from dddmvc.errors import InputError
from dddmvc.files import atomic
from dddmvc.training.checkpoints import LAST, AtomicCheckpointIO
from dddmvc.training.preset import Run, Stage
from dddmvc.training.tracking import OfferForSync, ShowExamples, Throughput, loggers
from dddmvc.weights.parts import KINDS, Part, part_path, require_same

log = logging.getLogger(__name__)
_FREE_TO_CHANGE = {
    "root",
    "cache",
    "workers",
    "batch_size",
    "validation_batches",
    "parts",
    "steps",
    "sampler",
    "temperature",
    "guidance",
    "pause_db",
    "postfilter",
    "trust",
}
_ADVICE_THAT_DOES_NOT_APPLY = (
    "does not have many workers",
    "exists and is not empty",
    "module.s. in eval mode",
    "resuming from a checkpoint that ended before",
    "sync_dist=True",
    "LeafSpec",
    "The dirpath has changed",
    "Total length of `list` across ranks is zero",
)


def fit(run: Run) -> None:
    if run.init is not None and run.init.resolve() == run.model.resolve():
        raise InputError(f"{run.init}: fine-tuning would overwrite this model; give a new --output")
    if run.parts is not None:
        _copy_untrained_parts(run, run.parts)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in _ADVICE_THAT_DOES_NOT_APPLY:
            warnings.filterwarnings("ignore", f".*{message}")
        for stage in run.stages:
            try:
                _fit_stage(run, stage)
            finally:
                wandb.finish(int(sys.exception() is not None))


def _fit_stage(run: Run, stage: Stage) -> None:
    folder, settings = (
        run.output / stage.kind,
        stage.as_dict() | {"init": run.init and str(run.init.resolve())},
    )
    checkpoint = folder / LAST
    _record(settings, folder, resuming=checkpoint.exists())
    torch.manual_seed(stage.config.seed)
    built = stage.parser.instantiate(stage.config)
    if run.init is not None:
        start = Part.load(run.init, stage.kind)
        try:
            if stage.kind == "dddm":
                require_same("features", start.features, built.data.features)
            built.model.start_from(start)
        except InputError as error:
            raise InputError(f"{run.init}: not the network that the config describes: {error}") from None

    trainer = _trainer(
        dict(built.trainer), folder, stage.config.checkpoint_every, loggers(folder, built.wandb, settings)
    )
    if trainer.is_global_zero:
        log.info(
            "%s the %s stage in %s", "Resuming" if checkpoint.exists() else "Starting", stage.kind, folder
        )
    trainer.fit(built.model, datamodule=built.data, ckpt_path=checkpoint if checkpoint.exists() else None)
    trainer.save_checkpoint(checkpoint)
    if trainer.is_global_zero:
        built.model.part().save(run.model)
        log.info("Saved %s", part_path(run.model, stage.kind))
    trainer.strategy.barrier()


def _trainer(
    settings: dict[str, Any], folder: Path, checkpoint_every: int, own_loggers: list[Any]
) -> Trainer:
    """The configured trainer, with this project's callbacks, loggers and plugin added."""
    saver = ModelCheckpoint(
        folder, Path(LAST).stem, every_n_train_steps=checkpoint_every, enable_version_counter=False
    )
    additions = {
        "callbacks": [OfferForSync(), Throughput(), ShowExamples(), saver],
        "logger": own_loggers,
        "plugins": [AtomicCheckpointIO()],
    }
    for name, added in additions.items():
        given = settings[name] if settings[name] and settings[name] is not True else []
        settings[name] = (given if isinstance(given, list) else [given]) + added
    if settings["precision"] is None:
        device = "cuda" if torch.cuda.is_available() and settings["accelerator"] != "cpu" else "cpu"
        settings["precision"] = "bf16-mixed" if native_bfloat16(torch.device(device)) else "32-true"
    if settings["accelerator"] == "auto" and not torch.cuda.is_available():
        settings["accelerator"] = "cpu"  # Apple's GPUs lack the float64 that the signal processing needs.
    settings["default_root_dir"] = folder
    return Trainer(**settings)


def _record(settings: dict[str, Any], folder: Path, resuming: bool) -> None:
    """Save a stage's settings, refusing to continue a run whose meaning they would change."""
    path = folder / "config.yaml"
    if resuming and path.exists():
        old, new = (
            dict(_leaves({k: s.get(k) for k in ("init", "seed", "model", "data")}))
            for s in (yaml.safe_load(path.read_bytes()), settings)
        )
        changed = [
            name
            for name in old
            if name in new and old[name] != new[name] and name.rpartition(".")[2] not in _FREE_TO_CHANGE
        ]
        if changed:
            name = changed[0]
            raise InputError(
                f"{folder}: this run began with {name} = {old[name]}, not {new[name]}; give a new --output"
            )
    with atomic(path) as partial:
        partial.write_text(yaml.safe_dump(settings, sort_keys=False))


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting by its dotted name. A group stands as True, to differ from None."""
    for name, value in tree.items():
        yield prefix + name, isinstance(value, dict) or value
        if isinstance(value, dict):
            yield from _leaves(value, prefix if name == "init_args" else f"{prefix}{name}.")


def _copy_untrained_parts(run: Run, model: Path) -> None:
    for kind in set(KINDS) - {stage.kind for stage in run.stages}:
        if part_path(model, kind).exists() and not (run.output / kind / LAST).exists():
            with atomic(part_path(run.model, kind)) as partial:
                shutil.copyfile(part_path(model, kind), partial)
