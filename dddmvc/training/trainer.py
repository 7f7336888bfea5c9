"""Building Lightning's Trainer from the flags that a user gives it."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from dddmvc.common.devices import UNUSABLE_GPU, gpu_is_unusable, native_bfloat16
from dddmvc.common.errors import InputError
from dddmvc.training.checkpoints import AtomicCheckpointIO

Flags = dict[str, Any]
DEFAULT_FLAGS: Flags = {
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "val_check_interval": 1000,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
    "enable_model_summary": False,
}
_LIMITED = {
    "gradient_clip_val": ((None, 0), "use --model.optimisation.clip_norm"),
    "gradient_clip_algorithm": ((None, "norm"), "use --model.optimisation.clip_norm"),
    "default_root_dir": ((None,), "use --output"),
    "enable_checkpointing": ((None, True), "--trainer.fast_dev_run true trains without writing"),
    "barebones": ((False,), "a run needs its checkpoints"),
    "model_registry": ((None,), "use `dddmvc export`"),
    "use_distributed_sampler": ((False,), "each rank already reads its own crops"),
    "precision": (
        (None, 32, "32", "32-true", "bf16", "bf16-mixed", 16, "16", "16-mixed"),
        "use 32-true, bf16-mixed or 16-mixed",
    ),
}
"""Flags that work only with some values, and what to do instead."""


def check_flags(flags: Flags) -> None:
    for name, (allowed, advice) in _LIMITED.items():
        if flags[name] not in allowed:
            raise InputError(f"trainer.{name} cannot be {flags[name]}: {advice}")
    if flags["accelerator"] == "auto" and gpu_is_unusable():
        raise InputError(f"{UNUSABLE_GPU}, or give --trainer.accelerator cpu")
    if flags["overfit_batches"] % 1:
        raise InputError(f"trainer.overfit_batches cannot be {flags['overfit_batches']}: give a whole number")
    if not in_steps(flags, 1)["max_steps"]:
        raise InputError("trainer.max_steps or trainer.max_epochs must be at least 1")


def in_steps(flags: Flags, epoch: float) -> Flags:
    """What replaces the flags that count epochs, of `epoch` batches each. The crops never run out."""
    limit = flags["overfit_batches"] or flags["limit_train_batches"]
    if limit:
        epoch = limit if flags["overfit_batches"] or isinstance(limit, int) else limit * epoch

    def bounds(name: str) -> list[int]:
        epochs, steps = flags[f"{name}_epochs"] or 0, flags[f"{name}_steps"] or 0
        return [n for n in (steps, math.ceil(epochs * epoch / flags["accumulate_grad_batches"])) if n > 0]

    interval, every = flags["val_check_interval"], flags["check_val_every_n_epoch"]
    if every or isinstance(interval, float):
        interval = math.ceil(epoch * (every or 1) * (interval if isinstance(interval, float) else 1))
    return {
        "max_steps": min(bounds("max"), default=0),
        "min_steps": max(bounds("min"), default=None),
        "val_check_interval": interval,
        "max_epochs": -1,
        "min_epochs": None,
        "check_val_every_n_epoch": None,
        "limit_train_batches": None,
        "overfit_batches": 0,
        "fast_dev_run": False,
    }


class StageProgress(TQDMProgressBar):
    """One bar for a whole stage. Lightning's is set up as an epoch starts, which a resumed stage may skip."""

    def on_train_start(self, *_: Any) -> None:
        bar, each = self.init_train_tqdm(), self.trainer.accumulate_grad_batches
        bar.total = self.trainer.max_steps * each
        bar.n = bar.initial = bar.last_print_n = self.trainer.global_step * each
        self.train_progress_bar = bar

    def on_train_epoch_start(self, *_: Any, **__: Any) -> None:
        pass


def build_trainer(
    flags: Flags, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> Trainer:
    """The configured trainer, with these callbacks and loggers added to the user's."""
    flags = flags | {
        "callbacks": [*listed(flags["callbacks"]), *callbacks],
        "logger": [*listed(flags["logger"]), *loggers] or False,
        "plugins": [*listed(flags["plugins"]), AtomicCheckpointIO()],
    }
    own_bar = any(isinstance(callback, ProgressBar) for callback in flags["callbacks"])
    if flags["enable_progress_bar"] is not False and not own_bar:
        flags["callbacks"].append(StageProgress())
    if flags["precision"] is None:
        device = "cuda" if torch.cuda.is_available() and flags["accelerator"] != "cpu" else "cpu"
        flags["precision"] = "bf16-mixed" if native_bfloat16(torch.device(device)) else "32-true"
    if flags["accelerator"] == "auto" and not torch.cuda.is_available():
        flags["accelerator"] = "cpu"  # Apple's GPUs lack the float64 that the signal processing needs.
    try:
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in flags["plugins"]):
            flags["plugins"] += _slurm_environment()
        trainer = Trainer(**flags)
        _check_processes(trainer)
    except (MisconfigurationException, ValueError, RuntimeError, ImportError) as error:
        raise InputError(f"trainer: {' '.join(str(error).split())}") from None
    # Lightning's handlers start collectives in the middle of others. `Termination` takes their place.
    setattr(trainer._signal_connector, "register_signal_handlers", lambda: None)  # noqa: B010
    return trainer


def listed(given: Any) -> list[Any]:
    """The objects in a flag that takes one, several, or a boolean for the default."""
    return given if isinstance(given, list) else [given] if given and given is not True else []


def _slurm_environment() -> list[ClusterEnvironment]:
    """A lone SLURM task starts a process for each of its devices, as it would outside SLURM."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    return [LightningEnvironment() if os.environ["SLURM_NTASKS"] == "1" else SLURMEnvironment()]


def _check_processes(trainer: Trainer) -> None:
    strategy = trainer.strategy
    if isinstance(strategy, SingleDeviceStrategy):
        return
    if not isinstance(strategy, DDPStrategy) or strategy._start_method != "popen":
        raise InputError("this strategy is not supported; use ddp")
    assert strategy.cluster_environment is not None
    strategy.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    if trainer.world_size != trainer.num_devices * trainer.num_nodes:
        raise InputError(
            f"{trainer.world_size} tasks were started for {trainer.num_devices * trainer.num_nodes} devices; "
            "start one for each"
        )
