"""Stopping on SIGTERM: at once, or during training at the end of the step, on all ranks together."""

import logging
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Any, NoReturn, Self

from lightning import Callback, LightningModule, Trainer

from dddmvc.training.tracking import close_wandb

STATUS = 128 + signal.SIGTERM
log = logging.getLogger(__name__)


class Termination(Callback):
    """Handles the signal within its `with` block. Every trainer there takes it as a callback."""

    def __init__(self) -> None:
        self._received = self._training = self.agreed = False
        self._launched: list[subprocess.Popen[bytes]] = []
        self._ranks: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        self._main = threading.current_thread() is threading.main_thread()
        if self._main:
            self._previous = signal.signal(signal.SIGTERM, self._receive)
        return self

    def __exit__(self, *error: object) -> None:
        if self._received or self.agreed:
            for rank in self._ranks:
                with suppress(subprocess.TimeoutExpired):  # It may be waiting in a collective.
                    rank.wait(20)
                rank.kill()
        if self._main:
            signal.signal(signal.SIGTERM, self._previous)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if launched := getattr(trainer.strategy.launcher, "procs", None):
            self._launched, self._ranks = launched, list(launched)

    def defer(self) -> None:
        """From now on, only note the signal."""
        self._training = True

    def poll(self, trainer: Trainer) -> bool:
        """Whether any rank has had the signal. All ranks must ask together."""
        self.agreed = self.agreed or trainer.strategy.reduce_boolean_decision(self._received, all=False)
        if self.agreed:
            self._launched.clear()  # Lightning kills every rank when one that it watches exits.
        return self.agreed

    def resume(self, trainer: Trainer) -> None:
        """Stop now if the signal has come, and at once whenever it does."""
        if self.poll(trainer):
            self.leave(trainer)
        self._training = False

    def leave(self, trainer: Trainer) -> NoReturn:
        if trainer.is_global_zero:
            log.warning("Stopped by SIGTERM and saved at step %d; run it again to go on", trainer.global_step)
        for logger in trainer.loggers:
            logger.save()
        close_wandb(STATUS)
        trainer.strategy.barrier()  # A scheduler may kill the other ranks when the first exits.
        raise SystemExit(STATUS)

    def _receive(self, *_: Any) -> None:
        again, self._received = self._received, True
        if not self._training and not again:
            self._launched.clear()
            for rank in self._ranks:
                rank.terminate()
            log.warning("Stopped by SIGTERM with nothing unsaved; run it again to go on")
            raise SystemExit(STATUS)
