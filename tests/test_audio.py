"""Decoding what users bring, levelling, and writing."""

import av
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from dddmvc import InputError, save
from dddmvc.audio import decode
from dddmvc.audio.decode import audio_files, load
from dddmvc.audio.frames import chunks
from dddmvc.audio.level import PEAK, follow, frame_power, speech_level, standardise
from dddmvc.features.mel import log_mel
from tests.helpers import hum


def tones(rate, seconds=1.0):
    t = np.arange(round(rate * seconds)) / rate
    return (sum(np.sin(2 * np.pi * hz * t) for hz in (220, 700, 1900)) * np.hanning(len(t)) / 5).astype("f")


CLEAN = torch.from_numpy(tones(16000))


def assert_sounds_clean(wave, tolerance=0.01):
    assert len(wave) == len(CLEAN)
    assert (wave - CLEAN).norm() / CLEAN.norm() < tolerance


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 96000, 192000])
def test_any_rate_gives_the_same_samples(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", tones(rate), rate)
    assert_sounds_clean(load(tmp_path / "a.wav"))
    assert_sounds_clean(load((tones(rate), rate)))


@pytest.mark.parametrize("depth", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_any_depth(tmp_path, depth):
    soundfile.write(tmp_path / "a.wav", tones(16000), 16000, depth)
    assert_sounds_clean(load(tmp_path / "a.wav"), 0.03)


@pytest.mark.parametrize("gains", [[1, 1], [1, 0], [0, 1], [1, -1], [0, 0, 1, 0, 0, 0], [1] * 8])
def test_silent_and_inverted_channels_lose_nothing(tmp_path, gains):
    samples = tones(48000)[:, None] * np.array(gains, "f")
    soundfile.write(tmp_path / "a.wav", samples, 48000)
    for audio in (tmp_path / "a.wav", (samples, 48000), (torch.from_numpy(samples.T), 48000)):
        assert_sounds_clean(load(audio))


def test_two_people_on_separate_channels_are_both_kept():
    left, right = hum(1, 110), hum(1, 230, seed=1)
    mixed = load((torch.stack([left, right]), 16000))
    assert min(torch.corrcoef(torch.stack([mixed, left, right]))[0, 1:]) > 0.4


def test_integer_arrays_offsets_and_odd_names(tmp_path):
    assert_sounds_clean(load(((tones(16000) * 32768).astype("int16"), 16000)))
    path = tmp_path / "concat: 声 мой файл.MP3"
    soundfile.write(path, tones(16000) + 0.3, 16000, format="FLAC")
    assert_sounds_clean(load(path))


def test_a_title_in_a_legacy_encoding_does_not_matter(tmp_path):
    path = tmp_path / "a.wav"
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        file.title = "caf? au lait"
        file.write(tones(16000))
    path.write_bytes(path.read_bytes().replace(b"caf? au", "café au".encode("latin-1")))
    assert_sounds_clean(load(path))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp3", "libmp3lame"),
        ("a.m4a", "aac"),
        ("a.ogg", "libopus"),
        ("a.webm", "libopus"),
        ("a.mp4", "aac"),
    ],
)
def test_lossy_files_and_video(tmp_path, name, codec):
    with av.open(tmp_path / name, "w") as media:
        video = media.add_stream("mpeg4", 10, width=32, height=32) if name == "a.mp4" else None
        stream = media.add_stream(codec, 48000, layout="stereo", bit_rate=128_000)
        frame = av.AudioFrame.from_ndarray(np.stack([tones(48000)] * 2), "fltp", "stereo")
        frame.sample_rate, frame.pts = 48000, 0
        media.mux(stream.encode(frame) + stream.encode(None))
        if video:
            media.mux(video.encode(av.VideoFrame(32, 32, "yuv420p")) + video.encode(None))
    wave = load(tmp_path / name)
    assert abs(len(wave) - len(CLEAN)) < 500
    ours, clean = (log_mel(w[:15360]).exp() for w in (wave, CLEAN))
    assert (ours - clean).norm() / clean.norm() < 0.15


def test_unusable_files_are_named_with_the_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.wav").write_text("not audio at all\n" * 50)
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(9000, np.nan), 44100, "FLOAT")
    causes = {
        "missing": "No such file",
        "empty": "is empty",
        "notes": "not readable as audio",
        "none": "no samples",
        "nan": "not finite",
    }
    for stem, cause in causes.items():
        with pytest.raises(InputError, match=f"{stem}.wav: .*{cause}"):
            load(tmp_path / f"{stem}.wav")


def test_a_playlist_does_not_reach_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("private.wav", CLEAN)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(InputError, match=r"list\.wav"):
        load("list.wav")


def test_the_length_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "MAX_HOURS", 0.5 / 3600)
    save(tmp_path / "a.flac", CLEAN)
    with pytest.raises(InputError, match="longer than the limit"):
        load(tmp_path / "a.flac")


def test_folders_give_audio_alone(tmp_path):
    for name in ("b.WAV", "deep/a.m4a", "._b.wav", ".trash/c.wav", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert audio_files(tmp_path) == [tmp_path / "b.WAV", tmp_path / "deep/a.m4a"]


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [("wav", 16000), ("WAV", 44100), ("flac", 48000), ("mp3", 16000), ("m4a", 44100), ("ogg", 48000)],
)
def test_written_files_read_back(tmp_path, suffix, rate):
    save(tmp_path / f"a.{suffix}", CLEAN, rate)
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{suffix}"]
    wave = load(tmp_path / f"a.{suffix}")
    assert_sounds_clean(wave if suffix.lower() in ("wav", "flac") else wave[: len(CLEAN)], 0.2)


def test_impossible_outputs_are_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        save(tmp_path / "a.txt", CLEAN)
    with pytest.raises(InputError, match="not 44100"):
        save(tmp_path / "a.opus", CLEAN, 44100)


@given(st.floats(1e-5, 10), st.integers(0, 60))
def test_the_working_level_ignores_gain_and_silence(gain, seconds):
    wave = hum(1)
    other = standardise(torch.cat([gain * wave, torch.zeros(16000 * seconds)]))
    torch.testing.assert_close(other[:16000], standardise(wave)[:16000], rtol=1e-3, atol=1e-6)


@given(st.floats(1e-4, 3), st.integers(0, 100))
def test_following_a_source_matches_its_level_and_never_clips(level, seed):
    generator = torch.Generator().manual_seed(seed)
    source = level * torch.randn(6400, generator=generator)
    wave = follow(torch.randn(6400, generator=generator), frame_power(source))
    assert wave.abs().max() <= PEAK + 1e-6
    if level < 0.15:
        assert speech_level(frame_power(wave)) == pytest.approx(level, rel=0.05)


@given(st.integers(1, 5000), st.sampled_from([8, 500, 1000]), st.sampled_from([0, 4, 48]))
def test_chunks_keep_each_frame_once(frames, size, context):
    kept = [range(frames)[chunk.read][chunk.keep] for chunk in chunks(frames, size, context)]
    assert [frame for part in kept for frame in part] == list(range(frames))
    assert all(part.start % 4 == 0 and len(part) <= size for part in kept)
