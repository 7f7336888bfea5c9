import errno
import logging
import os
import re
import shutil

import pytest
import torch
import yaml

from dddmvc import VoiceConverter
from dddmvc.audio.decode import load
from dddmvc.training.checkpoints import read_checkpoint
from dddmvc.training.optimiser import MuonAdamW
from dddmvc.vocoders import HiFiGAN
from dddmvc.weights.parts import Model, Part
from tests.helpers import STAGES, dddmvc, logged


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_tiny_corpus_goes_through_train_export_and_convert(trained, corpus, tmp_path):
    dddmvc("export", trained / "dddm" / "last.ckpt", "--output", tmp_path / "model")
    source, output = corpus / "speaker0" / "1.wav", tmp_path / "out.wav"
    dddmvc(
        "convert",
        "--model",
        tmp_path / "model",
        "--source",
        source,
        "--reference",
        corpus / "speaker3",
        "--output",
        output,
    )
    assert len(load(output)) == len(load(source))
    assert float(load(output, 24000).std()) == pytest.approx(float(load(source).std()), rel=0.2)

    state, exported = (
        read_checkpoint(trained / "dddm" / "last.ckpt")["state_dict"],
        Model.load(tmp_path / "model"),
    )
    assert {name.partition(".")[0] for name in state} == {"network", "averaged"}
    trained_pitch = Part.load(trained / "model", "pitch").network.state_dict()
    torch.testing.assert_close(exported.backbone.network.pitch.state_dict(), trained_pitch, rtol=0, atol=0)
    weight = exported.backbone.network.filter_prior.out.weight
    assert torch.equal(weight, state["averaged.filter_prior.out.weight"])
    assert not torch.equal(weight, state["network.filter_prior.out.weight"])
    assert len(exported.backbone.speakers) == 3
    assert len(logged(trained / "dddm", "val/prior")) == 2


def test_the_same_command_resumes_and_a_finished_run_stays_finished(tiny, run):
    before = Model.load(run).backbone.network.state_dict()
    dddmvc("train", *tiny, "--output", run)
    torch.testing.assert_close(Model.load(run).backbone.network.state_dict(), before, rtol=0, atol=0)
    dddmvc("train", *tiny, "--output", run, "--stage", "dddm", "--trainer.max_steps", 6)
    assert len(logged(run / "dddm", "train/loss")) == 6


def test_a_run_goes_on_with_other_settings_for_converting(tiny, run):
    changes = "--model.network.contrast=0.1", "--model.network.exemplar_share=0.2", "--model.network.steps=3"
    dddmvc("train", *tiny, "--output", run, "--stage=dddm", "--trainer.max_steps=5", *changes)
    network = Model.load(run).backbone.network
    assert (network.contrast, network.exemplar_share, network.sampling.steps) == (0.1, 0.2, 3)


def test_a_run_is_not_continued_as_another(tiny, run, corpus, tmp_path):
    with pytest.raises(SystemExit, match="fusion = cross_attention, not forward"):
        dddmvc("train", *tiny, "--output", run, "--model.network.speaker_encoder.fusion", "forward")
    other = shutil.copytree(corpus, tmp_path / "other", ignore=shutil.ignore_patterns("0.wav"))
    with pytest.raises(SystemExit, match="not the recordings that this run began with"):
        dddmvc("train", *tiny, "--output", run, "--data.root", other)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:300] + b"12345678" + b[308:]])
def test_a_damaged_checkpoint_is_never_a_silent_restart(tiny, run, damage):
    path = run / "pitch" / "last.ckpt"
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(SystemExit, match=r"last\.ckpt: damaged checkpoint"):
        dddmvc("train", *tiny, "--output", run)
    assert path.read_bytes() == damaged


def test_a_full_disk_is_loud_and_keeps_the_last_checkpoint(tiny, run, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SystemExit, match=r"last\.ckpt: No space left"):
        dddmvc("train", *tiny, "--output", run, "--stage", "vocoder", "--trainer.max_steps", 5)
    assert read_checkpoint(run / "vocoder" / "last.ckpt")["global_step"] == 4
    assert not list((run / "vocoder").glob(".*.ckpt"))


def test_a_typo_is_found_before_any_stage_runs(tiny, tmp_path):
    with pytest.raises(SystemExit, match=r"dddm stage: .*mixpu"):
        dddmvc("train", *tiny, "--output", tmp_path, "--model.mixpu", 0)
    assert not list(tmp_path.iterdir())


def test_fine_tuning_starts_from_the_saved_weights(tiny, trained, tmp_path):
    dddmvc("train", *tiny, "--output", tmp_path, "--init", trained, "--seed", 5, "--trainer.max_steps", 2)
    base, tuned = (
        Model.load(folder).backbone.network.filter_prior.embed_content.weight
        for folder in (trained, tmp_path)
    )
    assert 0 < (tuned - base).abs().max() < 1e-3
    with pytest.raises(SystemExit, match=r"not the network that the config describes.*source_prior"):
        dddmvc(
            "train",
            *tiny,
            "--output",
            tmp_path / "b",
            "--init",
            trained,
            "--model.network.source_prior.width",
            8,
        )


@pytest.mark.parametrize("bfloat16", [False, True])
def test_fine_tuning_in_float32_keeps_the_models_precision(tiny, trained, tmp_path, bfloat16):
    base = Model.load(trained)
    base.backbone.bfloat16 = bfloat16
    base.save(tmp_path / "base")
    short = "--trainer.max_steps=1", "--trainer.precision=32-true"
    dddmvc("train", *tiny, "--output", tmp_path / "run", "--init", tmp_path / "base", *short)
    assert Model.load(tmp_path / "run").backbone.bfloat16 == bfloat16


def test_one_speaker_is_enough_to_train(tiny, corpus, tmp_path):
    shutil.copytree(corpus / "speaker1", tmp_path / "speech" / "me")
    dddmvc(
        "train", *tiny, "--output", tmp_path / "run", "--data.root", tmp_path / "speech", "--stage", "pitch"
    )
    assert Part.load(tmp_path / "run" / "model", "pitch").speakers == ["me"]


def test_hifigan_trains_adversarially_and_serves_the_compact_preset(tiny, trained, corpus, tmp_path):
    sizes = [
        "--model.network.width=32",
        "--model.discriminator.width=4",
        "--model.discriminator.n_ffts=[256,128]",
    ]
    pace = ["--data.cropping.frames=8", "--model.optimisation.lr=5e-3", "--model.optimisation.warmup_steps=0"]
    steps = ["--trainer.max_steps=30", "--trainer.val_check_interval=30"]
    dddmvc(
        "train",
        *tiny,
        "--config=hifigan",
        "--stage=vocoder",
        "--parts",
        trained,
        "--output",
        tmp_path,
        *sizes,
        *pace,
        *steps,
    )
    for term in ("mel", "discriminator"):
        values = logged(tmp_path / "vocoder", f"train/{term}")
        assert sum(values[-5:]) < 0.85 * sum(values[:5])
    converter = VoiceConverter.from_pretrained(tmp_path)
    assert isinstance(converter.vocoder, HiFiGAN)
    assert len(converter.convert(corpus / "speaker0" / "0.wav", corpus / "speaker1")) == 9600


def test_muon_solves_an_ill_conditioned_regression():
    layer, inputs = torch.nn.Linear(64, 64), torch.randn(512, 64) * torch.logspace(-1.5, 0, 64)
    targets = inputs @ torch.randn(64, 64) / 8 + 0.3
    optimiser = MuonAdamW(layer.parameters(), lr=0.02, weight_decay=0)
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 150)
        optimiser.zero_grad()
        loss = (layer(inputs) - targets).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 1e-3 * targets.square().mean()


def test_epochs_a_profiler_and_a_second_checkpointer_work_as_in_lightning(
    tiny, tmp_path, caplog, monkeypatch
):
    """Nine recordings in batches of four are 2.25 steps an epoch."""
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "propagate", True)
    epochs = "--trainer.max_steps=-1", "--trainer.max_epochs=2", "--trainer.val_check_interval=0.4"
    saver = "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.monitor=val/loss"
    dddmvc(
        "train", *tiny, "--output", tmp_path, "--stage=pitch", "--trainer.profiler=simple", *epochs, *saver
    )
    assert read_checkpoint(tmp_path / "pitch" / "last.ckpt")["global_step"] == 5
    losses = logged(tmp_path / "pitch", "val/loss")
    assert len(losses) == 5
    (theirs,) = (tmp_path / "pitch").glob("**/checkpoints/*.ckpt")
    for best in (theirs, tmp_path / "pitch" / "best.ckpt"):
        assert read_checkpoint(best)["global_step"] == 1 + losses.index(min(losses))
    assert caplog.text.count("Profiler Report") == 1


def test_overfitting_trains_and_validates_on_the_same_batches(tiny, tmp_path):
    still = "--model.optimisation.lr=0", "--trainer.overfit_batches=2"
    dddmvc("train", *tiny, "--output", tmp_path, "--stage=vocoder", *still)
    losses = logged(tmp_path / "vocoder", "train/mel")
    assert losses[0] != losses[1]
    assert losses[2:] == pytest.approx(losses[:2])
    assert logged(tmp_path / "vocoder", "val/mel") == pytest.approx([losses[0]] * 2)


def test_validate_prints_what_training_logged(tiny, trained, capsys):
    dddmvc("train", "validate", *tiny[1:], "--output", trained)
    printed = re.findall(r"val/loss\W+?(-?\d[\d.e-]*)", capsys.readouterr().out)
    expected = [logged(trained / kind, "val/loss")[-1] for kind in STAGES]
    assert list(map(float, printed)) == pytest.approx(expected, rel=1e-4)


def test_validate_means_the_fine_tuned_run_and_not_what_it_began_from(tiny, trained, tmp_path, capsys):
    arguments = *tiny[1:], "--init", trained, "--stage=pitch", "--trainer.max_steps=1"
    dddmvc("train", "fit", *arguments, "--output", tmp_path)
    for output, source in ((tmp_path, tmp_path / "pitch" / "last.ckpt"), (trained, trained / "model")):
        dddmvc("train", "validate", *arguments, "--output", output)
        assert f"Validating the pitch part of {source}\n" in capsys.readouterr().err


def test_bfloat16_trains_every_stage_close_to_float32(tiny, trained, tmp_path):
    dddmvc("train", *tiny, "--output", tmp_path, "--trainer.precision=bf16-mixed")
    for kind in STAGES:
        ours, theirs = (logged(run / kind, "train/loss") for run in (tmp_path, trained))
        assert logged(tmp_path / kind, "train/grad_norm") != logged(trained / kind, "train/grad_norm")
        assert ours == pytest.approx(theirs, rel=0.1)
        part = Part.load(tmp_path / "model", kind.replace("dddm", "backbone"))
        assert part.bfloat16
        assert all(p.dtype == torch.float32 and p.isfinite().all() for p in part.network.parameters())


def printed(capsys, *arguments):
    with pytest.raises(SystemExit):
        dddmvc("train", "fit", "--data.root=speech", "--print_config", *arguments)
    return yaml.safe_load(capsys.readouterr().out)["stages"]


def test_overlays_give_the_optimiser_that_they_are_for(capsys):
    paper, overlaid = (
        printed(capsys, "--stage=vocoder", *configs)["vocoder"]["model"]
        for configs in (["--config=paper"], ["--config=compact", "--config=hifigan"])
    )
    assert overlaid == paper
    scratch, tuning = (
        printed(capsys, "--stage=dddm", "--config=compact", *more)["dddm"]
        for more in ([], ["--config=finetune"])
    )
    assert tuning["trainer"]["max_steps"] <= scratch["trainer"]["max_steps"] / 5
    assert tuning["model"]["optimisation"]["lr"] <= scratch["model"]["optimisation"]["lr"] / 5


def test_settings_keep_their_earlier_names_and_follow_from_the_network(capsys):
    stages = printed(
        capsys, "--config=compact", "--stage=vocoder", "--stage=backbone", "--data.cropping.disguise=0.2"
    )
    assert stages["dddm"]["data"]["cropping"]["warp"] == 0.2
    assert stages["vocoder"]["data"]["cropping"]["sample_rate"] == 24000


def test_a_stage_that_no_preset_has_is_a_typo(tmp_path):
    (tmp_path / "o.yaml").write_text("stages: {vocodr: {seed: 1}}")
    with pytest.raises(SystemExit, match="no stage called vocodr"):
        dddmvc("train", "fit", "--config=compact", "--config", tmp_path / "o.yaml", "--data.root=speech")


def test_a_date_is_a_name_and_an_empty_section_changes_nothing(capsys, tmp_path):
    (tmp_path / "o.yaml").write_text("wandb:\n  group: 2027-01-04\nstages:\n")
    stages = printed(capsys, "--config=compact", "--config", tmp_path / "o.yaml", "--stage=pitch")
    assert stages["pitch"]["wandb"]["group"] == "2027-01-04"


def test_prepare_fetches_an_encoder_that_only_training_would_run(corpus, tmp_path):
    data = f"--data.root={corpus}", f"--data.cache={tmp_path}", "--data.features.encoder=/no/such/encoder"
    with pytest.raises(SystemExit, match="content encoder /no/such/encoder"):
        dddmvc("prepare", "--config=paper", *data)
