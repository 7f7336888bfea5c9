"""The `paper` step as a GPU would feel it, counted on the CPU."""

import json
import math

import pytest
import torch
from lightning import Callback
from torch.utils._python_dispatch import TorchDispatchMode

from dddmvc.training.checkpoints import read_checkpoint
from dddmvc.weights.parts import Model
from tests.helpers import dddmvc

WAITS = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "equal", "is_nonzero", "lift_fresh")
"""On a GPU these wait for it: they read a value, size their result by values, or copy from a Python list."""
STEPS = []


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if (
            name.startswith("index")
            and isinstance(args[1], list)
            and any(i is not None and i.dtype == torch.bool for i in args[1])
        ):
            name = "nonzero"
        self.seen.append((name, [tuple(x.shape) for x in args if torch.is_tensor(x)]))
        return function(*args, **(kwargs or {}))


class Record(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        self.mode = Operations()
        self.mode.__enter__()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.mode.__exit__(None, None, None)
        STEPS.append((batch["mask"].sum(1).tolist(), self.mode.seen))


class Poison(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 1:
            batch["mel"][:] = torch.nan


@pytest.fixture(scope="module")
def paper(tiny_encoder, corpus, trained, tmp_path_factory):
    folder, thin = tmp_path_factory.mktemp("paper"), {"init_args": {"width": 8, "style_width": 16}}
    network = dict.fromkeys(["source_prior", "filter_prior", "source_denoiser", "filter_denoiser"], thin)
    features = {"encoder": str(tiny_encoder), "block": 2, "pitch_tracker": "swiftf0"}
    stage = {
        "model": {"network": network | {"speaker_encoder": {"width": 16}}},
        "data": {
            "root": str(corpus),
            "cache": str(folder),
            "features": features,
            "batch_size": 3,
            "cropping": {"frames": 64},
        },
        "trainer": {"max_steps": 4, "accelerator": "cpu", "enable_progress_bar": False},
    }
    (folder / "thin.yaml").write_text(json.dumps({"stages": {"backbone": stage}}))
    return "train", "fit", "--config=paper", "--config", folder / "thin.yaml", "--parts", trained


@pytest.fixture(scope="module")
def steps(paper, tmp_path_factory):
    """All but the first, which makes the optimiser's state."""
    dddmvc(*paper, "--output", tmp_path_factory.mktemp("run"), f"--trainer.callbacks+={__name__}.Record")
    return STEPS[1:]


def test_shapes_do_not_depend_on_the_lengths(steps):
    assert len({tuple(sorted(lengths)) for lengths, _ in steps}) > 1
    assert all(operations == steps[0][1] for _, operations in steps)


def test_the_encoder_runs_once(steps):
    for _, operations in steps:
        products = [shapes[-2] for name, shapes in operations if name.startswith(("mm", "addmm", "bmm"))]
        # Its first layer reads windows of 10 samples, every 5.
        windows = [math.prod(shape[:-1]) for shape in products if shape[-1] == 10]
        assert windows == [3 * ((64 * 320 + 80) // 5 - 1)]


def test_nothing_waits_for_the_device(steps):
    for _, operations in steps:
        waits = [
            name for name, _ in operations if name.lstrip("_").startswith(tuple(w.lstrip("_") for w in WAITS))
        ]
        assert waits == ["_local_scalar_dense.default"]  # The batch's number, which stays on the CPU.


def test_a_step_that_is_not_finite_changes_nothing_and_is_reported(paper, tmp_path, capsys):
    often = "--trainer.max_steps=3", "--checkpoint_every=1", "--trainer.log_every_n_steps=3"
    dddmvc(*paper, "--output", tmp_path, *often, f"--trainer.callbacks+={__name__}.Poison")
    assert "Skipped 1 of the steps before 2" in capsys.readouterr().err
    before, skipped, after = (read_checkpoint(path) for path in sorted(tmp_path.glob("dddm/step-*.ckpt")))
    weights = [
        {k: v for k, v in c["state_dict"].items() if k.startswith("network.")}
        for c in (before, skipped, after)
    ]
    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    torch.testing.assert_close(
        *(c["optimizer_states"][0]["state"] for c in (before, skipped)), rtol=0, atol=0
    )
    assert all(tensor.isfinite().all() for tensor in after["state_dict"].values())
    assert not torch.equal(*(own["network.filter_denoiser.out.weight"] for own in weights[1:]))


def test_compile_compiles_the_trained_networks_and_saves_the_same_names(paper, tmp_path, monkeypatch):
    graphs, compile_ = [], torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f: compile_(f, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph),
    )
    torch.compiler.reset()
    dddmvc(*paper, "--output", tmp_path, "--trainer.max_steps=1", "--data.cropping.frames=8", "--compile")
    assert len(graphs) >= 4
    assert Model.load(tmp_path).backbone.network.filter_denoiser.width == 8
