import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from dddmvc import InputError, VoiceConverter
from dddmvc.features.settings import Features
from dddmvc.networks import SpeakerEncoder
from dddmvc.networks.registry import storable
from dddmvc.weights import container
from dddmvc.weights.parts import Model, Part
from tests.helpers import dddmvc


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
    assert second.backbone.header() == first.backbone.header()
    torch.testing.assert_close(
        second.backbone.network.state_dict(), first.backbone.network.state_dict(), rtol=0, atol=0
    )
    with pytest.raises(InputError, match="already holds a model"):
        first.save(model)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"123456789", lambda b: b""]
)
def test_a_damaged_file_is_named(model, damage):
    path = model / "backbone.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"backbone\.safetensors: damaged"):
        VoiceConverter.from_pretrained(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, t: h["network"].update({"class": "subprocess.Popen"}), "not a dddmvc network"),
        (lambda h, t: h.update(format=99), "format 99 needs a newer dddmvc"),
        (lambda h, t: h["mel"].update(hop=256), "mel settings"),
        (lambda h, t: h["network"].update(width=10**6), "far larger than its tensors"),
        (lambda h, t: h["network"].update(blocks=10**9), "far larger than its tensors"),
        (lambda h, t: h["network"].update(width=-1), "describes no network"),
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


def test_a_backbone_holds_the_part_that_was_trained_before_it(model):
    pitch = Part.load(model, "pitch")
    vectors = pitch.network.codebook.vectors.clone()
    pitch.network.codebook.vectors += 1
    pitch.save(model)
    assert torch.equal(Model.load(model).backbone.network.pitch.codebook.vectors, vectors)
    (model / "pitch.safetensors").unlink()
    assert torch.equal(Part.load(model, "pitch").network.codebook.vectors, vectors)


def test_export_halves_a_model_and_spares_what_would_overflow(model, tmp_path):
    part = Part.load(model, "backbone")
    part.network.pitch.codebook.sums.fill_(1e6)
    part.save(model)
    dddmvc("export", model, "--float16", "--output", tmp_path / "half")
    assert sorted(path.stem for path in (tmp_path / "half").iterdir()) == ["backbone", "vocoder"]
    halved = Model.load(tmp_path / "half").backbone
    torch.testing.assert_close(halved.network.state_dict(), part.network.state_dict(), rtol=1e-3, atol=1e-7)
    sizes = [(folder / "vocoder.safetensors").stat().st_size for folder in (tmp_path / "half", model)]
    assert sizes[0] < 0.55 * sizes[1]


def test_a_file_whose_name_is_not_utf8_is_read_back(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.voice")
    container.write(path, "voice", {}, {"mel": torch.arange(3.0)})
    with container.reading(path, "voice") as (_, tensors):
        assert tensors["mel"].tolist() == [0, 1, 2]


def test_loading_expands_the_home_folder_and_draws_no_random_numbers(model, monkeypatch):
    monkeypatch.setenv("HOME", str(model.parent))
    before = torch.get_rng_state()
    assert Model.load("~/model").backbone.header() == Model.load(model).backbone.header()
    assert torch.equal(torch.get_rng_state(), before)


def test_an_export_that_fails_half_way_can_be_retried(trained, tmp_path, monkeypatch):
    write, written = Path.write_bytes, []

    def room_for_one(path, data):
        if written:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(path, data))

    export = "export", trained / "dddm" / "last.ckpt", "--output", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", room_for_one)
        with pytest.raises(SystemExit, match="No space left"):
            dddmvc(*export)
    assert not list(tmp_path.iterdir())
    dddmvc(*export)
    assert Model.load(tmp_path).backbone.header() == Model.load(trained).backbone.header()


def test_a_subclass_is_never_saved_under_its_parents_name(tmp_path):
    class Scaled(SpeakerEncoder):
        def __init__(self, scale=1.0, **settings):
            super().__init__(**settings)
            self.scale = scale

    with pytest.raises(InputError, match="Scaled cannot be saved: decorate it with @storable"):
        Part("backbone", Scaled(2.0, width=8), Features()).save(tmp_path)
    with pytest.raises(InputError, match="has a network of that name"):
        storable(type("SpeakerEncoder", (SpeakerEncoder,), {}))

    Part("backbone", storable(Scaled)(2.0, width=8), Features()).save(tmp_path)
    loaded = Part.load(tmp_path, "backbone").network
    assert (type(loaded), loaded.scale) == (Scaled, 2.0)
