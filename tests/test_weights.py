import shutil
from dataclasses import replace

import pytest
import torch

from dddmvc import InputError, VoiceConverter
from dddmvc.weights import container
from dddmvc.weights.parts import Model, Part


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "model")


def rewrite(path, kind, change):
    with container.reading(path, kind) as (header, tensors):
        change(header, tensors)
    del header["checksum"]
    container.write(path, kind, header, tensors)


def test_a_model_comes_back_as_it_was_saved(model, tmp_path):
    first = Model.load(model)
    first.save(tmp_path / "copy")
    second = Model.load(tmp_path / "copy")
    assert second.dddm.header() == first.dddm.header()
    torch.testing.assert_close(
        second.dddm.network.state_dict(), first.dddm.network.state_dict(), rtol=0, atol=0
    )
    with pytest.raises(InputError, match="already holds a model"):
        first.save(model)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"123456789", lambda b: b""]
)
def test_a_damaged_file_is_named(model, damage):
    path = model / "dddm.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"dddm\.safetensors: damaged"):
        VoiceConverter.from_pretrained(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, t: h["network"].update({"class": "subprocess.Popen"}), "not a dddmvc network"),
        (lambda h, t: h.update(format=99), "format 99 needs a newer dddmvc"),
        (lambda h, t: h["mel"].update(hop=256), "mel settings"),
        (lambda h, t: t.pop("out.bias"), "out.bias is missing"),
        (
            lambda h, t: h["features"].update(pitch_tracker="yaapt"),
            "tracker of the vocoder should be swiftf0",
        ),
        (lambda h, t: h.update(frames="content"), "input of the vocoder should be mel"),
    ],
)
def test_parts_that_do_not_fit_are_refused_by_name(model, change, message):
    rewrite(model / "vocoder.safetensors", "vocoder", change)
    with pytest.raises(InputError, match=message):
        Model.load(model)


def test_a_dddm_refuses_another_codebook(model):
    pitch = Part.load(model, "pitch")
    pitch.network.codebook.vectors += 1
    pitch.save(model)
    with pytest.raises(InputError, match="pitch codebook"):
        Model.load(model)


def test_a_voice_is_refused_by_a_model_it_does_not_fit(trained, corpus, converter):
    tiny = VoiceConverter.from_pretrained(trained)
    voice = tiny.voice(corpus / "speaker0")
    with pytest.raises(InputError, match="features of the voice"):
        converter.voice(voice)
    with pytest.raises(InputError, match="adapted to another model"):
        tiny.voice(replace(voice, adapted_from="0"))
