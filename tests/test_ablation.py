import json
import shutil

import pytest
import yaml

from dddmvc import InputError, save
from dddmvc.common.bundled import bundled
from dddmvc.evaluation import ablation
from dddmvc.evaluation.grid import read_grid
from dddmvc.evaluation.scorers import Scorers
from tests.helpers import hum
from tests.scored import scored, write_pairs

BASELINE = "linear_baselines.converter.Baseline"


@pytest.fixture
def pairs(corpus, tmp_path):
    files = {"source": corpus / "speaker0" / "2.wav", "reference": corpus / "speaker1" / "2.wav"}
    return write_pairs(
        tmp_path / "p.csv", files | {"source_speaker": "speaker0", "target_speaker": "speaker1"}
    )


def write_grid(folder, **grid):
    (folder / "grid.yaml").write_text(json.dumps(grid))
    return str(folder / "grid.yaml")


def test_ablate_trains_scores_and_skips_what_is_done(tiny, trained, pairs, tmp_path, scorers, monkeypatch):
    base = {
        "train.config": f"compact,robust,{tiny[-1]}",
        "train.parts": str(trained),
        "train.trainer.max_steps": 2,
    }
    runs = [
        {"name": "forward", "train.model.network.speaker_encoder.fusion": "forward", "seed": [0, 1]},
        {"system.steps": [0, 2]},
    ]
    command = (
        "ablate",
        tmp_path / "out",
        scorers,
        write_grid(tmp_path, base=base, runs=runs),
        "--pairs",
        pairs,
    )
    systems = scored(*command)["systems"]
    assert {name: s["conversions"] for name, s in systems.items()} == {
        "forward": 2,
        "steps=0": 1,
        "steps=2": 1,
        "source": 1,
    }
    assert systems["forward"]["setting"] == "seen speakers"
    assert systems["forward"]["settings"]["seed"] == [0, 1]
    assert len(list((tmp_path / "out" / "models").iterdir())) == 3
    html = (tmp_path / "out" / "report.html").read_text()
    assert "train.trainer.max_steps=2" in html
    assert str(tmp_path.parent) not in html

    monkeypatch.delattr(ablation, "fit")
    monkeypatch.delattr(ablation, "run_system")
    assert scored(*command)["systems"] == systems

    monkeypatch.undo()
    shutil.rmtree(next((tmp_path / "out" / "results").glob("steps=2*")))
    again = scored(*command, "--gpus", "0")["systems"]
    assert again["steps=2"]["similarity"]["value"] == pytest.approx(
        systems["steps=2"]["similarity"]["value"], abs=0.01
    )


def test_repeated_data_trains_one_model_that_each_pairs_file_scores(
    tiny, trained, corpus, pairs, tmp_path, scorers
):
    for number in (0, 1):
        shutil.copytree(corpus / f"speaker{number}", tmp_path / f"part{number}" / f"speaker{number}")
    settings = {"config": f"compact,robust,{tiny[-1]}", "parts": str(trained), "trainer.max_steps": 1}
    run = {f"train.{key}": value for key, value in settings.items()} | {"train.data.validation_speakers": 0}
    grid, other = write_grid(tmp_path, runs=[run | {"name": "run"}]), shutil.copy(pairs, tmp_path / "q.csv")
    places = "--data", tmp_path / "part0", "--data", tmp_path / "part1", "--pairs", pairs, "--pairs", other
    systems = scored("ablate", tmp_path / "out", scorers, grid, *places)["systems"]
    assert set(systems) == {"run pairs=p.csv", "run pairs=q.csv", "source", "source (q.csv)"}
    (training,) = (tmp_path / "out" / "models").iterdir()
    saved = yaml.safe_load((training / "dddm" / "config.yaml").read_text())
    assert saved["data"]["root"] == [str(tmp_path / "part0"), str(tmp_path / "part1")]


def test_a_changed_pairs_file_is_scored_again(pairs, tmp_path, scorers):
    (tmp_path / "gain.txt").write_text("1")
    runs = [{"name": "same", "system": "tests.scored.Scaled", "system.weights": str(tmp_path / "gain.txt")}]
    command = (
        "ablate",
        tmp_path / "out",
        scorers,
        write_grid(tmp_path, base=None, runs=runs),
        "--pairs",
        pairs,
    )
    before = scored(*command)["similarity"]
    pairs.write_text(pairs.read_text().replace("speaker1", "speaker3"))
    after = scored(*command)
    assert after["similarity"] != pytest.approx(before, abs=1e-2)
    assert after["similarity"] == pytest.approx(after["systems"]["source"]["similarity"]["value"], abs=1e-3)


def test_runs_are_keyed_on_the_contents_of_all_that_they_read(tiny, trained, corpus, tmp_path, scorers):
    model, parts = (shutil.copytree(trained / "model", tmp_path / name) for name in ("model", "parts"))
    speech = shutil.copytree(corpus, tmp_path / "speech")
    source, overlay = shutil.copy(speech / "speaker0" / "2.wav", tmp_path), tmp_path / "overlay.yaml"
    overlay.write_text("data: {validation_batches: 2}")
    pairs = write_pairs(tmp_path / "p.csv", {"source": source, "reference": corpus / "speaker1" / "2.wav"})
    training = {"train.config": f"compact,robust,{tiny[-1]},{overlay}", "train.parts": str(parts)}
    grid = write_grid(
        tmp_path, runs=[{"name": "new"} | training, {"name": "old", "system.model": str(model)}]
    )
    variants = read_grid(grid, {"protocol.pairs": str(pairs), "train.data.root": str(speech)})
    seen = set()

    def fresh():
        jobs = ablation.Experiment(tmp_path / "out", scorers).jobs(variants)
        names = [job.variant.name for job in jobs if job.results not in seen]
        seen.update(job.results for job in jobs)
        return names

    assert fresh() == ["new", "old"]
    overlay.write_text("# The same.\ndata:\n  validation_batches: 2")
    (model / "backbone.safetensors").touch()
    assert fresh() == []
    overlay.write_text("data: {validation_batches: 3}")
    assert fresh() == ["new"]
    save(speech / "speaker2" / "0.wav", hum(1))
    assert fresh() == ["new"]
    for folder, name in ((parts, "new"), (model, "old")):
        shutil.copy(bundled("checkpoints") / "compact" / "vocoder.safetensors", folder)
        assert fresh() == [name]
    save(source, hum(1))
    assert fresh() == ["new", "old"]


@pytest.mark.parametrize(
    ("grid", "arguments", "message"),
    [
        ({"runs": [{"train.config": "compact", "system.stpes": 2}]}, [], "no setting called stpes"),
        ({"runs": [{"train.config": "compact", "system.sampler": "euler"}]}, [], "sampler takes"),
        ({"runs": [{"train.config": "compact", "system.model": "compact"}]}, [], "nothing uses system.model"),
        ({"runs": [{"system": BASELINE, "system.methd": "knn"}]}, [], "no setting called methd"),
        ({"runs": [{"train.trainer.max_steps": 2}]}, [], "nothing uses train.trainer.max_steps"),
        ({}, ["--set", "train.trainer.max_steps=2"], "nothing uses train.trainer.max_steps"),
        ({}, ["--set", "system.milliseconds=2"], "no setting called milliseconds"),
        ({"base": {"protocol.limt": 2}}, [], "did you mean limit"),
        ({"runs": [{"name": "a"}, {"name": "a", "system.steps": 1}]}, [], "both called 'a'"),
        ({"runs": [{"name": "source"}]}, [], "name of a reference row"),
        ({"runs": {"name": "a"}}, [], "a list of such"),
        ({"runs": [{"system.steps": []}]}, [], "empty list"),
        ({"runs": [{"seed": "one"}]}, [], "whole number"),
    ],
)
def test_mistakes_are_refused_before_training(pairs, tmp_path, scorers, grid, arguments, message):
    with pytest.raises(SystemExit, match=message):
        scored(
            "ablate", tmp_path / "out", scorers, write_grid(tmp_path, **grid), "--pairs", pairs, *arguments
        )
    assert not (tmp_path / "out").exists()


def test_an_ablation_never_replaces_its_pairs_file(pairs, tmp_path, scorers):
    pairs = pairs.rename(tmp_path / "conversions.csv")
    with pytest.raises(SystemExit, match="not written, because it is an input"):
        scored("ablate", tmp_path, scorers, write_grid(tmp_path), "--pairs", pairs)


def test_a_shared_setting_reaches_the_runs_that_use_it(tmp_path):
    grid = write_grid(tmp_path, runs=[{"name": "model"}, {"name": "reversed", "system": "Reversal"}])
    variants = read_grid(grid, {"system.steps": [1, 2], "seed": 3})
    assert [(variant.name, variant.system().settings) for variant in variants] == [
        ("model steps=1", {"steps": 1, "seed": 3}),
        ("model steps=2", {"steps": 2, "seed": 3}),
        ("reversed", {}),
    ]


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "grid.yaml").write_text("base:\n  system.steps: 1\n  system.steps: 2")
    with pytest.raises(InputError, match=r"system\.steps is given twice"):
        read_grid(str(tmp_path / "grid.yaml"), {})


@pytest.mark.parametrize(
    "file", sorted((bundled("configs") / "experiments").glob("*.yaml")), ids=lambda file: file.stem
)
def test_shipped_experiments_name_real_settings(file, tmp_path):
    experiment = ablation.Experiment(tmp_path, Scorers())
    parts = {"train.parts": "compact"} if "train.parts" in file.read_text() else {}
    variants = read_grid(f"experiments/{file.stem}", {"train.data.root": "speech"} | parts)
    for variant in {v.name: v for v in variants}.values():
        assert variant.protocol().utterances > 0
        assert variant.system("model").kind is variant.kind
        if variant.trains:
            kinds = [stage.kind for stage in experiment.training(variant, tmp_path).stages]
            assert kinds == ["average_voice"] * variant.name.startswith("DiffVC") + ["backbone"]
