"""A run's folder as a whole: who may write to it, and the parts that it takes from another model."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from dddmvc.backbones.base import BACKBONE
from dddmvc.common.errors import InputError
from dddmvc.training.jobs import begun_stages, recorded_stages
from dddmvc.training.preset import Run
from dddmvc.weights.container import checksum
from dddmvc.weights.parts import KINDS, Part, has_part, part_path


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


def borrowed(run: Run) -> dict[str, Part]:
    """The vocoder or backbone that the run lacks and does not train. None is ever replaced."""
    if run.parts is None:
        return {}
    own = {stage.kind for stage in run.stages} | begun_stages(run)
    if own - set(KINDS):
        own.add(BACKBONE)  # The run is training a part for a backbone of its own.
    offered = [kind for kind in KINDS if kind not in own and has_part(run.parts, kind)]
    earlier = {began.get(name) for began in recorded_stages(run).values() for name in ("init", "parts")}
    for kind in offered if str(run.parts.resolve()) not in earlier else ():
        if has_part(run.model, kind) and not _same(Part.load(run.model, kind), Part.load(run.parts, kind)):
            raise InputError(
                f"{run.output}: it already has another {kind} part than {run.parts}; "
                f"give a new --output, or keep its own with --parts {run.output}"
            )
    return {kind: Part.load(run.parts, kind) for kind in offered if not has_part(run.model, kind)}


def available(run: Run, kinds: set[str]) -> dict[str, Part]:
    """Those parts that exist: the run's own, or else `--parts`'s. A backbone keeps those of `--init`."""
    found = {}
    for kind in kinds:
        folders = filter(None, [run.model, None if kind in KINDS else run.init, run.parts])
        if folder := next((folder for folder in folders if has_part(folder, kind)), None):
            found[kind] = Part.load(folder, kind)
    return found


def _same(first: Part, second: Part) -> bool:
    ours, theirs = ((part.header(), checksum(part.network.state_dict())) for part in (first, second))
    return ours == theirs
