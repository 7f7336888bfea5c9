"""REWIND's Table 2 at the published sizes, rehearsed with thin networks on the CPU."""

import json

import pytest
import yaml

from dddmvc import save
from dddmvc.common.yaml_files import config_path
from tests.helpers import hum, logged, tiny_data
from tests.scored import scored
from tests.test_backbones import THIN_DIFFVC

THIN = {"width": 8, "style_width": 16}
NETWORKS = {
    "dddm": dict.fromkeys(["source_denoiser", "filter_denoiser"], {"init_args": THIN})  # noqa: RUF024
    | dict.fromkeys(["source_prior", "filter_prior"], {"init_args": THIN | {"layers": 1}}),  # noqa: RUF024
    "diff-hiervc": {
        "diff_pitch": THIN | {"layers": 1, "denoiser_width": 8, "denoiser_layers": 1, "steps": 1},
        "diff_voice": THIN | {"layers": 1, "denoiser": {"init_args": THIN | {"condition_width": 8}}},
    },
}


@pytest.fixture
def table(tiny_whisper, corpus, trained, tmp_path, monkeypatch):
    """The shipped file with one more overlay, in a folder that has what it names."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "parts").symlink_to(trained)
    for number, name in enumerate(["LibriTTS/test-clean/a", "LibriTTS/test-clean/b", "VCTK/c", "VCTK/d"]):
        for take in range(7):
            save(tmp_path / name / f"{take}.wav", hum(1.5, 100 + 30 * number))
    overlay = tiny_data(tmp_path, tiny_whisper, corpus) | {"stages": dict(THIN_DIFFVC)}
    overlay["data"]["features"]["pitch_tracker"] = "swiftf0"
    for name, network in NETWORKS.items():
        overlay["stages"][name] = {"model": {"network": network | {"speaker_encoder": {"width": 16}}}}
    (tmp_path / "thin.yaml").write_text(json.dumps(overlay))
    table = yaml.safe_load(config_path("experiments/table2").read_text())
    for run in table["runs"]:
        run["train.config"] += ",thin.yaml"
    table["base"] |= {"protocol.limit": 1, "system.steps": 1, "train.trainer.max_steps": 1}
    table["base"] |= {"train.data.workers": 0, "train.data.batch_size": 2, "train.data.cropping.frames": 16}
    return table


def ablate(table, folder, scorers, *more):
    (folder / "table.yaml").write_text(json.dumps(table))
    return scored("ablate", folder / "out", scorers, "table.yaml", *more)["systems"]


def test_six_models_are_each_scored_on_both_corpora(table, tmp_path, scorers):
    systems = ablate(table, tmp_path, scorers, "--set", "train.trainer.strategy=auto")
    converted = [name for name, own in systems.items() if own["setting"] == "zero-shot"]
    assert len(converted) == 12
    assert "Diff-HierVC corpus=VCTK fusion=forward" in converted
    assert systems.keys() - converted == {"source", "real target", "source (VCTK)", "real target (VCTK)"}
    assert len(list(tmp_path.glob("out/models/*/model/backbone.safetensors"))) == 6


@pytest.mark.distributed
def test_a_group_of_devices_trains_each_run(table, tmp_path, scorers):
    table["runs"] = [table["runs"][-1] | {"train.model.network.speaker_encoder.fusion": "forward"}]
    assert len(ablate(table, tmp_path, scorers, "--gpus", "0,1")) == 6
    (stage,) = tmp_path.glob("out/models/*/dddm")
    assert yaml.safe_load((stage / "config.yaml").read_text())["trainer"]["devices"] == 2
    assert len(logged(stage, "train/loss")) == 1

    with pytest.raises(SystemExit, match="groups must be of one size"):
        ablate(table, tmp_path, scorers, "--gpus", "0,1", "2")
    with pytest.raises(SystemExit, match=r"error: .*validation speaker nobody"):
        ablate(
            table,
            tmp_path,
            scorers,
            "--set=train.trainer.devices=2",
            "--set=train.data.validation_speakers=[[nobody]]",
        )
