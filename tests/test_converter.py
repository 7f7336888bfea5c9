"""The bundled model, through the Python API."""

import copy

import numpy as np
import pytest
import torch

from dddmvc import InputError, Voice
from dddmvc.audio.decode import load
from dddmvc.audio.frames import chunks
from dddmvc.audio.level import frame_power, speech_level, standardise
from dddmvc.conversion.source import CHUNK
from dddmvc.evaluation.measures import edit_counts, f0_correlation
from dddmvc.features.mel import log_mel, noise_floor, quieten_pauses
from dddmvc.features.trackers import track
from tests.helpers import REFERENCE, SOURCE, SOURCE_TEXT


@pytest.fixture(scope="module")
def voice(converter):
    return converter.voice(REFERENCE)


@pytest.fixture(scope="module")
def converted(converter, voice):
    return converter.convert(SOURCE, voice)


def f0_of(wave):
    return track(standardise(torch.as_tensor(wave)), "swiftf0").numpy()


def semitones(wave):
    f0 = f0_of(wave)
    return 12 * np.log2(np.median(f0[f0 > 0]))


def level(wave):
    return speech_level(frame_power(torch.as_tensor(wave)))


def mel_distance(a, b):
    return float(
        (log_mel(standardise(torch.as_tensor(a))) - log_mel(standardise(torch.as_tensor(b)))).abs().mean()
    )


def similarity(scorers, wave, path):
    ours, theirs = scorers.embeddings([torch.as_tensor(wave), load(path)])
    return ours @ theirs


def word_edits(scorers, wave):
    return edit_counts(scorers.normalised(SOURCE_TEXT), scorers.transcripts([torch.as_tensor(wave)])[0])[
        "word_edits"
    ]


def test_the_bundled_model_keeps_the_words_and_moves_the_voice(converted, scorers):
    assert word_edits(scorers, converted) <= 1
    assert similarity(scorers, converted, REFERENCE) > similarity(scorers, load(SOURCE), REFERENCE) + 0.15
    assert similarity(scorers, converted, REFERENCE) > similarity(scorers, converted, SOURCE) + 0.1
    assert semitones(converted) == pytest.approx(semitones(load(REFERENCE)), abs=1)
    assert f0_correlation(f0_of(load(SOURCE)), f0_of(converted)) > 0.9


def test_the_same_seed_gives_the_same_output(converter, converted):
    assert np.array_equal(converter.convert(SOURCE, REFERENCE), converted)
    assert not np.array_equal(converter.convert(SOURCE, REFERENCE, seed=1), converted)


@pytest.mark.parametrize("samples", [1, 1280, 3200, 16001])
def test_the_duration_is_exact(converter, voice, samples):
    result = converter.convert((load(SOURCE)[8000 : 8000 + samples], 16000), voice)
    assert result.shape == (samples,)
    assert np.isfinite(result).all()


@pytest.mark.parametrize("gain", [1e-3, 1.0])
def test_loudness_follows_the_source_and_nothing_else_does(converter, voice, converted, gain):
    source = gain * 0.5 * load(SOURCE) + 0.2 * gain
    result = converter.convert((source, 16000), voice)
    assert level(result) == pytest.approx(level(source - source.mean()), rel=0.05)
    assert mel_distance(result, converted) < 0.15


def test_a_clipped_source_keeps_its_words_and_does_not_clip(converter, voice, scorers):
    result = converter.convert(((6 * load(SOURCE)).clamp(-1, 1), 16000), voice)
    assert np.abs(result).max() < 1
    assert word_edits(scorers, result) <= 1


def test_a_hissing_reference_gives_a_clean_voice(converter, converted):
    clean = load(REFERENCE)
    hissing = clean + 0.2 * clean.std() * torch.randn_like(clean)
    result = converter.convert(SOURCE, (hissing, 16000))
    before, after, wanted, found = (
        noise_floor(log_mel(standardise(torch.as_tensor(wave))))
        for wave in (clean, hissing, converted, result)
    )
    assert after - before > 3
    assert found - wanted < 0.5


def test_hiss_hardly_reaches_the_content_and_clean_speech_is_left_alone(converter):
    clean = standardise(load(SOURCE))
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    hissing = clean + 0.2 * clean.std() * noise
    wanted, raw = (converter.encoder.encode(wave) for wave in (clean, hissing))
    kept, cleaned = (
        converter.encoder.encode(converter.backbone.cleaned(wave[None])[0]) for wave in (clean, hissing)
    )
    harm = (raw - wanted).square().mean()
    assert (cleaned - wanted).square().mean() < 0.7 * harm
    assert (kept - wanted).square().mean() < 0.1 * harm


def test_the_encoder_hears_the_source_and_the_reference_cleaned(converter, monkeypatch):
    heard, encode = [], converter.encoder.encode
    monkeypatch.setattr(converter.backbone, "cleaned", torch.zeros_like)
    monkeypatch.setattr(converter.encoder, "encode", lambda wave: heard.append(wave) or encode(wave))
    converter.convert(SOURCE, REFERENCE)
    assert [bool(wave.any()) for wave in heard] == [False, False]


def test_silence_gives_silence(converter, voice, scorers):
    assert not converter.convert((np.zeros(16000), 16000), voice).any()
    result = converter.convert((torch.cat([torch.zeros(16000 * 8), load(SOURCE)]), 16000), voice)
    assert np.abs(result[: 16000 * 7]).max() < 1e-3
    assert word_edits(scorers, result[16000 * 8 :]) <= 1


def test_a_long_source_has_no_seam_and_one_pitch_mapping(converter, voice):
    """Five repeats make three chunks, the first of which ends in the second repeat."""
    once = load(SOURCE)[: 1280 * 64]
    repeats = torch.from_numpy(converter.convert((once.repeat(5), 16000), voice, temperature=0)).view(5, -1)
    mels = log_mel(repeats)
    joint = next(chunks(5 * 256 + 4, CHUNK, 0)).read.stop - 256
    seam, elsewhere = (
        (mels[1] - mels[2]).abs().mean(1)[joint - 4 : joint + 4],
        (mels[4] - mels[2]).abs().mean(1),
    )
    assert seam.max() < elsewhere.max()
    assert seam.mean() < 0.5
    first, last = f0_of(repeats[0]), f0_of(repeats[4])
    voiced = (first > 0) & (last > 0)
    assert np.median(np.abs(12 * np.log2(first[voiced] / last[voiced]))) < 0.1


def test_pauses_are_turned_down_but_not_the_weak_sounds_beside_speech():
    mel = torch.full((30, 80), -6.0)
    mel[10:20] = 2.0
    drop = (mel - quieten_pauses(mel, 2.0)).mean(1) * 10 / np.log(10)
    assert drop[8:22].max() < 0.01
    assert min(drop[:8].min(), drop[22:].min()) > 1.8


def test_references_may_be_short_several_or_long(converter, scorers):
    wave = load(REFERENCE)
    short = converter.convert(SOURCE, (wave[8000:24000], 16000))
    assert similarity(scorers, short, REFERENCE) > similarity(scorers, load(SOURCE), REFERENCE) + 0.1
    halves = converter.voice([(wave[:80000], 16000), (0.01 * wave[80000:], 16000)])
    assert len(halves.mel) == pytest.approx(len(wave) / 320, abs=10)
    assert halves.mel[:200].mean() == pytest.approx(halves.mel[-200:].mean(), abs=1)
    assert (
        len(converter.voice((torch.cat([wave, torch.zeros(16000 * 100)]), 16000)).mel) < len(wave) / 320 + 50
    )
    assert len(converter.voice((wave.repeat(30), 16000)).mel) == pytest.approx(3000, rel=0.1)


@pytest.mark.parametrize(("scale", "cause"), [(0, "silent"), (1e-4, "no voiced speech")])
def test_a_reference_without_speech_is_refused(converter, scale, cause):
    with pytest.raises(InputError, match=cause):
        converter.voice((scale * torch.randn(32000), 16000))


def test_pitch_controls(converter, voice, converted):
    assert semitones(converter.convert(SOURCE, voice, pitch_shift=-3)) == pytest.approx(
        semitones(converted) - 3, abs=0.3
    )
    assert semitones(converter.convert(SOURCE, voice, keep_pitch=True)) == pytest.approx(
        semitones(load(SOURCE)), abs=0.3
    )


@pytest.mark.parametrize("speed", [0.8, 1.3])
def test_speed_changes_the_duration_alone(converter, voice, converted, scorers, speed):
    result = converter.convert(SOURCE, voice, speed=speed)
    assert len(result) == round(len(converted) / speed)
    assert semitones(result) == pytest.approx(semitones(converted), abs=0.5)
    assert word_edits(scorers, result) <= 1


def test_a_blend_lies_between_its_voices(converter, voice, converted, scorers):
    own = converter.voice(SOURCE)
    none, half, whole = (converter.convert(SOURCE, voice, blend=own, blend_weight=w) for w in (0, 0.5, 1))
    assert np.array_equal(none, converted)
    assert semitones(half) == pytest.approx((semitones(none) + semitones(whole)) / 2, abs=0.5)
    closeness = [similarity(scorers, wave, REFERENCE) for wave in (none, half, whole)]
    assert closeness == sorted(closeness, reverse=True)


def test_adaptation_helps_is_saved_and_leaves_the_model_alone(converter, voice, converted, scorers, tmp_path):
    before = copy.deepcopy(converter.backbone.state_dict())
    adapted = converter.voice(voice, adapt=True)
    result = converter.convert(SOURCE, adapted)
    assert similarity(scorers, result, REFERENCE) > similarity(scorers, converted, REFERENCE)
    torch.testing.assert_close(converter.backbone.state_dict(), before, rtol=0, atol=0)
    for original, expected in ((adapted, result), (voice, converted)):
        original.save(tmp_path / "a.voice")
        assert np.array_equal(converter.convert(SOURCE, Voice.load(tmp_path / "a.voice")), expected)


@pytest.mark.parametrize(
    "setting", [{"steps": -1}, {"speed": 0}, {"pitch_shift": float("nan")}, {"blend_weight": 2}]
)
def test_settings_out_of_range_are_refused(converter, voice, setting):
    with pytest.raises(InputError, match="must be from"):
        converter.convert(SOURCE, voice, **setting)
