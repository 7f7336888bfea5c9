"""Stopping on SIGTERM or Ctrl-C: at once, or in training after the step, on all ranks together."""

import logging
import signal
import subprocess
import threading
from contextlib import suppress
from types import FrameType
from typing import NoReturn, Self

from lightning import Callback, LightningModule, Trainer

from dddmvc.training.tracking import close_wandb

log = logging.getLogger(__name__)


class Termination(Callback):
    """Handles the signals within its `with` block. Every trainer there takes it as a callback."""

    def __init__(self) -> None:
        self._received: signal.Signals | None = None
        self._deferring = self.agreed = False
        self._launched: list[subprocess.Popen[bytes]] = []
        self._ranks: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        main = threading.current_thread() is threading.main_thread()
        heeded = [
            s for s in (signal.SIGTERM, signal.SIGINT) if main and signal.getsignal(s) != signal.SIG_IGN
        ]
        self._previous = {number: signal.signal(number, self._receive) for number in heeded}
        return self

    def __exit__(self, *error: object) -> None:
        self.defer()
        if self._received or self.agreed:
            for rank in self._ranks:
                with suppress(subprocess.TimeoutExpired):  # It may be waiting in a collective.
                    rank.wait(20)
                rank.kill()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if launched := getattr(trainer.strategy.launcher, "procs", None):
            self._launched, self._ranks = launched, list(launched)

    def defer(self) -> None:
        """From now on, only note the signal."""
        self._deferring = True

    def poll(self, trainer: Trainer) -> bool:
        """Whether any rank has had the signal. All ranks must ask together."""
        self.agreed = self.agreed or trainer.strategy.reduce_boolean_decision(bool(self._received), all=False)
        if self.agreed:
            self._launched.clear()  # Lightning kills every rank when one that it watches exits.
        return self.agreed

    def resume(self, trainer: Trainer) -> None:
        """Stop now if the signal has come, and at once whenever it does."""
        if self.poll(trainer):
            self.leave(trainer)
        self._deferring = False

    def leave(self, trainer: Trainer) -> NoReturn:
        cause = self._received or signal.SIGTERM
        if trainer.is_global_zero:
            step = trainer.global_step
            log.warning("Stopped by %s and saved at step %d; run it again to go on", cause.name, step)
        for logger in trainer.loggers:
            logger.save()
        close_wandb(128 + cause)
        trainer.strategy.barrier()  # A scheduler may kill the other ranks when the first exits.
        raise SystemExit(128 + cause)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        impatient = self._received == number == signal.SIGINT
        self._received = signal.Signals(number)
        if impatient or not self._deferring:
            self.defer()
            self._launched.clear()
            for rank in self._ranks:
                rank.terminate()
            log.warning("Stopped by %s; run it again to go on", self._received.name)
            raise SystemExit(128 + number)
