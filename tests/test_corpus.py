import json
import shutil
from argparse import ArgumentParser

import pytest

from dddmvc import InputError
from dddmvc.cli.presets import add_preset, planned
from dddmvc.data.corpus import scan
from dddmvc.data.module import SpeechData
from dddmvc.weights.parts import Part
from tests.helpers import dddmvc


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def speakers(root, **settings):
    return sorted(recording.speaker for recording in SpeechData(root, **settings).recordings())


def test_folders_and_a_manifest_train_together_with_named_validation_speakers(tiny, corpus, tmp_path):
    for name in ("speaker0", "speaker1"):
        shutil.copytree(corpus / name, tmp_path / name / name)
    (tmp_path / "more.csv").write_text(
        f"path,speaker\n{corpus}/speaker2/1.wav,19\n{corpus}/speaker3/1.wav,Zoë"
    )
    roots = (
        "--data.root",
        tmp_path / "speaker0",
        tmp_path / "more.csv",
        f"--data.root={tmp_path / 'speaker1'}",
    )
    named = "--data.validation_speakers=[19, speaker0]"
    dddmvc("train", *tiny, "--output", tmp_path / "run", "--stage=pitch", *roots, named)
    assert Part.load(tmp_path / "run" / "model", "pitch").speakers == ["Zoë", "speaker1"]


@pytest.mark.parametrize("name", ["2024", "yes", "a, b", "take: 1", "~x"])
def test_a_root_may_have_any_name(name):
    parser = ArgumentParser()
    add_preset(parser)
    for roots in ([name], [name, "Zoë"]):
        run = planned(*parser.parse_known_args(["--config=compact", "--stage=pitch", "--data.root", *roots]))
        assert list(map(str, run.stages[0].build("data").roots)) == roots


def test_a_name_is_one_speaker_across_roots_only_in_a_known_corpus(tmp_path):
    touch(tmp_path, "a/alice/1.wav", "a/19/198/19-198-0001.flac", "a/bob/1.wav")
    touch(tmp_path, "b/alice/1.wav", "b/19/227/19-227-0001.flac")
    roots = [tmp_path / "a", tmp_path / "b", tmp_path / "a" / "bob"]
    assert speakers(roots) == ["19", "19", "alice@1", "alice@2", "bob"]


def test_dev_and_test_sets_are_left_out_unless_asked_for(tmp_path):
    for subset, speaker in (("train-clean-100", 19), ("dev-clean", 84), ("test-other", 367)):
        touch(tmp_path, f"LibriTTS/{subset}/{speaker}/1/{speaker}_1_000001_000000.wav")
    libri = tmp_path / "LibriTTS"
    assert speakers(tmp_path) == ["19"]
    assert speakers(tmp_path, test_sets=True) == ["19", "367", "84"]
    assert speakers(tmp_path, validation_speakers=[84]) == ["19", "84"]
    assert speakers([libri / "train-clean-100", libri / "dev-clean"]) == ["19", "84"]
    assert len(scan(tmp_path)) == 3


@pytest.mark.parametrize("root", ["", "en", "en/clips"])
def test_common_voice_is_read_by_its_tables(tmp_path, root):
    touch(tmp_path, *(f"en/clips/{n}.mp3" for n in range(5)))
    rows = [f'{who * 128}\t{n}.mp3\t"Unclosed, she said\n' for n, who in enumerate("aabc")]
    for name, own in (("validated", rows), ("test", rows[3:]), ("invalidated", ["d\t4.mp3\tNo\n"])):
        (tmp_path / "en" / f"{name}.tsv").write_text("client_id\tpath\tsentence\n" + "".join(own))
    assert speakers(tmp_path / root) == ["a" * 16, "a" * 16, "b" * 16]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "path,speaker\nw/a.wav,7\nw/b.wav,Zoë\n"),
        ("m.csv", "\ufeffMy corpus\r\nSpeaker;Text;Path\r\n\r\nZoë;hi;w\\b.wav\r\n7;;w/a.wav\r\n7;;w/a.wav"),
        ("m.tsv", "path\tspeaker\nw/a.wav\t7\nw/b.wav\tZoë\n"),
        ("m.jsonl", '\ufeff{"path": "w/a.wav", "speaker": 7}\r\n\r\n{"Speaker": "Zoë", "path": "w/b.wav"}'),
    ],
)
def test_a_manifest_is_read_as_people_save_it(tmp_path, name, text):
    (touch(tmp_path, "w/a.wav", "w/b.wav") / name).write_bytes(text.encode())
    found = [(r.path, r.speaker) for r in SpeechData(tmp_path / name).recordings()]
    assert found == [(tmp_path / "w/a.wav", "7"), (tmp_path / "w/b.wav", "Zoë")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "file,who\na.wav,7", "path, speaker"),
        ("m.csv", "path,speaker\na.wav,", "line 2: the speaker is empty"),
        ("m.csv", "path,speaker\nb.wav,7", "line 2: there is no file"),
        ("m.csv", "path,speaker\na.wav,7\na.wav,8", "line 3: a.wav already has the speaker 7"),
        ("m.jsonl", json.dumps({"path": "a.wav"}), "line 1: expected a JSON object"),
        ("m.jsonl", "", "lists no recordings"),
        ("a.wav", "", "not a folder, nor a manifest"),
    ],
)
def test_a_bad_manifest_is_refused_by_line(tmp_path, name, text, message):
    (touch(tmp_path, "a.wav") / name).write_text(text)
    with pytest.raises(InputError, match=message):
        SpeechData(tmp_path / name).recordings()
