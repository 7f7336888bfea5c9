"""Callbacks that the distributed tests hand to train.py."""

import os
import signal
from pathlib import Path

import torch
from lightning import Callback


class DumpWeights(Callback):
    def on_train_end(self, trainer, module):
        torch.save(module.state_dict(), Path(trainer.default_root_dir) / f"rank{trainer.global_rank}.pt")


class KillOnce(Callback):
    """SIGKILL in the middle of a DDDM step, the first time it comes."""

    def __init__(self, step: int):
        self.step = step

    def on_before_backward(self, trainer, module, loss):
        marker = Path(trainer.default_root_dir) / "killed"
        if module.kind == "dddm" and trainer.global_step == self.step and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


class PoisonRankOne(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_rank == 1 and trainer.global_step == 1:
            batch["pitch"][:], batch["mel"][:] = torch.nan, torch.nan
