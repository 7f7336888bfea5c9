"""Running a preset's stages in turn, each resumed if it has begun, into one model folder.

Everything is checked, and a step of every stage is taken, before anything in the folder is written.
"""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from dddmvc.backbones.base import BACKBONE
from dddmvc.common.errors import InputError
from dddmvc.training.checkpoints import LAST, Saved
from dddmvc.training.folder import available, borrowed, claimed
from dddmvc.training.jobs import StageRun, recorded
from dddmvc.training.keeper import Keeper
from dddmvc.training.preset import Run
from dddmvc.training.rehearsal import rehearse
from dddmvc.training.stopping import Termination
from dddmvc.training.tracking import OfferForSync, ShowExamples, Throughput, close_wandb, loggers
from dddmvc.training.trainer import build_trainer
from dddmvc.training.wandb_login import wandb_mode
from dddmvc.weights.parts import KINDS, VOCODER, Part, has_part

log = logging.getLogger(__name__)
_ADVICE_THAT_DOES_NOT_APPLY = (
    "does not have many workers",
    "exists and is not empty",
    "module.s. in eval mode",
    "resuming from a checkpoint that ended before",
    "sync_dist=True",
    "LeafSpec",
    "Grad strides do not match",
    "persistent_workers",
    "all_gather is deprecated",
    "The dirpath has changed",
    "Total length of `list` across ranks is zero",
    "callbacks used to create the checkpoint",
)


def fit(run: Run) -> None:
    with _quiet(), Termination() as termination:
        jobs = [StageRun(run, stage) for stage in run.stages]
        if len({job.ranks for job in jobs}) > 1:
            raise InputError("trainer.devices differs between stages; run them one at a time with --stage")
        if any(stage.config.trainer.fast_dev_run for stage in run.stages):
            _try_out(run, jobs, termination)
        else:
            with claimed(run) if jobs[0].rank == 0 else nullcontext():
                _fit(run, jobs, termination)


def validate(run: Run) -> None:
    """Print the validation losses of the run's weights, or of `--ckpt_path` or `--init`."""
    run = _without_own_start(run)
    with _quiet():
        jobs = {job: start for stage in run.stages if (start := _weights(job := StageRun(run, stage)))}
        if not jobs:
            raise InputError(f"{run.output}: nothing to validate; give --output, --ckpt_path or --init")
        for job, start in jobs.items():
            if not job.data.held_out(job.data.recordings()):
                raise InputError(f"{job.data}: no speaker is held out; set --data.validation_speakers")
            log.info("Validating the %s part of %s", job.kind, job.source)
            flags = job.flags() | {"logger": None, "callbacks": None, "enable_checkpointing": False}
            build_trainer(flags).validate(job.module(start.held(), start), datamodule=job.data)


def _without_own_start(run: Run) -> Run:
    """The arguments of `fit` name what a run began from, but it is the run that is meant."""
    began, given = recorded(run.output / run.stages[-1].name), run.sources()
    if began and all(given[name] in (None, began.get(name)) for name in ("init", "ckpt_path")):
        return Run(run.stages, run.output, None, None)
    return run


def _weights(job: StageRun) -> Part | None:
    checkpoint = job.run.ckpt_path or job.folder / LAST
    if job.run.ckpt_path or (checkpoint.exists() and not job.run.init):
        job.saved = Saved.read(checkpoint, job.run.parts)
    return job.start or (Part.load(job.run.model, job.kind) if job.part_path.exists() else None)


def _try_out(run: Run, jobs: list[StageRun], termination: Termination) -> None:
    rehearse(jobs, available(run, _used(jobs) - {job.kind for job in jobs}), termination)
    if jobs[0].rank == 0:
        log.info("Every stage ran. With fast_dev_run, nothing is saved.")


def _fit(run: Run, jobs: list[StageRun], termination: Termination) -> None:
    for job in jobs:
        job.find_checkpoint()
    pending = [job for job in jobs if job.pending()]
    settled = [job for job in jobs if job not in pending]
    taken = borrowed(run)
    wanted = _used(pending) | {kind for kind in KINDS if has_part(run.model, kind)}
    kept = available(run, wanted - taken.keys() - {job.kind for job in pending}) | taken
    kept |= {job.kind: job.unsaved for job in settled if job.unsaved}
    wandb_mode()
    rehearse(pending, kept, termination)
    for job in settled:
        if job.saved:
            job.data.index(job.device, job.rank, job.ranks)
            job.data.load_state_dict(job.saved.data)

    if jobs[0].rank == 0:
        for part in taken.values():
            part.save(run.model)
        for job in settled:
            job.settle()
    for job in pending:
        try:
            kept[job.kind] = _train(job, kept, termination)
        finally:
            close_wandb(int(sys.exception() is not None))


def _used(jobs: list[StageRun]) -> set[str]:
    """The kinds of part that the jobs read."""
    return {kind for job in jobs if job.kind == BACKBONE for kind in (VOCODER, *job.stage.needs)}


def _train(job: StageRun, parts: dict[str, Part], termination: Termination) -> Part:
    flags, own = job.flags(), []
    if flags["logger"] is not False:
        own = loggers(job.folder, job.stage.config.wandb, job.settings(), job.rank)
    trainer = build_trainer(
        flags, [OfferForSync(), Throughput(), ShowExamples(), Keeper(job, termination)], own
    )
    if job.rank == 0:
        log.info("%s the %s stage in %s", "Resuming" if job.saved else "Starting", job.name, job.folder)
    module = job.module(parts, job.start)
    trainer.fit(module, datamodule=job.data, ckpt_path=job.saved.path if job.saved else None)
    return module.part()


@contextmanager
def _quiet() -> Iterator[None]:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)
    with warnings.catch_warnings():
        for message in _ADVICE_THAT_DOES_NOT_APPLY:
            warnings.filterwarnings("ignore", f".*{message}")
        yield
