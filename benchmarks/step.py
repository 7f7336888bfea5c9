"""The step that `train.py` takes with `paper`: padding, perturbation, loading and all."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from benchmarks.baseline import WholeEncoder, slow_down
from benchmarks.common import REFERENCE, SOURCE, speech
from dddmvc import save
from dddmvc.training.options import Launch
from dddmvc.training.pipeline import fit
from dddmvc.training.preset import plan


class Timer(Callback):
    """Notes when each step ends. Given the `whole` encoder, it makes the step the official one."""

    ends: list[float] = []  # noqa: RUF012
    whole: WholeEncoder | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.whole is not None:
            vars(pl_module)["_encoder"] = self.whole.to(pl_module.device)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.whole is not None:
            slow_down(pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.whole is not None:
            del vars(pl_module)["_encoder"]  # The steps are over, and validation needs the usual one.

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def write_corpus(folder: Path) -> None:
    """Lengths are log-normal about 4.5 s, so that one in five is shorter than a crop, much as in LibriTTS."""
    for take, duration in enumerate(np.exp(np.log(4.5) + 0.8 * np.linspace(-1.7, 1.2, 16))):
        save(folder / str(take % 2) / f"{take}.flac", speech(duration, take, (SOURCE, REFERENCE)[take % 2]))


def step_seconds(
    scratch: Path, device: torch.device, precision: str, whole: WholeEncoder | None = None
) -> float:
    """Of 32 crops on a GPU and 4 on a CPU, with the pitch part and the encoder of the model in `scratch`."""
    settings = {
        "data.root": str(scratch / "libritts"),
        "data.cache": str(scratch / "cache"),
        "data.features.encoder": str(scratch / "xls-r"),
        "data.validation_speakers": 0,
        "data.batch_size": 4 if device.type == "cpu" else 32,
        "trainer.accelerator": device.type,
        "trainer.devices": 1,
        "trainer.precision": precision,
        "trainer.fast_dev_run": 4 if device.type == "cpu" else 30,
        "trainer.enable_progress_bar": False,
        "trainer.callbacks": [{"class_path": f"{__name__}.Timer"}],
    }
    Timer.ends, Timer.whole = [], whole
    fit(plan(Launch(["paper"], parts=str(scratch / "paper"), output=scratch / "run", settings=settings)))
    return float(statistics.median(np.diff(Timer.ends)))
