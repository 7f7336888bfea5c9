import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dddmvc import vocoders
from dddmvc.features.mel import power_spectrum
from dddmvc.training.vocoder import VocoderTraining
from dddmvc.vocoders.synthesis import filtered, pulse_train, velvet
from tests.test_model import shaken

SMALL = {
    "harmonic": lambda: vocoders.HarmonicNoiseVocoder(width=16, blocks=2),
    "glottal": lambda: vocoders.GlottalVocoder(width=16, blocks=2, fine_width=8, fine_blocks=1, bands=16),
    "clicks": lambda: vocoders.GlottalVocoder(width=16, blocks=2, fine_width=8, bands=16, clicks=True),
}


@given(st.floats(50, 800), st.sampled_from([16000, 24000]))
def test_the_pulse_train_has_unit_power_at_the_harmonics_alone(hz, rate):
    wave, n_fft = pulse_train(torch.full((1, 200), hz), rate=rate)[0], 4096 * rate // 16000
    power = power_spectrum(wave, n_fft, n_fft)[1]
    harmonic = torch.fft.rfftfreq(n_fft, 1 / rate) / hz
    assert power[(harmonic - harmonic.round()).abs() * hz < 10].sum() / power.sum() > 0.999
    assert float(wave.square().mean()) == pytest.approx(1, abs=0.03)


def test_velvet_noise_is_white_with_one_impulse_a_step():
    clicks = velvet(torch.randn(1, 240_000), 120)[0]
    assert (clicks.view(-1, 120) != 0).sum(1).eq(1).all()
    bands = torch.fft.rfft(clicks, norm="ortho")[1:].abs().square().view(10, -1).mean(1)
    torch.testing.assert_close(bands, torch.ones(10), atol=0.05, rtol=0)


@pytest.mark.parametrize("delay", [-7, 0, 30])
def test_a_filter_may_answer_before_or_after_its_input(delay):
    wave, angle = torch.randn(1, 1, 200), -2 * torch.pi * delay * torch.fft.rfftfreq(80).expand(1, 1, 20, -1)
    result = filtered(wave, torch.zeros_like(angle), angle, lead=1)
    torch.testing.assert_close(result[0, 40:-40], wave[0, 0].roll(delay)[40:-40], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", SMALL)
def test_the_vocoders_chunks_join_without_a_seam(kind, monkeypatch):
    vocoder = shaken(SMALL[kind]()).requires_grad_(False)
    mel, hz = torch.randn(1200, 80), 150 + 50 * torch.sin(torch.arange(4800) / 37).view(1200, 4)
    contour = torch.stack([hz, torch.ones_like(hz)], -1)
    whole = vocoder(mel[None], contour[None], torch.zeros(1, 1200 * vocoder.hop))[0]
    monkeypatch.setattr(torch, "randn", lambda size, generator: torch.zeros(size))
    joined = vocoder.synthesise(mel, contour, torch.Generator())
    assert (joined - whole).abs().max() < 1e-3 * whole.abs().max()


def test_clarity_lowers_only_the_noise_under_low_harmonics_and_not_in_training():
    """The first half second is voiced, and the second is not."""
    vocoder = vocoders.GlottalVocoder(width=8, blocks=0, fine_width=8, fine_blocks=0, clarity_db=7)
    contour = torch.full((1, 50, 4, 2), 120.0)
    contour[..., 1] = (torch.arange(50) < 25)[:, None]
    mel, noise = torch.zeros(1, 50, 80), torch.randn(1, 24000, generator=torch.Generator().manual_seed(0))
    vocoder.requires_grad_(False).eval()
    harmonics, trained = (vocoder(mel, contour, gain * noise)[0] for gain in (0, 1))
    converted = vocoder.synthesise(mel[0], contour[0], torch.Generator().manual_seed(0))
    before, after = (power_spectrum(wave - harmonics, 480, 240) for wave in (trained, converted))
    voiced, unvoiced, low, high = slice(5, 45), slice(55, 95), slice(1, 20), slice(100, None)
    for frames, bins, drop in [(voiced, low, 7), (voiced, high, 0), (unvoiced, low, 0)]:
        ratio = before[frames, bins].sum() / after[frames, bins].sum()
        assert float(10 * ratio.log10()) == pytest.approx(drop, abs=0.3)


class Fixed(vocoders.GlottalVocoder):
    """Plays `sound(noise)` whatever it is given."""

    def forward(self, frames, contour, noise, phase=0.0):
        return self.sound(noise)


def mel_loss(real, sound, energy_score):
    vocoder = Fixed(width=8, blocks=0, fine_width=8, fine_blocks=0)
    vocoder.sound = sound
    module = VocoderTraining(vocoder, resolutions=((768, 192, 128),), energy_score=energy_score).eval()
    batch = {"target": real, "mask": torch.ones(4, 40).bool(), "mel": torch.zeros(4, 40, 80)}
    return float(module.losses(vocoder, batch | {"contour": torch.full((4, 40, 4, 2), 100.0)})["mel"])


def test_the_energy_score_prefers_noise_to_a_buzz_where_a_distance_does_not():
    hiss, buzz = 0.05 * torch.randn(4, 19200), 0.05 * pulse_train(torch.full((1, 160), 100.0), rate=24000)
    sounds = {"noise": lambda noise: 0.05 * noise, "buzz": lambda noise: buzz.expand_as(noise)}
    winners = [min(sounds, key=lambda name: mel_loss(hiss, sounds[name], score)) for score in (False, True)]
    assert winners == ["buzz", "noise"]


def test_the_upper_band_is_trained_only_where_it_was_recorded():
    def below_8_khz(wave):
        return torch.fft.irfft(torch.fft.rfft(wave) * (torch.fft.rfftfreq(19200, 1 / 24000) < 8000))

    wide = 0.05 * torch.randn(4, 19200)
    assert mel_loss(below_8_khz(wide), lambda _: wide, False) < 0.02
    assert mel_loss(wide, lambda _: below_8_khz(wide), False) > 0.5
