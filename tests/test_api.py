"""The Python API on tiny models: output rates, voices from other models, and ordinary ways to call it."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from dddmvc import InputError, Voice, VoiceConverter, save
from dddmvc.audio.frames import PITCH_PER_FRAME
from dddmvc.audio.level import frame_power, speech_level
from dddmvc.vocoders.base import Vocoder
from tests.helpers import REFERENCE, dddmvc, hum


class Whistle(Vocoder):
    """The pitch as a square wave at 24 kHz, which overshoots when it is resampled."""

    sample_rate = 24_000

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self, frames, contour, noise, phase=0.0):
        hz = contour[..., 0].flatten(1).repeat_interleave(self.hop // PITCH_PER_FRAME, 1)
        return (
            self.gain
            * torch.sin(2 * torch.pi * (phase + hz.double().cumsum(1) / self.sample_rate)).sign().float()
        )


@pytest.fixture(scope="module")
def small(trained):
    return VoiceConverter.from_pretrained(trained, "cpu")


@pytest.fixture(scope="module")
def wideband(trained):
    converter = VoiceConverter.from_pretrained(trained, "cpu")
    converter.vocoder = Whistle()
    return converter


@pytest.fixture(scope="module")
def voice(small):
    return small.voice((hum(1, 220), 16000))


def strongest_hz(wave, rate):
    return np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 24000, 48000])
@pytest.mark.parametrize(("samples", "speed"), [(1, 1), (1279, 1), (8001, 1), (8001, 0.7)])
def test_every_rate_has_the_exact_duration_and_never_clips(wideband, voice, rate, samples, speed):
    source = (20 * hum(1)).clamp(-1, 1)[:samples]
    wave = wideband.convert((source, 16000), voice, rate=rate, speed=speed)
    assert len(wave) == max(1, round(samples * rate / 16000 / speed))
    assert np.abs(wave).max() < 0.99


def test_python_gives_16_khz_unless_asked(wideband, voice):
    source = 0.1 * torch.sin(torch.arange(16000) * 2 * torch.pi * 150 / 16000)
    default, own = (wideband.convert((source, 16000), voice, **rate) for rate in ({}, {"rate": 24000}))
    assert (wideband.sample_rate, wideband.output_rate, len(default), len(own)) == (
        16000,
        24000,
        16000,
        24000,
    )
    assert strongest_hz(default, 16000) == strongest_hz(own, 24000)
    assert speech_level(frame_power(torch.from_numpy(own))) == pytest.approx(float(source.std()), rel=0.05)


@pytest.mark.parametrize(("options", "rate"), [([], 24000), (["--rate=44100"], 44100)])
def test_the_command_writes_all_that_the_vocoder_makes(wideband, tmp_path, monkeypatch, options, rate):
    monkeypatch.setattr(VoiceConverter, "from_pretrained", lambda *_: wideband)
    source, output = tmp_path / "a.wav", tmp_path / "out.wav"
    save(source, hum(1))
    dddmvc("convert", "--source", source, "--reference", source, "--output", output, *options)
    wave, written = soundfile.read(output)
    assert (written, len(wave)) == (rate, rate)
    power = np.abs(np.fft.rfft(wave)) ** 2
    assert power[9000:11000].sum() > 1e-4 * power.sum()


def test_another_encoders_voice_gets_the_content_of_its_speech(converter, small):
    own, foreign = converter.voice(REFERENCE), small.voice(REFERENCE)
    remade = converter.voice(foreign)
    assert remade is converter.voice(foreign)
    assert remade.features == converter.features != foreign.features
    assert torch.equal(remade.mel, foreign.mel)
    assert torch.equal(remade.contour, foreign.contour)
    ours, theirs = (v.content.float() - v.content.float().mean(0) for v in (remade, own))
    assert torch.cosine_similarity(ours, theirs).mean() > 0.7


@pytest.mark.parametrize("other_encoder", [False, True])
def test_a_voice_adapted_to_another_model_is_adapted_again(small, wideband, voice, tmp_path, other_encoder):
    foreign = replace(voice, adaptation={"gone_prior.weight": torch.ones(3)}, adapted_from="0")
    if other_encoder:
        foreign = replace(
            foreign, features=replace(voice.features, encoder="gone"), content=voice.content[:, :5]
        )
    foreign.save(tmp_path / "a.voice")
    loaded = Voice.load(tmp_path / "a.voice")
    for converter in (small, wideband):
        remade, expected = converter.voice(loaded), converter.voice(voice, adapt=True)
        assert remade is converter.voice(loaded, adapt=True)
        assert (remade.adapted_from, remade.content.shape) == (expected.adapted_from, voice.content.shape)
        assert remade.adaptation.keys() == expected.adaptation.keys()
        source = (hum(0.5), 16000)
        assert np.array_equal(
            converter.convert(source, loaded), converter.convert(source, tmp_path / "a.voice")
        )


def test_numpy_numbers_and_tuples_of_references(small, voice, tmp_path):
    source = (hum(0.5), np.int64(16000))
    assert np.array_equal(
        small.convert(source, voice, seed=np.int64(3)), small.convert(source, voice, seed=3)
    )
    save(tmp_path / "a.wav", hum(1))
    for pair in ((tmp_path / "a.wav", str(tmp_path / "a.wav")), (source, source)):
        assert torch.equal(small.voice(pair).mel, small.voice(list(pair)).mel)


def test_everything_works_under_inference_mode(trained, small, voice, tmp_path):
    voice.save(tmp_path / "a.voice")
    with torch.inference_mode():
        converter = VoiceConverter.from_pretrained(trained, "cpu")
        loaded = Voice.load(tmp_path / "a.voice")
        converter.convert((hum(0.5), 16000), loaded)
        wave = converter.convert((hum(0.5), 16000), converter.voice(loaded, adapt=True))
    assert np.array_equal(wave, small.convert((hum(0.5), 16000), small.voice(voice, adapt=True)))


def test_a_misspelt_precision_is_refused(trained):
    with pytest.raises(InputError, match="precision 'bf16' is not one of auto, float32, bfloat16"):
        VoiceConverter.from_pretrained(trained, precision="bf16")


def test_a_knock_does_not_spoil_a_quiet_reference(small):
    quiet = torch.cat([torch.zeros(8000), 0.03 * hum(1)])
    knocked = quiet.index_fill(0, torch.arange(2000, 2100), 0.9)
    assert small.voice((knocked, 16000)).pitch.median == pytest.approx(
        small.voice((quiet, 16000)).pitch.median, abs=0.01
    )
