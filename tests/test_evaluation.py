import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dddmvc import InputError, save
from dddmvc.audio.decode import load
from dddmvc.evaluation.judges import Judge
from dddmvc.evaluation.metrics import METRICS, Metric
from dddmvc.evaluation.systems import Reversal
from dddmvc.evaluation.trials import Protocol, finished
from tests.helpers import REFERENCE, ROOT, SOURCE, SOURCE_TEXT, hum
from tests.scored import scored, write_pairs

PAIR = {"source": SOURCE, "reference": REFERENCE}
BASELINE = "linear_baselines.converter.Baseline"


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


def test_a_speaker_with_too_little_speech_is_left_out_by_name(tmp_path, caplog):
    for speaker, takes in {"ann": 6, "ben": 6, "cy": 5}.items():
        for take in range(takes):
            save(tmp_path / "corpus" / speaker / f"{take}.wav", hum(1.5))
    trials = Protocol(corpus=tmp_path / "corpus", targets=1, utterances=1).trials(tmp_path / "cut")
    assert [(t.source_speaker, t.target_speaker) for t in trials] == [("ann", "ben"), ("ben", "ann")]
    assert "Left out cy" in caplog.text


def test_reversal_within_windows():
    wave = load(SOURCE)
    assert np.array_equal(Reversal(10).prepare([], [])(SOURCE)[160:320], wave[160:320].flip(0))
    assert np.array_equal(Reversal().prepare([], [])(SOURCE), wave.flip(0))


def test_results_kept_inside_a_corpus_are_not_its_speakers(tmp_path):
    for speaker in ("a", "b", "results"):
        for take in range(6):
            save(tmp_path / speaker / f"{take}.wav", hum(1.5))
    trials = Protocol(corpus=tmp_path, utterances=1).trials(tmp_path / "cache", tmp_path / "results")
    assert [trial.source_speaker for trial in trials] == ["a", "b"]


def test_another_tools_files_are_found_with_or_without_their_folder(tmp_path):
    pairs = write_pairs(tmp_path / "p.csv", *(PAIR | {"output": f"out/{name}/x.wav"} for name in "ab"))
    trials = Protocol(pairs).trials(tmp_path)
    assert trials[0].name != trials[1].name
    for inner in ("with/out", "without"):
        files = [tmp_path / inner / name / "x.wav" for name in "ab"]
        for file in files:
            save(file, hum(0.1))
        assert finished(trials, tmp_path / inner.split("/")[0]) == files
    files[1].unlink()
    with pytest.raises(InputError, match=r"x\.wav: no such output \(1 of 2"):
        finished(trials, tmp_path / "without")


def test_existing_outputs_are_scored_once_and_reported(tmp_path, scorers, browser, monkeypatch):
    """The "conversion" is the source itself, and the speaker's name is a formula and a tag."""
    name, text = "=1+1<img src=x onerror=alert(1)>", SOURCE_TEXT.replace("fog", "(Dog)")
    row = PAIR | {"output": SOURCE, "text": text, "source_speaker": name}
    pairs = write_pairs(tmp_path / "p.csv", row)
    metrics = scored("evaluate", tmp_path, scorers, "--pairs", pairs)
    assert metrics["wer"] == pytest.approx(100 / 14)
    assert metrics["source_similarity"] == pytest.approx(1, abs=1e-5)
    assert metrics["similarity"] < 0.7
    assert 3 < metrics["dnsmos"] < 4
    assert 3 < metrics["distillmos"] < 5
    assert 0 < metrics["buzz"] < 0.5
    assert list(metrics["systems"]) == ["outputs", "copy synthesis", "source"]
    rows = list(csv.DictReader((tmp_path / "conversions.csv").read_text().splitlines()))
    assert [(r["source_speaker"], r["text"]) for r in rows] == [(f"'{name}", text)] * 3
    assert float(rows[0]["wer"]) == metrics["wer"]

    monkeypatch.delattr(Judge, "score")
    assert scored("evaluate", tmp_path / "again", scorers, "--pairs", pairs)["wer"] == metrics["wer"]

    html = (tmp_path / "report.html").read_text()
    assert str(ROOT) not in html
    assert str(tmp_path) not in html
    page = browser()
    page.goto(shutil.copy(tmp_path / "report.html", tmp_path / "again" / "audio" / "alone.html").as_uri())
    assert name in page.inner_text("#conversions")
    assert page.locator("#conversions mark").all_inner_texts() == ["(Dog)", "fog"]
    page.click("#conversions tbody button")
    page.wait_for_function("[...document.querySelectorAll('audio')].filter(a => a.duration > 4).length == 4")
    page.wait_for_function("[...document.images].filter(image => image.naturalWidth).length == 4")


def test_one_entry_in_the_table_makes_a_metric(tmp_path, scorers, monkeypatch):
    metric = Metric("Length s", "How long it is.", "lower", lambda clip: len(clip.output) / 16000)
    monkeypatch.setitem(METRICS, "seconds", metric)
    pairs = write_pairs(tmp_path / "p.csv", PAIR | {"output": SOURCE})
    assert scored("evaluate", tmp_path, scorers, "--pairs", pairs)["seconds"] == len(load(SOURCE)) / 16000
    assert "seconds" in (tmp_path / "conversions.csv").read_text().splitlines()[0].split(",")
    assert "How long it is." in (tmp_path / "report.html").read_text()


def test_a_language_that_the_recogniser_lacks_gets_no_error_rate(tmp_path, scorers, caplog):
    row = PAIR | {"output": SOURCE, "text": SOURCE_TEXT, "language": "en-GB"}
    pairs = write_pairs(tmp_path / "p.csv", row, row | {"text": "Azul fell-awen", "language": "kab"})
    assert scored("evaluate", tmp_path, scorers, "--pairs", pairs)["wer"] == 0
    assert "No WER for 1 trials in kab" in caplog.text


def test_each_system_has_its_own_name_and_settings(tmp_path, scorers, trained):
    save(tmp_path / "short.wav", load(SOURCE)[:16000])
    for folder in ("theirs", "out"):
        shutil.copytree(tmp_path, tmp_path / folder, ignore=shutil.ignore_patterns("theirs", "out"))
    pairs = write_pairs(tmp_path / "p.csv", PAIR | {"source": "short.wav", "output": "out/short.wav"})
    systems = scored(
        *("evaluate", tmp_path / "results", scorers, "--pairs", pairs),
        *(
            "--model",
            trained,
            "steps=0",
            "--model",
            f"slow={trained}",
            "steps=2",
            "--set",
            "temperature=5e-1",
        ),
        *("--system", "Reversal", "--set", "milliseconds=20", "--outputs", f"rival={tmp_path / 'theirs'}"),
    )["systems"]
    own = {"system": "Diffusion", "model": str(trained), "temperature": 0.5}
    assert {name: system["settings"] for name, system in systems.items()} == {
        f"{trained} steps=0": own | {"steps": 0},
        "slow": own | {"steps": 2},
        "Reversal": {"system": "Reversal", "milliseconds": 20},
        "rival": {"folder": str(tmp_path / "theirs")},
    } | {name: {} for name in ("outputs", "copy synthesis", "source")}
    assert systems["slow"]["similarity"] != systems[f"{trained} steps=0"]["similarity"]
    assert str(trained.parent) not in (tmp_path / "results" / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set steps=2", "nothing uses --set steps"),
        ("--model compact --set stpes=2", "Diffusion has no setting called stpes; did you mean steps"),
        (f"--model compact --system {BASELINE} --set methd=knn", "no setting called methd"),
        (f"--system {BASELINE} --set steps=2", "no setting called steps"),
        ("--model compact steps=many", "steps takes int"),
        ("--model compact --set steps=2 --model compact --set steps=6", "steps is set to both 2 and 6"),
        ("--model compact --model compact", "two rows would be called 'compact'"),
        ("--model source=compact", "two rows would be called 'source'"),
        ("--model compact runs/mine", "runs/mine is not SETTING=VALUE"),
        ("--system tests.scored.Scaled", "missing a required argument: 'weights'"),
        ("--system os.getcwd", "not a class"),
        ("--model compact --limit -1", "limit must be from 1"),
        ("--outputs theirs=.", "every row of a pairs file must name its output"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, scorers, arguments, message):
    pairs = write_pairs(tmp_path / "p.csv", PAIR)
    with pytest.raises(SystemExit, match=message):
        scored("evaluate", tmp_path / "results", scorers, "--pairs", pairs, *arguments.split())
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(("pairs", "output"), [("conversions.csv", "x.flac"), ("p.csv", "audio/0/0000.flac")])
def test_results_never_replace_what_is_scored(tmp_path, scorers, pairs, output):
    save(tmp_path / output, hum(1))
    write_pairs(tmp_path / pairs, PAIR | {"output": output})
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(SystemExit, match=r"not written, because it .* input"):
        scored("evaluate", tmp_path, scorers, "--pairs", tmp_path / pairs)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_evaluating_does_not_import_lightning():
    modules = "dddmvc.cli.evaluate, dddmvc.evaluation.comparison, dddmvc.evaluation.report"
    code = f"import sys, {modules}; sys.exit('lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ).returncode == 0
