"""A run's folder as a whole: who may write to it, and the parts that it takes from another model."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dddmvc.errors import InputError
from dddmvc.files import atomic
from dddmvc.training.checkpoints import LAST
from dddmvc.training.jobs import recorded
from dddmvc.training.preset import Run
from dddmvc.weights.parts import KINDS, part_path


@contextmanager
def claimed(run: Run) -> Iterator[None]:
    """Keep other trainings out of the run's folder. If nothing is written, nothing is left behind."""
    if run.init is not None and run.init.resolve() == run.model.resolve():
        raise InputError(f"{run.init}: fine-tuning would overwrite this model; give a new --output")
    if any(part_path(run.output, kind).exists() for kind in KINDS):
        raise InputError(f"{run.output}: a model's folder cannot hold a run; give a new --output")
    new, lock = not run.output.exists(), run.output / ".lock"
    run.output.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{run.output}: another training is running in it") from None
    try:
        with held:
            yield
    finally:
        if set(run.output.iterdir()) <= {lock}:
            lock.unlink(missing_ok=True)
            if new:
                run.output.rmdir()


def borrowed(run: Run) -> dict[str, Path]:
    """The folder that supplies each part that the run lacks and does not train. None is ever replaced."""
    if run.parts is None:
        return {}
    own = {stage.kind for stage in run.stages} | {k for k in KINDS if (run.output / k / LAST).exists()}
    if "pitch" in own:
        own.add("dddm")  # Another model's DDDM reads another codebook.
    offered = [kind for kind in KINDS if kind not in own and part_path(run.parts, kind).exists()]
    earlier = {recorded(run.output / kind).get(name) for kind in KINDS for name in ("init", "parts")}
    for kind in offered if str(run.parts.resolve()) not in earlier else ():
        ours = part_path(run.model, kind)
        if ours.exists() and not filecmp.cmp(ours, part_path(run.parts, kind), shallow=False):
            raise InputError(
                f"{run.output}: it already has another {kind} part than {run.parts}; "
                f"give a new --output, or keep its own with --parts {run.output}"
            )
    return {kind: run.parts for kind in offered if not part_path(run.model, kind).exists()}


def copy_parts(sources: dict[str, Path], model: Path) -> None:
    for kind, source in sources.items():
        with atomic(part_path(model, kind)) as partial:
            shutil.copyfile(part_path(source, kind), partial)
