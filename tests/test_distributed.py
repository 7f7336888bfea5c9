import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch

from dddmvc.training.checkpoints import read_checkpoint
from dddmvc.weights.parts import Model
from tests.helpers import ROOT, STAGES, dddmvc, logged

pytestmark = pytest.mark.distributed
TWO_RANKS = ["--trainer.devices=2", "--data.batch_size=2", "--trainer.callbacks+=tests.callbacks.DumpWeights"]


def start(*arguments, **environment):
    command, pipe = [sys.executable, "train.py", *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stderr=pipe, text=True)


def finish(process):
    stderr = process.communicate(timeout=600)[1]
    return subprocess.CompletedProcess(process.args, process.returncode, stderr=stderr)


def train(*arguments, **environment):
    return finish(start(*arguments, **environment))


def slurm(tasks, rank=0, port=None):
    names = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "PROCID": rank, "LOCALID": rank, "NODEID": 0}
    environment = {f"SLURM_{name}": str(value) for name, value in names.items()}
    return environment | ({"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)} if port else {})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ranks(stage):
    return [torch.load(stage / f"rank{rank}.pt") for rank in (0, 1)]


def test_two_ranks_agree_with_each_other_and_with_one_process(tiny, tmp_path):
    """Without mixup and self-conversion, which pair items within a rank. The ranks also build the cache."""
    shared = [
        *tiny,
        "--model.mixup=0",
        "--model.network.guidance=0",
        "--model.self_conversion=false",
        f"--data.cache={tmp_path / 'cache'}",
    ]
    result = train(*shared, "--output", tmp_path / "two", *TWO_RANKS)
    assert result.returncode == 0, result.stderr
    dddmvc("train", *shared, "--output", tmp_path / "one")
    for stage in STAGES:
        first, second = ranks(tmp_path / "two" / stage)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        one, two = (read_checkpoint(tmp_path / run / stage / "last.ckpt") for run in ("one", "two"))
        # Adam scales rounding noise up to a whole step where the true gradient is zero.
        weights = [
            {k: v for k, v in state.items() if "key.bias" not in k} for state in (first, one["state_dict"])
        ]
        torch.testing.assert_close(*weights, rtol=1e-4, atol=2e-5)
        moments = [
            torch.cat(
                [
                    s["exp_avg"].flatten()
                    for s in run["optimizer_states"][0]["state"].values()
                    if "exp_avg" in s
                ]
            )
            for run in (one, two)
        ]
        assert (moments[0] - moments[1]).norm() < 1e-3 * moments[0].norm()


def test_a_non_finite_loss_on_one_rank_reaches_no_weights(tiny, tmp_path):
    poison = "--trainer.callbacks+=tests.callbacks.PoisonRankOne"
    result = train(*tiny, "--output", tmp_path, *TWO_RANKS, poison)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Step 1 is skipped") == 2 * len(STAGES)
    for stage in STAGES:
        first, second = ranks(tmp_path / stage)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert all(value.isfinite().all() for value in first.values())


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_killed_run_ends_as_an_uninterrupted_one(tiny, trained, tmp_path, accumulate):
    """Nine utterances in batches of four put the checkpoint of step 3 in the middle of an epoch."""
    shared = [*tiny, "--parts", trained, "--trainer.max_steps=7", "--checkpoint_every=3"]
    shared += [
        "--model.network.speaker_encoder.dropout=0.1",
        f"--trainer.accumulate_grad_batches={accumulate}",
    ]
    fatal = [
        *shared,
        "--output",
        tmp_path / "killed",
        "--trainer.callbacks+=tests.callbacks.KillOnce",
        "--trainer.callbacks.step=4",
    ]
    assert train(*fatal).returncode == -signal.SIGKILL
    assert read_checkpoint(tmp_path / "killed" / "dddm" / "last.ckpt")["global_step"] == 3
    dddmvc("train", *fatal)
    dddmvc("train", *shared, "--output", tmp_path / "whole")
    resumed, whole = (read_checkpoint(tmp_path / run / "dddm" / "last.ckpt") for run in ("killed", "whole"))
    torch.testing.assert_close(resumed["state_dict"], whole["state_dict"], rtol=0, atol=0)
    torch.testing.assert_close(
        resumed["optimizer_states"][0]["state"], whole["optimizer_states"][0]["state"], rtol=0, atol=0
    )
    assert resumed["lr_schedulers"] == whole["lr_schedulers"]


def test_sigterm_to_a_whole_job_saves_and_the_run_ends_as_an_uninterrupted_one(tiny, trained, tmp_path):
    """One SLURM task uses both of its devices. The signal also reaches loader workers and W&B's service."""
    shared = [*tiny, "--stage=pitch", "--output", tmp_path]
    stop = "--trainer.callbacks+=tests.callbacks.TerminateOnce", "--trainer.callbacks.family=true"
    offline = {"WANDB_MODE": "offline", "WANDB_DIR": str(tmp_path), "WANDB_CACHE_DIR": str(tmp_path)}
    result = train(*shared, *TWO_RANKS, "--data.workers=1", *stop, **slurm(1), **offline)
    assert result.returncode == 143, result.stderr
    assert "on 2 x cpu" in result.stderr
    assert "Stopped by SIGTERM and saved at step 2" in result.stderr
    assert "Traceback" not in result.stderr
    assert len(logged(tmp_path / "pitch", "train/loss")) == 2
    assert not (tmp_path / "model").exists()
    dddmvc("train", *shared)
    ours, theirs = (read_checkpoint(run / "pitch" / "last.ckpt")["state_dict"] for run in (tmp_path, trained))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5)


def test_slurm_tasks_overcome_a_read_error_and_all_stop_when_one_is_signalled(tiny, tmp_path):
    arguments = [*tiny, "--stage=pitch", "--output", tmp_path / "run", f"--data.cache={tmp_path}", *TWO_RANKS]
    arguments += ["--trainer.callbacks+=tests.callbacks.RankOneMissesAFile"]
    arguments += ["--trainer.callbacks+=tests.callbacks.TerminateOnce", "--trainer.callbacks.rank=1"]
    port = free_port()
    results = list(map(finish, [start(*arguments, **slurm(2, rank, port)) for rank in (0, 1)]))
    assert [result.returncode for result in results] == [143, 143], results
    assert read_checkpoint(tmp_path / "run" / "pitch" / "last.ckpt")["global_step"] == 2
    assert (tmp_path / "run" / "pitch" / "listed1").read_text() == "9"


def test_fewer_slurm_tasks_than_devices_are_refused(tiny, tmp_path, monkeypatch):
    for name, value in slurm(2).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match="ntasks-per-node=2"):
        dddmvc("train", *tiny, "--output", tmp_path, "--trainer.devices=4")


def test_paper_and_its_discriminator_train_on_two_ranks_in_bfloat16(tiny_encoder, corpus, tmp_path):
    thin = {"init_args": {"width": 16}}
    priors = dict.fromkeys(["source_prior", "filter_prior", "source_denoiser", "filter_denoiser"], thin)
    stages = {
        "pitch": {"model": {"network": {"width": 8, "latent_width": 8}}},
        "vocoder": {"model": {"network": {"init_args": {"width": 32}}, "discriminator": {"width": 4}}},
        "dddm": {"model": {"network": priors}},
    }
    (tmp_path / "thin.yaml").write_text(json.dumps({"stages": stages}))
    data = [f"--data.root={corpus}", f"--data.cache={tmp_path}", f"--data.features.encoder={tiny_encoder}"]
    data += ["--data.features.block=2", "--data.cropping.frames=8", "--data.validation_batches=1"]
    steps = ["--trainer.max_steps=2", "--trainer.val_check_interval=2", "--trainer.accelerator=cpu"]
    configs = ["--config=paper", "--config=l40", "--config", tmp_path / "thin.yaml", "--data.workers=0"]
    result = train("fit", *configs, "--output", tmp_path / "run", *data, *steps, *TWO_RANKS)
    assert result.returncode == 0, result.stderr
    assert "is skipped" not in result.stderr
    for stage in STAGES:
        torch.testing.assert_close(*ranks(tmp_path / "run" / stage), rtol=0, atol=0)
    vocoder = read_checkpoint(tmp_path / "run" / "vocoder" / "last.ckpt")
    assert any(name.startswith("discriminator.") for name in vocoder["state_dict"])
    optimiser = vocoder["optimizer_states"][0]
    assert len(optimiser["state"]) == len(optimiser["param_groups"][0]["params"])  # All had a gradient.
    assert Model.load(tmp_path / "run").backbone.bfloat16


@pytest.mark.parametrize(
    ("training", "status", "requeued"),
    [
        ("trap 'exit 143' TERM; echo $$ >pid; kill -USR1 $PPID; while sleep 0.05; do :; done", 0, True),
        ("exit 0", 0, False),
        ("exit 1", 1, False),
    ],
)
def test_the_slurm_script_requeues_only_at_its_time_limit(tmp_path, training, status, requeued):
    programs = {"srun": f"echo $* >srun.log; {training}", "scancel": "kill $(cat pid)", "scontrol": "echo $*"}
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "9"} | slurm(4)
    script = [shutil.which("bash"), ROOT / "examples" / "train.slurm", "speech"]
    environment = job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (status, "requeue 7\n" * requeued)
    assert "--cpus-per-task=9" in (tmp_path / "srun.log").read_text()
