import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baseline import slow_down
from dddmvc import InputError, networks
from dddmvc.audio.frames import frame_mask, full_mask
from dddmvc.model import DDDM
from dddmvc.networks import unet
from dddmvc.networks.priors import Speech
from dddmvc.networks.speaker import Reference, reverse
from dddmvc.networks.winograd import WinogradConv
from dddmvc.training.dddm import DDDMTraining

FUSIONS = ["forward", "reversed", "fixed", "learned", "cross_attention"]


def shaken(network):
    """With no layer left at zero, as after training."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return network.eval()


def small(preset):
    size = {"width": 16, "style_width": 16}
    speaker = networks.SpeakerEncoder(16)
    if preset == "paper":
        priors = (
            networks.WaveNetSourcePrior(layers=2, **size),
            networks.WaveNetFilterPrior(12, layers=2, **size),
        )
        return DDDM(speaker, *priors, networks.UNet(**size), networks.UNet(**size))
    priors = networks.ConvSourcePrior(**size), networks.ConvFilterPrior(12, **size)
    source = networks.ConvDenoiser(**size) if preset == "compact" else None
    calibration = networks.Calibration((16, 16), 24)
    return DDDM(speaker, *priors, source, networks.ConvDenoiser(**size), calibration, preconditioned=True)


def random_batch(lengths, frames=24):
    mask, items = frame_mask(torch.tensor(lengths), frames), len(lengths)
    contour = torch.stack([80 + 200 * torch.rand(items, frames, 4), torch.rand(items, frames, 4).round()], -1)
    speech = Speech(torch.randn(items, frames, 12), torch.randint(20, (items, frames // 4)), contour, mask)
    return speech, Reference(torch.randn(items, frames, 80), torch.randn(items, frames, 12), mask)


def style_of(dddm, speech, reference):
    return dddm.style(reference.mel, speech._replace(content=reference.content))


@pytest.mark.parametrize("preset", ["compact", "paper", "one denoiser"])
@pytest.mark.parametrize("length", [4, 16])
def test_an_item_gives_the_same_alone_and_in_a_padded_batch(preset, length):
    dddm, (speech, reference) = shaken(small(preset)), random_batch([length, 24])
    mel, noise, t = torch.randn(2, 24, 80), torch.randn(2, 24, 80), torch.tensor([0.3, 0.7])
    together = dddm.errors(mel, speech, style_of(dddm, speech, reference), torch.arange(2), t, noise)

    def cut(tensor):
        return tensor[:1, : length * tensor.shape[1] // 24]

    style = style_of(dddm, Speech(*map(cut, speech)), Reference(*map(cut, reference)))
    alone = dddm.errors(cut(mel), Speech(*map(cut, speech)), style, torch.arange(1), t[:1], cut(noise))
    torch.testing.assert_close(
        {name: cut(error) for name, error in together.items()}, alone, rtol=1e-4, atol=1e-5
    )


def test_the_benchmarks_baseline_computes_the_same_score():
    dddm, (speech, reference) = shaken(small("paper")), random_batch([24, 24])
    slow, style = copy.deepcopy(dddm), style_of(dddm, speech, reference)
    slow_down(slow)
    priors, states, t = dddm.priors(speech, style), torch.randn(2, 2, 24, 80), torch.rand(2)
    ours, theirs = (model.score(priors, style, speech.mask)(states, t) for model in (dddm, slow))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@given(st.tuples(st.integers(1, 2), st.integers(1, 5), st.integers(1, 13), st.integers(1, 13)))
def test_winograd_convolves_a_plane_of_any_size(shape):
    torch.manual_seed(0)
    conv, plane = torch.nn.Conv2d(shape[1], 3, 3, padding=1), torch.randn(shape)
    torch.testing.assert_close(WinogradConv(conv)(plane), conv(plane))


def test_mish_by_one_exponential_is_mish_even_where_that_overflows():
    plane = torch.linspace(-12, 12, 1000).sinh().view(1, 10, 10, 10)
    torch.testing.assert_close(unet._mish(plane.clone()), torch.nn.functional.mish(plane))


def test_mish_looked_up_is_mish_computed():
    plane = (8 * torch.randn(2, 16, 8, 12)).bfloat16()
    for laid_out in (plane, plane.to(memory_format=torch.channels_last)):
        assert torch.equal(unet._mish(laid_out), torch.nn.functional.mish(plane))


def test_calibration_recovers_a_voices_own_output_layer():
    calibration = networks.Calibration((8, 16), 24).eval()
    seen, unseen = ([torch.randn(1, frames, width) for width in (8, 16)] for frames in (20_000, 50))
    planted = torch.randn(1, 24, 80)
    error = calibration(seen, planted).sum(0) + 0.1 * torch.randn(1, 20_000, 80)
    wanted, found = (
        calibration(unseen, r) for r in (planted, calibration.fit(seen, error, full_mask(error)))
    )
    assert (found - wanted).norm() < 0.1 * wanted.norm()


def test_items_that_training_does_not_calibrate_keep_their_plain_priors():
    dddm, (speech, reference) = shaken(small("compact")), random_batch([24, 16, 20])
    every, some = (dddm.style(reference.mel, speech, n) for n in (1, 2))
    calibrated, mixed, plain = (dddm.priors(speech, s) for s in (every, some, every._replace(readout=None)))
    torch.testing.assert_close(mixed[:, ::2], calibrated[:, ::2])
    torch.testing.assert_close(mixed[:, 1], plain[:, 1])
    assert (calibrated - plain)[:, 1].abs().max() > 0.01


def test_pitch_codes_do_not_hear_padding():
    vqvae, pitch = networks.PitchVQVAE(), torch.randn(1, 32, 4)
    padded = vqvae.encode(pitch, frame_mask(torch.tensor([20]), 32))
    torch.testing.assert_close(padded[:, :5], vqvae.encode(pitch[:, :20], full_mask(pitch[:, :20])))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_reversal_stays_within_each_length(lengths):
    frames = torch.randn(len(lengths), 9, 2)
    for item, result, length in zip(
        frames, reverse(frames, frame_mask(torch.tensor(lengths), 9)), lengths, strict=True
    ):
        assert torch.equal(result, torch.cat([item[:length].flip(0), item[length:]]))


def test_fusions_weigh_the_two_directions():
    _, reference = random_batch([24, 16])
    shared = shaken(networks.SpeakerEncoder(16, fusion="forward")).encoder
    vectors = {}
    for fusion in FUSIONS:
        encoder = networks.SpeakerEncoder(16, fusion=fusion, alpha=0.25).eval()
        encoder.encoder = shared
        vectors[fusion] = encoder(reference).vector
    assert (vectors["forward"] - vectors["reversed"]).abs().max() > 1e-3
    for fusion in FUSIONS[2:]:  # The cross-attention starts at zero.
        torch.testing.assert_close(vectors[fusion], 0.25 * vectors["forward"] + 0.75 * vectors["reversed"])


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_alpha_beta_and_the_attention_get_gradients(preset):
    dddm, (speech, reference) = shaken(small(preset)), random_batch([24, 16])
    style = style_of(dddm, speech, reference)
    errors = dddm.errors(
        reference.mel, speech, style, torch.tensor([1, 1]), torch.rand(2), torch.randn(2, 24, 80)
    )
    sum(error.mean() for error in errors.values()).backward()
    assert dddm.speaker_encoder.weights.grad.abs().min() > 0
    for name, parameter in dddm.named_parameters():
        assert name.endswith("key.bias") or parameter.grad.abs().max() > 0, name


def test_mixup_changes_the_diffusion_loss_alone():
    dddm, (speech, reference) = shaken(small("compact")), random_batch([24, 24])
    given_ = reference.mel, speech, style_of(dddm, speech, reference)
    drawn = torch.rand(2), torch.randn(2, 24, 80)
    own, mixed = (dddm.errors(*given_, torch.tensor(partners), *drawn) for partners in ([0, 1], [1, 1]))
    torch.testing.assert_close(own["prior"], mixed["prior"])
    torch.testing.assert_close(own["diffusion"][1], mixed["diffusion"][1])
    assert not torch.allclose(own["diffusion"][0], mixed["diffusion"][0])


def test_guidance_is_refused_where_it_would_do_nothing(tmp_path):
    unets, compact = small("paper"), small("compact")
    with pytest.raises(InputError, match="guidance is 1, but it does nothing"):
        unets.check(unets.sampling.changed(guidance=1))
    compact.sampling = compact.sampling.changed(guidance=1)
    with pytest.raises(InputError, match="with mixup 0"):
        DDDMTraining(compact, tmp_path, mixup=0)
