"""Callbacks that the distributed tests hand to train.py."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import torch
from lightning import Callback

from dddmvc.data.module import SpeechData


class DumpWeights(Callback):
    def on_train_end(self, trainer, module):
        torch.save(module.state_dict(), Path(trainer.default_root_dir) / f"rank{trainer.global_rank}.pt")


class KillOnce(Callback):
    """SIGKILL in the middle of a DDDM step, the first time it comes."""

    def __init__(self, step: int):
        self.step = step

    def on_before_backward(self, trainer, module, loss):
        marker = Path(trainer.default_root_dir) / "killed"
        if module.kind == "backbone" and trainer.global_step == self.step and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


class PoisonRankOne(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_rank == 1 and trainer.global_step == 1:
            for name in ("pitch", "mel", "wave"):
                batch[name][:] = torch.nan


class TerminateOnce(Callback):
    """SIGTERM in the middle of a step: to one rank, or as a scheduler does, to it and all that it started."""

    def __init__(self, rank: int = 0, family: bool = False):
        self.rank, self.family = rank, family

    def on_before_backward(self, trainer, module, loss):
        if trainer.global_rank == self.rank and trainer.global_step == 1:
            for process in [os.getpid(), *(descendants(os.getpid()) if self.family else [])]:
                with suppress(ProcessLookupError):  # A short-lived one may have ended since it was listed.
                    os.kill(process, signal.SIGTERM)


class RankOneMissesAFile(Callback):
    """Its first listing lacks a recording, as after a passing read error."""

    def __init__(self):
        prepare, failed = SpeechData.prepare, []

        def flaky(data, recordings, device, rank=0, ranks=1):
            utterances = prepare(data, recordings, device, rank, ranks)
            if rank == 1 and len(recordings) == 12 and not failed:
                failed.append(utterances.pop())
            return utterances

        if prepare.__name__ != "flaky":
            SpeechData.prepare = flaky

    def on_train_start(self, trainer, module):
        count = len(trainer.datamodule.training.utterances)
        (Path(trainer.default_root_dir) / f"listed{trainer.global_rank}").write_text(str(count))


def descendants(process):
    listed = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for file in listed for child in file.read_text().split()]
    return children + [below for child in children for below in descendants(child)]
