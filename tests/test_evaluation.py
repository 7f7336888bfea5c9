import csv
import json
import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from dddmvc import InputError, save
from dddmvc.audio.decode import load
from dddmvc.bundled import bundled
from dddmvc.evaluation import ablation
from dddmvc.evaluation.grid import read_grid
from dddmvc.evaluation.metrics import edit_counts, equal_error_rate, f0_correlation
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.statistics import difference, summarise
from dddmvc.evaluation.systems import Reversal
from dddmvc.evaluation.trials import Protocol
from tests.helpers import REFERENCE, SOURCE, SOURCE_TEXT, dddmvc, hum, random_encoder


def row(speaker, **scores):
    return {
        "source": speaker,
        "source_speaker": speaker,
        "target_speaker": speaker,
        "genuine": [],
        "converted": [],
    } | scores


def test_wer_is_total_edits_over_total_words():
    """One substitution and one deletion in six words, then one insertion in two: 3 in 8."""
    rows = [
        row("a", **edit_counts("the cat sat on the mat", "the bat sat on mat")),
        row("b", **edit_counts("go now", "go on now")),
    ]
    summary = summarise(rows)
    assert summary["wer"].value == pytest.approx(37.5)
    assert summary["cer"].value == pytest.approx(100 * (1 + 4 + 3) / (22 + 6))


@pytest.mark.parametrize(
    ("genuine", "converted", "expected"),
    [
        ([0.8, 0.9], [0.1, 0.2], 0),
        ([0.1, 0.2], [0.8, 0.9], 100),
        ([0.5] * 3, [0.5] * 2, 50),
        ([3, 5, 6, 7], [0, 1, 2, 4], 25),
    ],
)
def test_eer_by_hand(genuine, converted, expected):
    assert equal_error_rate(genuine, converted) == pytest.approx(expected)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=15)] * 2)
def test_eer_agrees_with_scikit_learns_roc(genuine, converted):
    accepted, found, _ = roc_curve([1] * len(genuine) + [0] * len(converted), genuine + converted)
    along = np.arange(len(found))
    crossing = brentq(lambda x: np.interp(x, along, accepted + found - 1), 0, along[-1])
    assert equal_error_rate(genuine, converted) == pytest.approx(
        100 * np.interp(crossing, along, accepted), abs=1e-6
    )


def test_f0_correlation_ignores_transposition_and_needs_alignment():
    f0 = np.concatenate([np.linspace(100, 200, 300), np.zeros(100)])
    assert f0_correlation(f0, 1.7 * f0) == pytest.approx(1)
    assert math.isnan(f0_correlation(f0, f0[:200]))


def test_intervals_resample_speakers_and_differences_are_paired():
    rows = [row(str(n), similarity=n / 10) for n in range(10)]
    estimate = summarise(rows)["similarity"]
    assert summarise(rows * 50)["similarity"] == pytest.approx(estimate)
    assert estimate.high - estimate.low == pytest.approx(
        2 * 1.96 * np.std(np.arange(10) / 10) / 10**0.5, rel=0.1
    )
    better = [r | {"similarity": r["similarity"] + 0.01} for r in rows]
    assert difference(better, rows)["similarity"] == pytest.approx((0.01, 0.01, 0.01))


def test_a_corpus_protocol_keeps_tests_out_of_what_converters_hear(tmp_path):
    for speaker in "abc":
        for take in range(9):
            save(tmp_path / "speech" / speaker / f"{take}.wav", hum(2))
    trials = Protocol(corpus=tmp_path / "speech", reference_seconds=3, utterances=1).trials(tmp_path)
    assert sorted(t.source_speaker + t.target_speaker for t in trials) == ["ab", "ac", "ba", "bc", "ca", "cb"]
    for trial in trials:
        assert sum(len(load(path)) for path in trial.references) == 48000
        heard = {path.stem for path in (*trial.references, *trial.source_speech)}
        assert not heard & {path.stem for path in (trial.source, trial.stand_in, *trial.enrolment)}
    with pytest.raises(InputError, match="speaker a needs 10 recordings"):
        Protocol(corpus=tmp_path / "speech", utterances=3).trials(tmp_path)


def test_reversal_within_windows():
    wave = load(SOURCE)
    assert np.array_equal(Reversal(10).prepare([], [])(SOURCE)[160:320], wave[160:320].flip(0))
    assert np.array_equal(Reversal().prepare([], [])(SOURCE), wave.flip(0))


def test_an_x_vector_verifier_by_name(tmp_path):
    import transformers

    config = transformers.AutoConfig.from_pretrained(random_encoder(tmp_path, 32, 1))
    transformers.AutoModelForAudioXVector.from_config(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    quiet, loud, other = Scorers(verifier=str(tmp_path), cache=tmp_path).embeddings(
        [hum(1), 2 * hum(1), torch.randn(16000)]
    )
    assert quiet @ loud == pytest.approx(1, abs=1e-4)
    assert quiet @ other < quiet @ loud


@pytest.fixture
def scoring(scorers):
    return ["--recogniser", scorers.recogniser, "--cache", scorers.cache]


def test_existing_outputs_are_scored_once_and_reported(tmp_path, scoring, browser, monkeypatch):
    """The "conversion" is the source itself, and the speaker's name is a formula and a tag."""
    name = "=1+1<img src=x onerror=alert(1)>"
    with (tmp_path / "p.csv").open("w", newline="") as file:
        header = ["source", "reference", "output", "text", "source_speaker"]
        csv.writer(file).writerows(
            [header, [SOURCE, REFERENCE, SOURCE, SOURCE_TEXT.replace("fog", "dog").upper(), name]]
        )
    dddmvc("evaluate", "--pairs", tmp_path / "p.csv", "--output", tmp_path, *scoring)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["wer"] == pytest.approx(100 / 14)
    assert metrics["source_similarity"] == pytest.approx(1, abs=1e-5)
    assert metrics["similarity"] < 0.7
    assert 3 < metrics["dnsmos"] < 4
    assert list(metrics["systems"]) == ["outputs", "copy synthesis", "source"]
    rows = list(csv.DictReader((tmp_path / "conversions.csv").read_text().splitlines()))
    assert [r["source_speaker"] for r in rows] == [f"'{name}"] * 3

    monkeypatch.delattr(Scorers, "_whisper")
    monkeypatch.delattr(Scorers, "_embed")
    dddmvc("evaluate", "--pairs", tmp_path / "p.csv", "--output", tmp_path / "again", *scoring)
    assert json.loads((tmp_path / "again" / "metrics.json").read_text())["wer"] == metrics["wer"]

    page = browser()
    page.goto(shutil.copy(tmp_path / "report.html", tmp_path / "again" / "alone.html").as_uri())
    assert name in page.inner_text("h3")
    page.wait_for_function("[...document.querySelectorAll('audio')].filter(a => a.duration > 4).length == 4")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5


def test_ablate_trains_scores_and_skips_what_is_done(
    tiny, trained, corpus, tmp_path, scoring, monkeypatch, capsys
):
    pair = f"{corpus / 'speaker0' / '2.wav'},{corpus / 'speaker1' / '2.wav'}"
    (tmp_path / "p.csv").write_text(
        f"source,reference,output,source_speaker,target_speaker\n{pair},,speaker0,speaker1"
    )
    base = {"train.config": f"compact,{tiny[-1]}", "train.parts": str(trained), "train.trainer.max_steps": 2}
    runs = [
        {"name": "forward", "train.model.network.speaker_encoder.fusion": "forward", "seed": [0, 1]},
        {"system.steps": [0, 2]},
    ]
    (tmp_path / "grid.yaml").write_text(json.dumps({"base": base, "runs": runs}))
    command = [
        "ablate",
        tmp_path / "grid.yaml",
        "--pairs",
        tmp_path / "p.csv",
        "--output",
        tmp_path / "out",
        *scoring,
    ]
    dddmvc(*command)
    table = capsys.readouterr().out
    systems = json.loads((tmp_path / "out" / "metrics.json").read_text())["systems"]
    assert {name: s["conversions"] for name, s in systems.items()} == {
        "forward": 2,
        "steps=0": 1,
        "steps=2": 1,
        "source": 1,
    }
    assert systems["forward"]["setting"] == "seen speakers"
    assert len(list((tmp_path / "out" / "models").iterdir())) == 3

    monkeypatch.delattr(ablation, "fit")
    monkeypatch.delattr(ablation, "run_system")
    dddmvc(*command)
    assert capsys.readouterr().out.strip() in table

    monkeypatch.undo()
    shutil.rmtree(next((tmp_path / "out" / "results").glob("steps=2*")))
    dddmvc(*command, "--gpus", "0")
    again = json.loads((tmp_path / "out" / "metrics.json").read_text())["systems"]
    assert again["steps=2"]["similarity"]["value"] == pytest.approx(
        systems["steps=2"]["similarity"]["value"], abs=0.01
    )


@pytest.mark.parametrize(
    "file", sorted((bundled("configs") / "experiments").glob("*.yaml")), ids=lambda file: file.stem
)
def test_shipped_experiments_name_real_settings(file, tmp_path):
    experiment = ablation.Experiment(tmp_path, Scorers())
    variants = read_grid(f"experiments/{file.stem}", {"train.data.root": "speech"})
    for variant in {v.name: v for v in variants}.values():
        assert Protocol(**variant.section("protocol")).utterances > 0
        if training := experiment.training(variant):
            assert [stage.kind for stage in training.stages] == ["dddm"]


def test_dnsmos_agrees_with_its_package(scorers):
    from speechmos import dnsmos

    wave = load(SOURCE)[:44000]
    expected = dnsmos.run((0.7 * wave / wave.abs().max()).numpy(), 16000)["ovrl_mos"]
    assert scorers.dnsmos([wave]) == pytest.approx([expected], abs=1e-4)
