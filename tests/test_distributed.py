import signal
import subprocess
import sys

import pytest
import torch

from dddmvc.training.checkpoints import read_checkpoint
from tests.helpers import ROOT, dddmvc

pytestmark = pytest.mark.distributed
STAGES = ["pitch", "vocoder", "dddm"]
TWO_RANKS = ["--trainer.devices=2", "--data.batch_size=2", "--trainer.callbacks+=tests.callbacks.DumpWeights"]


def train(*arguments):
    command = [sys.executable, "train.py", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def ranks(stage):
    return [torch.load(stage / f"rank{rank}.pt") for rank in (0, 1)]


def test_two_ranks_agree_with_each_other_and_with_one_process(tiny, tmp_path):
    """Without mixup, whose partners come from a rank's own batch. The ranks also build the cache."""
    shared = [*tiny, "--model.mixup=0", f"--data.cache={tmp_path / 'cache'}"]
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
