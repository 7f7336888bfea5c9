"""What an earlier version stored still opens whole."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dddmvc import InputError, VoiceConverter
from dddmvc.conversion.voice import Voice
from dddmvc.training.checkpoints import read_checkpoint
from dddmvc.weights.container import FORMAT, read_header
from dddmvc.weights.parts import Model, Part
from linear_baselines.converter import FittedConverter
from tests.helpers import ROOT, STAGES, dddmvc

SOURCE, SAMPLES = "speech/speaker0/0.flac", 12800


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "format1", tmp_path / "format1"))
    return tmp_path / "format1"


def assert_holds(tensors, file):
    torch.testing.assert_close(dict(tensors), load_file(file), rtol=0, atol=0)


def assert_sounds(wave):
    assert len(wave) == SAMPLES
    assert 0.001 < wave.std() < 1


def assert_whole(model):
    backbone = model.backbone.network.state_dict()
    assert_holds(
        {k: v for k, v in backbone.items() if not k.startswith("pitch.")}, "run/model/dddm.safetensors"
    )
    assert_holds(model.backbone.network.pitch.state_dict(), "run/model/pitch.safetensors")
    assert_holds(model.vocoder.network.state_dict(), "run/model/vocoder.safetensors")


def test_a_model_opens_and_converts():
    assert_whole(model := Model.load("run"))
    assert len(model.backbone.speakers) == 2
    assert_sounds(VoiceConverter(model).convert(SOURCE, "speech/speaker2"))


@pytest.mark.parametrize("source", ["run", *(f"run/{stage}/last.ckpt" for stage in STAGES)])
def test_a_model_or_a_checkpoint_is_exported_in_the_present_format(source):
    dddmvc("export", source, "--output", "exported")
    assert read_header("exported/backbone.safetensors")["format"] == FORMAT
    assert_whole(Model.load("exported"))


def test_a_checkpoint_outside_its_run_takes_its_pitch_part_from_the_base(tmp_path):
    dddmvc("export", "run", "--output", "base")
    dddmvc("export", shutil.copy("run/dddm/last.ckpt", tmp_path), "--base", "base", "--output", "exported")
    assert_whole(Model.load("exported"))


def test_a_dddm_refuses_another_codebook():
    pitch = Part.load("run/model", "pitch")
    pitch.network.codebook.vectors += 1
    pitch.save("run/model")
    with pytest.raises(InputError, match="pitch codebook"):
        Model.load("run")


@pytest.mark.parametrize("kind", STAGES)
def test_a_run_goes_on_with_its_own_settings(kind, stored):
    if kind == "pitch":
        shutil.rmtree("run/dddm")
        (stored / "run/model/dddm.safetensors").unlink()
    part = stored / f"run/model/{kind}.safetensors"
    before = part.read_bytes()
    dddmvc("train", "fit", "--config", f"run/{kind}/config.yaml", "--trainer.max_steps=3")
    checkpoint = read_checkpoint(f"run/{kind}/last.ckpt")
    assert checkpoint["global_step"] == 3
    assert {int(state["step"]) for state in checkpoint["optimizer_states"][0]["state"].values()} == {3}
    assert part.read_bytes() != before


def test_voices_open_and_an_adaptation_is_applied():
    converter, waves = VoiceConverter.from_pretrained("run"), []
    for name in ("plain.voice", "adapted.voice"):
        voice = Voice.load(name)
        tensors = {"mel": voice.mel, "content": voice.content, "contour": voice.contour}
        assert_holds(tensors | {f"adaptation.{k}": v for k, v in voice.adaptation.items()}, name)
        waves.append(converter.convert(SOURCE, name))
        assert_sounds(waves[-1])
    assert np.array_equal(waves[0], converter.convert(SOURCE, "plain.voice"))
    assert not np.array_equal(*waves)


@pytest.mark.parametrize("method", ["linear", "gmm", "knn"])
def test_a_fitted_converter_opens_and_converts(method, tmp_path):
    converter = FittedConverter.load(f"{method}.safetensors", cache=tmp_path)
    assert converter.settings.method == method
    assert_holds(vars(converter.frame_map), f"{method}.safetensors")
    assert_sounds(converter.convert(SOURCE))
