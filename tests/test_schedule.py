import pytest

from tests.helpers import dddmvc, logged


def test_an_extended_run_warms_up_from_the_rate_it_ended_at(tiny, trained, tmp_path):
    shared = [*tiny, "--parts", trained, "--output", tmp_path, "--model.optimisation.warmup_steps=0"]
    for steps in (2, 6):
        dddmvc("train", *shared, "--trainer.max_steps", steps)
    peak, _, *extended = logged(tmp_path / "dddm", "train/lr")
    assert [rate / peak for rate in extended] == pytest.approx([0.02, 0.03, 0.04, 0.05])
