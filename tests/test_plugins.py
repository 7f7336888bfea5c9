"""docs/extending.md, run as it is written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import torch
import yaml

from dddmvc import Voice, VoiceConverter
from dddmvc.audio.decode import load
from dddmvc.common import plugins
from dddmvc.evaluation.metrics import METRICS
from dddmvc.networks import storable
from dddmvc.vocoders import Vocoder
from tests.helpers import ROOT, dddmvc, tiny_data

PAGE = (ROOT / "docs" / "extending.md").read_text()


@storable
class Hiss(Vocoder):
    needs_pitch = False

    def __init__(self, sample_rate: int = 24000):
        super().__init__()
        self.sample_rate, self.level = sample_rate, torch.nn.Linear(80, 1)

    def forward(self, frames, contour, noise, phase=0.0):
        return self.level(frames)[..., 0].repeat_interleave(self.hop, 1) * noise


@pytest.fixture(scope="module")
def folder(tiny_whisper, corpus, trained, scorers, tmp_path_factory):
    """Where the page's files were saved and its commands run, with short runs on a tiny model."""
    folder = tmp_path_factory.mktemp("extending")
    for name, code in re.findall(r"`(\w+\.(?:py|yaml))`:\n\n```\w+\n(.*?)```", PAGE, re.S):
        (folder / name).write_text(code)
    shutil.copytree(corpus, folder / "speech")
    shutil.copy(corpus / "speaker0" / "1.wav", folder / "in.wav")
    shutil.copy(corpus / "speaker3" / "1.wav", folder / "her.wav")
    (folder / "pairs.csv").write_text("source,reference,text\nin.wav,her.wav,hum\n")
    (folder / "tiny.yaml").write_text(yaml.safe_dump(tiny_data(folder, tiny_whisper, corpus)))
    more = {
        "train": ["--config=tiny.yaml", "--parts", trained, "--trainer.max_steps=2", "--data.batch_size=2"],
        "evaluate": ["--cache", scorers.cache],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr(plugins, "LOADED", [])
        try:
            for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "").splitlines():
                _, command, *words = shlex.split(line)
                dddmvc(command, *words, *more.get(command, []))
        finally:
            METRICS.pop("brightness", None)
    return folder


def test_the_pages_networks_convert_and_its_metric_is_reported(folder):
    for name in ("out.wav", "plain.wav"):
        assert len(load(folder / name)) == len(load(folder / "in.wav"))
        assert load(folder / name).std() > 1e-3
    assert json.loads((folder / "scores" / "metrics.json").read_text())["brightness"] > 0
    assert "Brightness error" in next((folder / "scores").glob("*.html")).read_text()


def test_the_waveform_is_read_in_both_directions_and_saved_with_the_voice(folder, trained, tmp_path):
    converter, heard = VoiceConverter.from_pretrained(folder / "models" / "wave", "cpu"), []
    converter.backbone.speaker_encoder.encoder.register_forward_pre_hook(
        lambda _, inputs: heard.append(inputs[0])
    )
    converter.voice(folder / "her.wav").save(tmp_path / "her.voice")
    forward, backward = heard[0].flatten(1)
    assert torch.equal(forward, Voice.load(tmp_path / "her.voice").wave.float())
    assert torch.equal(backward, forward.flip(0))
    plain = VoiceConverter.from_pretrained(trained, "cpu").voice(folder / "her.wav")
    assert plain.wave is None
    assert converter.voice(plain).wave.shape == forward.shape


def test_a_file_names_the_plug_in_that_it_needs_and_does_not_import_it(folder):
    command = [
        sys.executable,
        "-m",
        "dddmvc",
        "voice",
        "--model=models/wave",
        "--reference=her.wav",
        "--output=a.voice",
    ]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert "'WaveEncoder' is from the plug-in 'wave_encoder'" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_vocoder_of_ones_own_trains_at_its_own_rate(tiny, trained, corpus, tmp_path):
    own = "--plugin", __name__, "--stage=vocoder", "--model.network=Hiss", "--model.network.sample_rate=32000"
    dddmvc("train", *tiny, *own, "--parts", trained, "--output", tmp_path)
    converter = VoiceConverter.from_pretrained(tmp_path, "cpu")
    assert (type(converter.vocoder), converter.output_rate) == (Hiss, 32000)
    assert converter.convert(corpus / "speaker0" / "0.wav", corpus / "speaker1").std() > 1e-3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py", "no such file"),
        ("absent", "no such module"),
        ("json.py", "already a module called json"),
        ("a/b", "neither"),
    ],
)
def test_a_plug_in_that_cannot_be_loaded_is_named(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "json.py").touch()
    with pytest.raises(SystemExit, match=f"plug-in {name}: .*{message}"):
        dddmvc("export", "compact", "--output", tmp_path, "--plugin", name)
