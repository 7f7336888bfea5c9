"""The callback that writes a stage's folder and its part of the model."""

import logging
import math
import shutil
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping

from dddmvc.common.files import atomic
from dddmvc.training.base import Training
from dddmvc.training.checkpoints import BEST, LAST, read_checkpoint
from dddmvc.training.jobs import StageRun
from dddmvc.training.stopping import Termination

_POLL_STEPS = 50
log = logging.getLogger(__name__)


class Keeper(Checkpoint):
    """Keeps the last checkpoint, a few before it and the best, and saves the part when training ends."""

    def __init__(self, job: StageRun, termination: Termination) -> None:
        self.job, self.termination, self.folder = job, termination, job.folder

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step, self._score, self._best = trainer.global_step, math.inf, math.inf
        if trainer.is_global_zero:
            self.job.begin()
            if (self.folder / BEST).exists() and self.job.saved:
                self._best = read_checkpoint(self.folder / BEST)["score"]
        self.termination.defer()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self.termination.agreed:
            self.termination.leave(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self._step:
            return  # Gradients are still accumulating.
        self._step, every = trainer.global_step, self.job.stage.config.checkpoint_every
        due = every > 0 and self._step % every == 0
        if (_may_wait(trainer) and self.termination.poll(trainer)) or due:
            trainer.save_checkpoint(self.folder / LAST)
        if due and trainer.is_global_zero:
            self._keep_a_copy()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        # A vocoder's whole loss may hold adversarial terms, which say nothing of how good it is.
        metrics = trainer.callback_metrics
        self._score = float(metrics["val/mel" if "val/mel" in metrics else "val/loss"])
        if trainer.strategy.broadcast(self._score < self._best):
            self._best = self._score
            trainer.save_checkpoint(self.folder / BEST)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Training)
        trainer.save_checkpoint(self.folder / LAST)
        if trainer.is_global_zero:
            if _stopped_early(trainer):
                stoppers = [c for c in trainer.early_stopping_callbacks if isinstance(c, EarlyStopping)]
                reason = " ".join(filter(None, (c.stopping_reason_message for c in stoppers)))
                log.info("Stopped early at step %d. %s", trainer.global_step, reason)
            self.job.finish(pl_module.part())
        self.termination.resume(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["score"] = self._score
        checkpoint["stopped_under"] = self.job.stopping_rule if _stopped_early(trainer) else None

    def _keep_a_copy(self) -> None:
        count, newest = self.job.stage.config.keep_checkpoints, self.folder / f"step-{self._step:08}.ckpt"
        if count > 0:
            with atomic(newest) as partial:
                shutil.copyfile(self.folder / LAST, partial)
            copies = sorted(self.folder.glob(f"step-{'[0-9]' * 8}.ckpt"))
            for old in copies[: copies.index(newest) + 1][:-count]:
                old.unlink()


def _may_wait(trainer: Trainer) -> bool:
    """Ranks on GPUs must wait for them to agree on anything, so they do that only when they log."""
    alone_or_on_cpus = trainer.world_size == 1 or trainer.strategy.root_device.type == "cpu"
    every = min(trainer.log_every_n_steps or _POLL_STEPS, _POLL_STEPS)  # type: ignore[attr-defined]
    return alone_or_on_cpus or trainer.global_step % every == 0


def _stopped_early(trainer: Trainer) -> bool:
    return trainer.should_stop and (trainer.min_steps or 0) <= trainer.global_step < trainer.max_steps
