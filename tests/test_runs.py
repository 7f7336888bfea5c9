"""A run's folder is never damaged, and its mistakes show before anything is written."""

import shutil
import signal

import pytest
import torch
import yaml
from lightning import Callback

from dddmvc.networks import SpeakerEncoder
from dddmvc.training.checkpoints import Saved, read_checkpoint
from dddmvc.weights.parts import Model, Part
from tests.helpers import STAGES, dddmvc

EARLY = "--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"


class Unregistered(SpeakerEncoder):
    pass


class TrainAgain(Callback):
    """Starts a second training while the first is going."""

    def __init__(self, config: str):
        self.config = config

    def on_train_end(self, trainer, module):
        dddmvc("train", "fit", "--config", self.config)


class Signal(Callback):
    def __init__(self, number: int, step: int):
        self.number, self.step = number, step

    def setup(self, trainer, module, stage):
        if self.step < 0:
            signal.raise_signal(self.number)

    def on_before_backward(self, trainer, module, loss):
        if trainer.global_step == self.step:
            signal.raise_signal(self.number)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def step(run, kind, name="last"):
    return read_checkpoint(run / kind / f"{name}.ckpt")["global_step"]


def assert_same(first, second):
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def refused(tiny):
    def check(message, output, *arguments):
        before = contents(output)
        with pytest.raises(SystemExit, match=message):
            dddmvc("train", *tiny, "--output", output, *arguments)
        assert contents(output) == before

    return check


def test_a_whole_run_is_extended_without_changing_the_pitch_part(tiny, run, refused):
    before = contents(run / "model")
    dddmvc("train", *tiny, "--output", run, "--trainer.max_steps=5")
    assert [step(run, kind) for kind in STAGES] == [4, 5, 5]
    changed = {name for name, data in contents(run / "model").items() if data != before[name]}
    assert changed == {"vocoder.safetensors", "backbone.safetensors"}
    assert_same(Model.load(run).backbone, Saved.read(run / "dddm" / "last.ckpt").part)
    refused("pitch part, which must not change", run, "--stage=pitch", "--trainer.max_steps=5")


def test_a_finished_run_is_left_as_it_is(tiny, run):
    vocoder = Part.load(run / "model", "vocoder")
    vocoder.speakers = ["swapped in"]
    vocoder.save(run / "model")
    before = contents(run)
    dddmvc("train", *tiny, "--output", run)
    assert contents(run) == before


def test_a_part_is_never_replaced_by_another_models(tiny, trained, tmp_path, refused):
    other, run = Model.load(trained), tmp_path / "run"
    other.vocoder.speakers = ["other"]
    other.save(tmp_path / "other")
    dddmvc("train", *tiny, "--output", run, "--parts", trained, "--trainer.max_steps=1")
    refused("began with init = None", run, "--init", tmp_path / "other")
    refused("already has another vocoder part", run, "--parts", tmp_path / "other")
    refused("a model's folder cannot hold a run", tmp_path / "other")


def test_a_part_whose_checkpoint_was_deleted_is_kept(tiny, run, refused):
    before = contents(run / "model")
    for kind in ("pitch", "vocoder"):
        (run / kind / "last.ckpt").unlink()
        refused("has no checkpoint to go on from", run, "--stage", kind)
    dddmvc("train", *tiny, "--output", run, "--trainer.max_steps=5")
    assert step(run, "dddm") == 5
    assert all(contents(run / "model")[name] == before[name] for name in before if "backbone" not in name)


def test_a_part_that_could_not_be_saved_is_saved_by_the_next_launch(tiny, run, monkeypatch):
    def full(part, path):
        raise OSError(28, "No space left on device")

    longer = *tiny, "--output", run, "--stage=vocoder", "--trainer.max_steps=5"
    with monkeypatch.context() as patch:
        patch.setattr(Part, "write", full)
        with pytest.raises(SystemExit, match="No space left"):
            dddmvc("train", *longer)
    assert step(run, "vocoder") == 5
    dddmvc("train", *longer)
    assert_same(Model.load(run).vocoder, Saved.read(run / "vocoder" / "last.ckpt").part)


def test_a_second_training_in_one_folder_is_refused(tiny, tmp_path):
    again = f"--trainer.callbacks+={__name__}.TrainAgain"
    config = f"--trainer.callbacks.config={tmp_path / 'pitch' / 'config.yaml'}"
    with pytest.raises(SystemExit, match="another training is running in it"):
        dddmvc("train", *tiny, "--output", tmp_path, "--stage=pitch", again, config)


def test_another_stages_checkpoint_is_refused(run, refused):
    shutil.copyfile(run / "pitch" / "last.ckpt", run / "dddm" / "last.ckpt")
    refused("a checkpoint of the pitch stage, not the dddm", run)


def test_a_setting_that_was_off_cannot_be_turned_on_midway(tiny, tmp_path, refused):
    start = "--stage=pitch", "--trainer.max_steps=1"
    dddmvc("train", *tiny, "--output", tmp_path, *start)
    config = yaml.safe_load((tmp_path / "pitch" / "config.yaml").read_text())
    del config["data"]["recordings_per_speaker"]  # Format 1 left out what was null.
    (tmp_path / "pitch" / "config.yaml").write_text(yaml.safe_dump(config))
    refused("recordings_per_speaker = None, not 9", tmp_path, *start, "--data.recordings_per_speaker=9")


def test_fast_dev_run_takes_every_stage_and_writes_nothing(tiny, tmp_path, capsys):
    wrong_width = "--model.network.filter_prior.content_width=7"  # It is taken from the encoder.
    dddmvc("train", *tiny, "--output", tmp_path / "run", "--trainer.fast_dev_run=true", wrong_width)
    assert not list(tmp_path.iterdir())
    plan = capsys.readouterr().err
    assert "12 recordings of 4 speakers, about 0.004" in plan
    assert "Held out: speaker" in plan
    assert all(f"{kind}: steps 0 to 4 (1.8 epochs), 4 crops a step" in plan for kind in STAGES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data.features.encoder=/no/such/encoder"], "content encoder /no/such/encoder"),
        (
            ["--model.network.speaker_encoder:keep", f"{__name__}.Unregistered"],
            "Unregistered cannot be saved",
        ),
        (["--stage=dddm"], "needs a pitch part"),
        ([*EARLY, "--trainer.callbacks.monitor=val_loss"], "monitors val_loss, but only .*val/loss"),
        (["--trainer.gradient_clip_val=1"], "trainer.gradient_clip_val cannot be 1"),
        (["--trainer.precision=bf16-true"], "trainer.precision cannot be bf16-true"),
        (["--trainer.overfit_batches=0.1"], "trainer.overfit_batches cannot be 0.1"),
        (["--trainer.strategy=ddp_spawn"], "strategy is not supported"),
        (["--trainer.max_steps=-1"], "max_steps or trainer.max_epochs"),
        (["--data.validation_speakers=[nobody]"], "validation speaker nobody"),
    ],
)
def test_a_mistake_shows_before_any_stage_trains(tiny, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        dddmvc("train", *tiny, "--output", tmp_path / "run", *arguments)
    assert not list(tmp_path.iterdir())


def test_a_gpu_that_cannot_be_used_stops_training(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    with pytest.raises(SystemExit, match="driver is too old"):
        dddmvc("train", *tiny, "--output", tmp_path / "run", "--trainer.accelerator=auto")
    assert not list(tmp_path.iterdir())


def test_a_fault_in_logging_sound_shows_before_any_stage_trains(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("wandb.Audio", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dddmvc("train", *tiny, "--output", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_last_few_and_the_best_checkpoints_are_kept_and_can_be_gone_on_from(
    tiny, trained, tmp_path, refused
):
    first, second = tmp_path / "first", tmp_path / "second"
    often = "--checkpoint_every=1", "--keep_checkpoints=2", "--trainer.val_check_interval=1"
    dddmvc("train", *tiny, "--output", first, "--parts", trained, *often)
    kept = sorted(path.stem for path in (first / "dddm").glob("*.ckpt"))
    assert kept == ["best", "last", "step-00000003", "step-00000004"]
    earlier = first / "dddm" / "step-00000003.ckpt"
    dddmvc("export", earlier, "--output", tmp_path / "model")
    assert_same(Model.load(tmp_path / "model").backbone, Saved.read(earlier).part)

    refused("would overwrite it", first, "--ckpt_path", earlier)
    dddmvc("train", *tiny, "--output", second, "--ckpt_path", earlier)
    assert_same(Model.load(second).backbone, Model.load(first).backbone)
    before = contents(second)
    dddmvc("train", *tiny, "--output", second, "--ckpt_path", earlier)  # As a requeued job would.
    assert contents(second) == before

    (first / "dddm" / "last.ckpt").unlink()
    (first / "model" / "backbone.safetensors").unlink()
    refused("last.ckpt is missing; copy step-00000004.ckpt", first, "--parts", trained)


def test_early_stopping_is_announced_and_lasts(tiny, tmp_path, capsys):
    strict = *EARLY, "--trainer.callbacks.patience=1", "--trainer.callbacks.min_delta=100"
    command = "train", *tiny, "--output", tmp_path, "--stage=pitch", "--trainer.max_steps=6"
    for note in ("Stopped early at step 4. Monitored metric val/loss", "stopped early at step 4"):
        dddmvc(*command, *strict)
        assert note in capsys.readouterr().err
        assert step(tmp_path, "pitch") == 4
    dddmvc(*command)
    assert step(tmp_path, "pitch") == 6


def test_a_saved_config_trains_the_same_part_again(trained, tmp_path):
    dddmvc("train", "fit", "--config", trained / "dddm" / "config.yaml", "--output", tmp_path)
    assert_same(Model.load(tmp_path).backbone, Model.load(trained).backbone)


@pytest.mark.parametrize(
    ("number", "at", "saved"),
    [(signal.SIGTERM, -1, []), (signal.SIGINT, 0, [1]), (signal.SIGTERM, 3, [4])],
    ids=["while setting up", "in a step", "in the last step"],
)
def test_a_signal_saves_the_step_and_starts_no_other_stage(tiny, tmp_path, capsys, number, at, saved):
    handler = signal.getsignal(number)
    sender = f"--trainer.callbacks+={__name__}.Signal", f"--trainer.callbacks.number={number:d}"
    with pytest.raises(SystemExit) as stop:
        dddmvc("train", *tiny, "--output", tmp_path, *sender, f"--trainer.callbacks.step={at}")
    assert stop.value.code == 128 + number
    assert f"Stopped by {number.name}" in capsys.readouterr().err
    assert [read_checkpoint(path)["global_step"] for path in tmp_path.glob("*/last.ckpt")] == saved
    assert (tmp_path / "model" / "pitch.safetensors").exists() == (saved == [4])
    assert signal.getsignal(number) == handler


def test_a_resumed_progress_bar_counts_to_the_last_step(tiny, tmp_path, capsys):
    options = "--stage=pitch", "--trainer.enable_progress_bar=true", "--trainer.accumulate_grad_batches=2"
    command = "train", *tiny, *options, "--output", tmp_path
    sender = f"--trainer.callbacks+={__name__}.Signal", f"--trainer.callbacks.number={signal.SIGTERM:d}"
    with pytest.raises(SystemExit):
        dddmvc(*command, *sender, "--trainer.callbacks.step=0")
    for steps in (2, 3):
        dddmvc(*command, "--trainer.max_steps", steps)
        assert f"| {2 * steps}/{2 * steps} [" in capsys.readouterr().out.split("Training:")[-1]
