import pytest
import torch

from dddmvc.features.augment import Warp, revoiced
from dddmvc.features.content import ContentEncoder, short_spectrum
from dddmvc.features.damage import damage
from dddmvc.features.mel import log_mel, noise_floor
from dddmvc.features.settings import Features
from tests.helpers import as_batch, hum

ITEMS = 12


def draw(sampler, *shape):
    return sampler(ITEMS, *shape)


@pytest.fixture
def batch():
    wave = hum(0.64, 200).expand(ITEMS, -1)
    hz = 200 * (1 + 0.1 * torch.sin(5 * torch.arange(128) / 200)).view(32, 4)
    contour = torch.stack([hz, torch.ones_like(hz)], -1).expand(ITEMS, -1, -1, -1)
    crop = {"wave": wave, "contour": contour, "pitch": contour[..., 1], "mask": torch.ones(ITEMS, 32).bool()}
    return crop | {f"reference_{name}": value for name, value in crop.items()} | {"mel": log_mel(wave)}


@pytest.fixture
def heard(batch, tiny_whisper):
    encoder = ContentEncoder(Features(str(tiny_whisper), 2))
    return lambda warp, damaged, perturbed: as_batch(batch, encoder, warp).hear(True, perturbed, damaged)


def test_a_warp_moves_pitch_and_mel_together_in_crop_and_reference(heard):
    crop, reference = heard(1.0, 0.0, False)
    centres = 700 * (1 + 8000 / 700) ** (torch.arange(1, 81) / 81) - 700
    assert crop.speech.contour[:, 14, 0, 0].std() > 10
    for mel, f0 in zip(crop.mel[:, 14], crop.speech.contour[:, 14, 0, 0], strict=True):
        near = (centres > 0.6 * f0) & (centres < 1.4 * f0)
        assert abs(centres[near][mel[near].argmax()] - f0) < 18
    torch.testing.assert_close(crop.mel, reference.mel)


def test_no_warp_changes_nothing():
    magnitude = torch.rand(ITEMS, 3, 201) + 0.5
    torch.testing.assert_close(Warp.draw(draw, 0.0)(magnitude), magnitude, atol=1e-4, rtol=0)


def test_damage_and_perturbation_reach_the_content_and_spare_the_target(heard, batch):
    clean = heard(0.0, 0.0, False)[0].speech.content
    for how in ((0.0, 1.0, False), (0.0, 0.0, True)):
        crop, reference = heard(*how)
        assert (crop.speech.content - clean).abs().mean() > 0.05 * clean.abs().mean()
        torch.testing.assert_close(crop.mel, batch["mel"])
        torch.testing.assert_close(reference.mel, batch["mel"], atol=1e-3, rtol=0)


def test_damage_fills_pauses_and_keeps_the_level_and_the_padding():
    wave, mask = torch.cat([hum(0.32), torch.zeros(10240)]).expand(ITEMS, -1), torch.arange(48) < 32
    damaged = damage(wave, mask.expand(ITEMS, -1), 1.0, draw)
    torch.testing.assert_close(damaged.norm(dim=1), wave.norm(dim=1))
    assert not damaged[:, 10240:].any()
    before, after = (torch.stack([noise_floor(mel[:32]) for mel in log_mel(w)]) for w in (wave, damaged))
    assert after.median() > before.median() + 1
    assert torch.equal(damage(wave, mask.expand(ITEMS, -1), 0.0, draw), wave)


def test_revoicing_moves_the_harmonics_and_the_envelope_separately():
    magnitude, none = short_spectrum(hum(0.64, 200)[None]).abs(), torch.zeros(1, 32, 80)
    louder = revoiced(magnitude, none + 2, torch.ones(1, 1))
    torch.testing.assert_close(louder, (magnitude + 1e-4) * torch.e, rtol=1e-3, atol=1e-4)
    higher = revoiced(magnitude, none, torch.full((1, 1), 1.5))
    periods = [int(torch.fft.irfft(x[0, 30].log())[30:120].argmax()) + 30 for x in (louder, higher)]
    assert periods[0] / periods[1] == pytest.approx(1.5, abs=0.05)
    assert abs((higher.log() - magnitude.log()).mean()) < 0.1
