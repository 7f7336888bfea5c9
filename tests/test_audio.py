"""Decoding what users bring, levelling, and writing."""

import signal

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
from dddmvc.audio.resample import resample
from dddmvc.features.mel import log_mel
from tests.helpers import SOURCE, hum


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
    [("wav", 16000), ("WAV", 44100), ("flac", 48000), ("m4a", 44100), ("ogg", 48000)]
    + [("mp3", rate) for rate in (16000, 24000, 44100)],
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


@given(st.integers(1, 3000), st.sampled_from([8000, 16000, 24000]), st.integers(8, 96))
def test_resampling_keeps_the_duration(samples, rate, kilohertz):
    assert len(resample(torch.ones(samples), rate, 1000 * kilohertz)) == round(
        samples * 1000 * kilohertz / rate
    )


@pytest.mark.parametrize("rate", [24000, 48000])
def test_resampling_keeps_the_band_and_folds_nothing_into_it(rate):
    time = torch.arange(rate, dtype=torch.float64) / rate
    kept, folded = (resample(torch.sin(2 * torch.pi * hz * time).float(), rate, 16000) for hz in (7200, 8200))
    assert kept[1000:-1000].std() > 0.7
    assert folded[1000:-1000].std() < 1e-3


@pytest.mark.parametrize(("asked", "written"), [(None, 24000), (44100, 44100)])
def test_samples_are_saved_with_their_rate(tmp_path, asked, written):
    save(tmp_path / "a.wav", (tones(24000), 24000), asked)
    assert soundfile.info(tmp_path / "a.wav").samplerate == written
    assert_sounds_clean(load(tmp_path / "a.wav"))


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 44100), ("a.flac", 11025), ("a.mp3", 16000), ("a.ogg", 48000)]
)
def test_neither_a_new_rate_nor_a_codec_clips(tmp_path, name, rate):
    square = PEAK * torch.sin(torch.arange(16000) * 0.11).sign()
    save(tmp_path / name, square, rate)
    assert 0.5 < load(tmp_path / name, rate).abs().max() < 0.995
    assert square.max() == PEAK


def test_a_leading_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    save("~/a.wav", CLEAN)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert_sounds_clean(load("~/a.wav"))


def encoded(folder, suffix, rate=48000, layout="mono"):
    """The bytes of three seconds of `hum`."""
    codec = {"wav": "pcm_s16le", "ogg": "libopus", "webm": "libopus", "m4a": "aac"}.get(suffix, suffix)
    options = {"movflags": "faststart"} if suffix == "m4a" else {}
    with av.open(folder / f"whole.{suffix}", "w", options=options) as media:
        stream = media.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(hum(3)[None].numpy(), "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        media.mux(stream.encode(frame) + stream.encode(None))
    return (folder / f"whole.{suffix}").read_bytes()


def loaded(folder, data):
    (folder / "take").write_bytes(data)
    return load(folder / "take")


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "m4a", "ogg", "webm"])
def test_a_file_cut_short_gives_what_is_there_with_a_warning(tmp_path, caplog, suffix):
    data = encoded(tmp_path, suffix, layout="stereo")
    whole = loaded(tmp_path, data)
    assert not caplog.messages
    part = loaded(tmp_path, data[: len(data) * 3 // 4])
    assert 1.9 < len(part) / 16000 < 2.4
    torch.testing.assert_close(part[:24000], whole[:24000], atol=2e-3, rtol=0)
    assert caplog.messages == [f"{tmp_path / 'take'}: the file is cut short; using the sound that is there"]


@pytest.mark.parametrize(("suffix", "lost"), [("mp3", 300), ("m4a", 1500), ("ogg", 100)])
def test_a_glitch_keeps_the_timing_and_is_named(tmp_path, caplog, suffix, lost):
    data = encoded(tmp_path, suffix)
    middle = len(data) // 2
    wave = loaded(tmp_path, data[:middle] + bytes(lost) + data[middle + lost :])
    assert len(wave) / 16000 == pytest.approx(3, abs=0.05)
    (message,) = caplog.messages
    assert "take: damaged at 1." in message


def test_joined_and_padded_mp3s_lose_nothing(tmp_path, caplog):
    data = encoded(tmp_path, "mp3")
    assert len(loaded(tmp_path, data + data)) / 16000 == pytest.approx(6, abs=0.05)
    assert len(loaded(tmp_path, data + bytes(5000))) / 16000 == pytest.approx(3, abs=0.02)
    assert not caplog.messages


@pytest.mark.parametrize(
    "formats", [[(44100, "stereo"), (22050, "mono")], [(8000, "mono"), (48000, "stereo")]]
)
def test_the_rate_and_channels_may_change(tmp_path, caplog, formats):
    parts = [encoded(tmp_path, "aac", *each) for each in formats]
    apart, together = torch.cat([loaded(tmp_path, part) for part in parts]), loaded(tmp_path, b"".join(parts))
    assert len(together) == pytest.approx(len(apart), abs=10)
    ours, expected = (log_mel(wave[:92160]).exp() for wave in (together, apart))
    assert (ours - expected).norm() / expected.norm() < 0.1
    assert not caplog.messages


def test_ctrl_c_is_never_lost(tmp_path):
    wave = 0.1 * torch.randn(16000 * 300)
    save(tmp_path / "a.wav", wave)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def interrupted(work, delay):
        signal.setitimer(signal.ITIMER_VIRTUAL, delay)
        while signal.getitimer(signal.ITIMER_VIRTUAL)[0]:
            work()

    try:
        for attempt in range(10):
            for work in (lambda: load(tmp_path / "a.wav"), lambda: save(tmp_path / "a.wav", wave)):
                with pytest.raises(KeyboardInterrupt):
                    interrupted(work, 0.003 + attempt / 1000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


def test_a_knock_sets_neither_the_working_level_nor_the_results():
    quiet = torch.cat([torch.zeros(8000), 0.03 * load(SOURCE)])
    knocked = quiet.clone()
    knocked[2000:2800] = 0.9 * torch.randn(800).sign() * torch.logspace(0, -3, 800)
    ours, expected = standardise(knocked), standardise(quiet)
    assert (ours[8000:] - expected[8000:]).norm() < 0.1 * expected.norm()
    assert ours.abs().max() < 1
    result = follow(expected, frame_power(knocked))
    assert (result[8000 : len(quiet)] - quiet[8000:]).norm() < 0.1 * quiet.norm()


@pytest.mark.parametrize("decibels", [-19, 19])
def test_a_result_follows_the_source_from_passage_to_passage(decibels):
    speech = load(SOURCE)[: 320 * 250]
    source = 0.1 * torch.cat([speech, speech * 10 ** (decibels / 20)])
    first, second = follow(torch.cat([speech, speech * 10 ** (decibels / 40)]), frame_power(source)).chunk(2)
    assert 20 * (second.norm() / first.norm()).log10() == pytest.approx(decibels, abs=1)


def test_a_clean_pause_is_not_raised_to_the_sources_noise():
    clean = torch.cat([hum(1), 1e-4 * torch.randn(48000), hum(1)])
    result = follow(clean.clone(), frame_power(clean + 0.3 * hum(1).std() * torch.randn(80000)))
    assert result[24000:56000].std() < 2e-4
