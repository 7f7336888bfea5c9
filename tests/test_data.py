import logging
import os
import shutil

import numpy as np
import pytest
import torch

from dddmvc import save
from dddmvc.audio.decode import load
from dddmvc.data import extraction
from dddmvc.data.cache import FeatureCache
from dddmvc.data.corpus import held_out, scan
from dddmvc.data.crops import Cropping, Crops
from dddmvc.data.module import SpeechData
from dddmvc.data.transcripts import transcript
from dddmvc.features.mel import log_mel
from dddmvc.features.settings import Features
from tests.helpers import hum, random_encoder

CPU = torch.device("cpu")
STREAMS = ["wave", "pitch", "content"]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("name", "speaker", "text_file", "text"),
    [
        (
            "LibriSpeech/dev/84/121/84-121-0001.flac",
            "84",
            "LibriSpeech/dev/84/121/84-121.trans.txt",
            "84-121-0001 Hi\n",
        ),
        (
            "clean-100/19/198/19_198_000000_000002.wav",
            "19",
            "clean-100/19/198/19_198_000000_000002.normalized.txt",
            "Hi",
        ),
        ("wav48_silence_trimmed/p225/p225_001_mic1.flac", "p225", "txt/p225/p225_001.txt", "Hi\n"),
        ("wav48/s5/s5_002.wav", "s5", "txt/s5/s5_002.txt", "Hi\r\n"),
        (
            "cmu_us_slt_arctic/wav/arctic_a0001.wav",
            "slt",
            "cmu_us_slt_arctic/etc/txt.done.data",
            '( arctic_a0001 "Hi" )\n',
        ),
        ("Ana María/day 1/take.M4A", "Ana María", "Ana María/day 1/take.txt", "\ufeffHi"),
        ("ben/2024/2024-01-05.wav", "ben", "ben/2024/2024-01-05.txt", "Hi"),
    ],
)
def test_layouts(tmp_path, name, speaker, text_file, text):
    write(tmp_path, {name: "", text_file: text})
    (recording,) = scan(tmp_path)
    assert (recording.speaker, transcript(recording.path)) == (speaker, "Hi")


def test_vctks_second_microphone_is_not_counted_twice(tmp_path):
    write(tmp_path, {f"p225/p225_{take}.flac": "" for take in ("001_mic1", "001_mic2", "002_mic2")})
    assert [r.path.stem for r in scan(tmp_path)] == ["p225_001_mic1", "p225_002_mic2"]


@pytest.mark.parametrize(("speakers", "expected"), [(1, 0), (2, 1), (20, 4), (900, 10)])
def test_how_many_speakers_are_held_out(speakers, expected):
    names = [str(n) for n in range(speakers)]
    assert len(held_out(names, 10)) == expected
    assert held_out(names, 10) == held_out(reversed(names), 10)


@pytest.fixture
def cache(tmp_path, tiny_encoder):
    return FeatureCache(tmp_path / "cache", Features(str(tiny_encoder), 2))


@pytest.fixture
def decoded(monkeypatch):
    """The files that extraction decodes."""
    paths, load = [], extraction.load
    monkeypatch.setattr(extraction, "load", lambda path: paths.append(path) or load(path))
    return paths


def test_an_interrupted_build_resumes(cache, corpus, decoded, monkeypatch):
    paths, track = [r.path for r in scan(corpus)], extraction.track

    def interrupted(*arguments):
        if len(decoded) == 5:
            raise KeyboardInterrupt
        return track(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(extraction, "track", interrupted)
        with pytest.raises(KeyboardInterrupt):
            extraction.extract(cache, paths, STREAMS, CPU)
    keys = extraction.extract(cache, paths, STREAMS, CPU)
    assert decoded == paths[:5] + paths[4:]
    assert all(isinstance(cache.read(key, "content"), np.memmap) for key in keys.values())


def test_changed_files_and_settings_are_extracted_again(cache, tmp_path, decoded):
    path = tmp_path / "a.wav"
    save(path, hum(1))
    first = extraction.extract(cache, [path], STREAMS, CPU)[path]
    extraction.extract(cache, [path], STREAMS, CPU)
    assert len(decoded) == 1
    other_block = FeatureCache(cache.folder, Features(cache.features.encoder, 1))
    assert other_block.missing(first, STREAMS) == ["content"]
    save(path, hum(1, 200))
    os.utime(path, ns=(1, 1))
    assert cache.missing(extraction.extract(cache, [path], [], CPU)[path], STREAMS) == STREAMS


def test_a_file_is_known_by_its_contents(cache, tmp_path):
    path = tmp_path / "a.wav"
    save(path, hum(1))
    before, stat = cache.keys([path])[path], path.stat()
    assert [*cache.keys([shutil.copy(path, tmp_path / "b.wav")]).values()] == [before]
    save(path, hum(1, 200))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert cache.keys([path])[path] != before


def test_content_is_cached_by_precision_and_by_the_encoders_weights(corpus, tmp_path):
    def cached(bfloat16):
        return FeatureCache(tmp_path / "cache", Features(str(tmp_path / "encoder"), 1), bfloat16)

    random_encoder(tmp_path / "encoder", 32, 1)
    (key,) = extraction.extract(cached(False), [corpus / "speaker0" / "0.wav"], STREAMS, CPU).values()
    assert [cached(bfloat16).missing(key, STREAMS) for bfloat16 in (False, True)] == [[], ["content"]]
    random_encoder(tmp_path / "encoder", 32, 1)
    assert cached(False).missing(key, STREAMS) == ["content"]


def test_an_empty_cache_entry_is_made_again(cache, corpus):
    paths = [corpus / "speaker0" / "0.wav"]
    (key,) = extraction.extract(cache, paths, STREAMS, CPU).values()
    cache.path(key, "pitch").write_bytes(b"")
    extraction.extract(cache, paths, STREAMS, CPU)
    assert cache.read(key, "pitch").shape == (32, 4, 2)


def test_a_rank_does_its_share_and_then_what_is_left(cache, corpus, decoded):
    paths = [r.path for r in scan(corpus)]
    assert len(extraction.extract(cache, paths, ["wave"], CPU, rank=1, ranks=2)) == len(paths)
    assert decoded == paths[1::2] + paths[::2][::-1]


def test_bad_files_are_skipped_and_named(cache, corpus, tmp_path, caplog):
    root = shutil.copytree(corpus / "speaker0", tmp_path / "speech")
    (root / "broken.wav").write_text("nothing")
    save(root / "short.wav", hum(0.1))
    save(root / "silent.wav", torch.zeros(16000))
    with caplog.at_level(logging.WARNING):
        keys = extraction.extract(cache, sorted(root.iterdir()), STREAMS, CPU, workers=1)
    assert [path.name for path in keys] == ["0.wav", "1.wav", "2.wav"]
    for message in ("broken.wav: not readable", "short.wav: shorter than 0.5 s", "silent.wav: it is silent"):
        assert message in caplog.text


@pytest.fixture
def crops(cache, corpus):
    def make(**settings):
        data = SpeechData(corpus, cache.features, Cropping(**settings), cache.folder)
        return Crops(data.cache, data.prepare(data.recordings(), CPU), data.cropping, seed=0)

    return make


def test_crops_line_up_and_cover_each_epoch(crops):
    stream, again = crops(frames=40), crops(frames=40)
    examples = [stream[n] for n in range(12, 24)]
    assert sorted(int(example["mask"].sum()) for example in examples) == [32] * 4 + [40] * 8
    for example in examples:
        torch.testing.assert_close(example["mel"][2:28], log_mel(example["wave"])[2:28], atol=1e-3, rtol=0)
        torch.testing.assert_close(example, again[int(example["number"])])


def test_a_reference_is_other_audio_of_the_same_speaker(crops):
    stream = crops(frames=8, reference_frames=12, content=True)
    owners = {
        tuple(row): utterance.speaker
        for utterance in stream.utterances
        for row in stream.cache.read(utterance.key, "content").tolist()
    }
    for example in map(stream.__getitem__, range(40)):
        own, reference = (
            {tuple(row) for row in example[name].tolist()} for name in ("content", "reference_content")
        )
        assert not own & reference
        heard = example["reference_content"][example["reference_mask"]].tolist()
        assert {owners[tuple(row)] for row in heard} == {owners[next(iter(own))]}


def test_a_vocoders_target_is_the_same_sound_at_its_own_rate(crops):
    example = crops(frames=28, sample_rate=24000)[3]
    torch.testing.assert_close(
        load((example["target"], 24000))[200:-200], example["wave"][200:-200], atol=0.01, rtol=0
    )


def test_cached_variants_differ_from_each_other(crops):
    stream = crops(frames=28, variants=2)
    first, second = (stream.cache.read(stream.utterances[0].key, name) for name in stream.content_streams)
    assert first.shape == second.shape
    assert np.abs(first - second).mean() > 0.05


@pytest.mark.parametrize("variants", [0, 1])
def test_a_share_of_the_cached_content_is_that_of_a_damaged_copy(crops, variants):
    how = {"frames": 28, "reference_frames": 28, "content": True, "variants": variants}
    clean, mixed = (crops(**how, damage=share) for share in (0.0, 0.5))
    assert len(mixed.cropping.streams()) == len(clean.cropping.streams())
    pairs = [(clean[n], mixed[n]) for n in range(40)]
    for name in ("content", "reference_content"):
        assert 8 < sum(not torch.equal(a[name], b[name]) for a, b in pairs) < 30
    assert all(torch.equal(a["mel"], b["mel"]) for a, b in pairs)
