"""Logging to CSV and to Weights & Biases."""

import logging
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import wandb
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from matplotlib.figure import Figure
from torch import Tensor
from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

from dddmvc.audio.frames import FRAME_RATE
from dddmvc.common.files import atomic
from dddmvc.data.crops import Tensors
from dddmvc.training.base import Training
from dddmvc.training.wandb_login import offer_for_sync, wandb_mode

_HELPER_GONE = (ConnectionError, HandleAbandonedError, MailboxClosedError)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tracking:
    """Where W&B files a run. Each stage is a W&B run of its own.

    Args:
        project: The W&B project.
        group: The W&B group. By default, the output folder's name.
    """

    project: str = "dddmvc"
    group: str | None = None


class _Board(WandbLogger):
    """Outlives W&B's helper process, which may get a SIGTERM before the last checkpoint is saved."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        del self._wandb_init["anonymous"]  # W&B warns of it.
        self._lost = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        try:
            if not self._lost:
                super().log_metrics(metrics, step)
        except _HELPER_GONE:
            self._lost = True
            log.warning("W&B's helper process has ended; the CSV log goes on")


def close_wandb(status: int) -> None:
    with suppress(*_HELPER_GONE):
        wandb.finish(status)
    if status:
        with suppress(SystemExit, *_HELPER_GONE):  # It would otherwise fail aloud at exit.
            wandb.teardown(status)


def loggers(folder: Path, tracking: Tracking, config: dict[str, Any], rank: int) -> list[Logger]:
    """A CSV log for each launch, and one W&B run that every launch in `folder` continues."""
    id_file, run = folder / "wandb-id", folder.resolve().parent.name
    if rank == 0 and not id_file.exists():
        with atomic(id_file) as partial:
            sweeping = "WANDB_SWEEP_ID" in os.environ
            partial.write_text(os.environ["WANDB_RUN_ID"] if sweeping else uuid.uuid4().hex[:12])
    board = _Board(
        name=f"{run}-{folder.name}",
        save_dir=folder,
        id=id_file.read_text() if id_file.exists() else None,
        project=tracking.project,
        group=tracking.group or run,
        job_type=folder.name,
        config=config,
        mode=wandb_mode(),
        resume="allow",
        settings=wandb.Settings(quiet=True),
    )
    return [CSVLogger(folder, name="csv"), board]


class OfferForSync(Callback):
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if wandb.run is not None:
            offer_for_sync(wandb.run)


class Throughput(Callback):
    """Logs seconds of speech trained on per second, and the share of time spent waiting for data."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ended = time.perf_counter()

    on_validation_end = on_train_start

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Tensors, batch_idx: int
    ) -> None:
        self._waited = time.perf_counter() - self._ended

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Tensors, batch_idx: int
    ) -> None:
        elapsed = time.perf_counter() - self._ended
        self._ended += elapsed
        speech = batch["mask"].numel() * trainer.world_size / FRAME_RATE
        speeds = {"speed/speech_per_second": speech / elapsed, "speed/data_wait": self._waited / elapsed}
        # Given a number, Lightning would copy it to the device, and wait for that.
        pl_module.log_dict({name: torch.full((), x, device=pl_module.device) for name, x in speeds.items()})


class ShowExamples(Callback):
    """Sends the module's examples for the first validation batch to W&B. A rehearsal only encodes them."""

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Tensors,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        boards = [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]
        if batch_idx or not trainer.is_global_zero or not isinstance(pl_module, Training):
            return
        pictures, sounds = pl_module.examples(batch)
        media: dict[str, Any] = {"val/pictures": wandb.Image(picture(pictures))}
        for name, (wave, rate) in sounds.items():
            media[f"val/audio/{name}"] = wandb.Audio(wave.float().clamp(-1, 1).numpy(force=True), rate)
        for board in boards[:1]:
            board.log_metrics(media, trainer.global_step)


def picture(panels: dict[str, Tensor]) -> Figure:
    """Stack (T, channels) panels, each on its own colour scale."""
    figure = Figure(figsize=(8, 1.7 * len(panels)), layout="constrained")
    for axes, (name, panel) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
        axes.imshow(panel.float().numpy(force=True).T, origin="lower", aspect="auto", cmap="magma")
        axes.set_title(name.replace("_", " "), loc="left", fontsize="medium")
    return figure
