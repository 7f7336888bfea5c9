"""Taking a step of every stage on a few recordings, so that a run that would fail does so at once."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from dddmvc.common.errors import InputError
from dddmvc.training.jobs import StageRun
from dddmvc.training.stopping import Termination
from dddmvc.training.tracking import ShowExamples
from dddmvc.training.trainer import build_trainer, listed
from dddmvc.weights.parts import KINDS, Model, Part

log = logging.getLogger(__name__)


def rehearse(jobs: list[StageRun], kept: dict[str, Part], termination: Termination) -> None:
    """Check that the jobs' parts train, and make a model with those that are `kept`. Print the plan."""
    parts, lines = dict(kept), []
    with TemporaryDirectory() as scratch:
        for job in jobs:
            trainer, parts[job.kind] = _step(job, parts, Path(scratch), termination)
            lines += _plan(job, trainer) if job.rank == 0 else []
    if parts.keys() >= set(KINDS):
        try:
            Model(**{kind: parts[kind] for kind in KINDS})
        except InputError as error:
            raise InputError(f"the parts would not belong together: {error}") from None
    for line in filter(None, dict.fromkeys(lines)):
        log.info("%s", line)


def _step(
    job: StageRun, parts: dict[str, Part], scratch: Path, termination: Termination
) -> tuple[Trainer, Part]:
    """Train and validate. Only `fast_dev_run` shows progress, and runs the user's callbacks."""
    flags, asked = job.flags(), int(job.stage.config.trainer.fast_dev_run)
    steps, callbacks = asked or 1, listed(flags["callbacks"])
    batches = steps * flags["accumulate_grad_batches"]
    flags |= {
        "max_steps": steps,
        "val_check_interval": batches,
        "limit_val_batches": 1,
        "callbacks": [callback for callback in callbacks if asked and not isinstance(callback, Checkpoint)],
        "enable_checkpointing": False,
        "default_root_dir": scratch,
    } | dict.fromkeys(["min_steps", "max_time", "logger"])
    if not asked:
        flags |= {"enable_progress_bar": False, "enable_model_summary": False, "profiler": None}
    trainer, module = build_trainer(flags, [termination, ShowExamples()]), job.module(parts, job.start)
    job.sample.overfit_batches = batches
    trainer.fit(module, datamodule=job.sample)
    for callback in callbacks:
        if (name := getattr(callback, "monitor", None)) and name not in {*trainer.callback_metrics, "step"}:
            logged = ", ".join(sorted(trainer.callback_metrics))
            raise InputError(
                f"{job.name} stage: a callback monitors {name}, but only these are logged: {logged}"
            )
    part = module.part()
    part.header()  # A class that cannot be saved says so.
    return trainer, part


def _plan(job: StageRun, trainer: Trainer) -> list[str]:
    data, (hours, features) = job.data, job.data.estimate(job.sample)
    recordings, first, last = data.recordings(), job.saved.step if job.saved else 0, job.steps["max_steps"]
    accumulate = trainer.accumulate_grad_batches
    tensors = [*trainer.lightning_module.state_dict().values()]
    tensors += [value for own in trainer.optimizers[0].state.values() for value in own.values()]
    checkpoints = sum(t.nbytes for t in tensors if torch.is_tensor(t)) * (
        job.stage.config.keep_checkpoints + 2
    )
    return [
        f"Corpus: {len(recordings)} recordings of {len({r.speaker for r in recordings})} speakers, "
        f"about {hours:.3g} hours. Held out: {', '.join(sorted(data.held_out(recordings))) or 'nobody'}",
        f"Left out: {data.left_out} recordings of dev and test sets (--data.test_sets)" * bool(data.left_out),
        f"Free disk: {_free(data.cache.folder)} for features, {_free(job.folder)} for checkpoints",
        f"{job.name}: steps {first} to {last} ({last * accumulate / job.epoch:.1f} epochs), "
        f"{data.batch_size * job.ranks * accumulate} crops a step on {job.ranks} x {job.device.type} "
        f"in {trainer.precision}; features take about {_size(features)}, checkpoints {_size(checkpoints)}",
    ]


def _free(folder: Path) -> str:
    return _size(shutil.disk_usage(next(p for p in (folder, *folder.absolute().parents) if p.exists())).free)


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
