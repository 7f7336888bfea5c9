"""Training on several devices from within a program, which Lightning would start again for each."""

import os
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch.multiprocessing
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from dddmvc.common import plugins
from dddmvc.common.errors import InputError, describe
from dddmvc.training.pipeline import fit
from dddmvc.training.preset import Run


def rank_count(run: Run) -> int:
    devices = str(run.stages[-1].config.trainer.devices)
    if not devices.isdigit():
        raise InputError(f"trainer.devices is {devices}, but here it must be the number of devices")
    return int(devices)


def fit_on_ranks(planned: Callable[[], Run]) -> None:
    """Train in a process for each device. Each plans the run for itself, so `planned` must pickle."""
    faults: SimpleQueue[str] = torch.multiprocessing.get_context("spawn").SimpleQueue()
    shared = planned, find_free_network_port(), plugins.LOADED, faults
    try:
        torch.multiprocessing.spawn(_rank, shared, rank_count(planned()))  # type: ignore[attr-defined, no-untyped-call]
    except torch.multiprocessing.ProcessExitedException as error:  # type: ignore[attr-defined]
        if faults.empty():
            raise InputError(f"training stopped: {error}") from None
        raise InputError(faults.get()) from None


def _rank(
    rank: int, planned: Callable[[], Run], port: int, loaded: list[str], faults: SimpleQueue[str]
) -> None:
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    plugins.load_plugins(loaded)
    try:
        fit(planned())
    except (InputError, OSError) as error:
        faults.put(describe(error))
        raise SystemExit(1) from None
