import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baseline import slow_down
from dddmvc import InputError, networks
from dddmvc.audio.frames import frame_mask, full_mask
from dddmvc.backbones.batch import take
from dddmvc.backbones.dddm import (
    Calibration,
    ConvFilterPrior,
    ConvSourcePrior,
    PitchVQVAE,
    Restorer,
    WaveNetFilterPrior,
    WaveNetSourcePrior,
)
from dddmvc.backbones.dddm.contrast import contrast
from dddmvc.backbones.dddm.exemplars import exemplars
from dddmvc.backbones.dddm.model import DDDM
from dddmvc.backbones.dddm.priors import Attributes
from dddmvc.features.content import ContentEncoder
from dddmvc.features.settings import Features
from dddmvc.networks import fast_unet
from dddmvc.networks.speaker import Reference, reverse
from tests.helpers import batch_of, shaken

FUSIONS = ["forward", "reversed", "fixed", "learned", "cross_attention"]


def small(preset, content_width=12):
    size = {"width": 16, "style_width": 16}
    speaker = networks.SpeakerEncoder(16)
    if preset == "paper":
        priors = (
            WaveNetSourcePrior(layers=2, **size),
            WaveNetFilterPrior(content_width, layers=2, **size),
        )
        return DDDM(
            speaker,
            *priors,
            source_denoiser=networks.UNet(**size),
            filter_denoiser=networks.UNet(**size),
            pitch=PitchVQVAE(20, 8, 8),
        )
    priors = ConvSourcePrior(**size), ConvFilterPrior(content_width, **size)
    source = networks.ConvDenoiser(**size) if preset == "compact" else None
    calibration = Calibration((16, 16), 24)
    return DDDM(
        speaker,
        *priors,
        source_denoiser=source,
        filter_denoiser=networks.ConvDenoiser(**size),
        calibration=calibration,
        preconditioned=True,
        pitch=PitchVQVAE(20, 8, 8),
    )


def random_batch(lengths, frames=24):
    mask, items = frame_mask(torch.tensor(lengths), frames), len(lengths)
    contour = torch.stack([80 + 200 * torch.rand(items, frames, 4), torch.rand(items, frames, 4).round()], -1)
    speech = Attributes(
        torch.randn(items, frames, 12), torch.randint(20, (items, frames // 4)), contour, mask
    )
    return speech, Reference(torch.randn(items, frames, 80), torch.randn(items, frames, 12), mask)


def style_of(dddm, speech, reference):
    return dddm.style_of(reference.mel, speech._replace(content=reference.content))


@pytest.mark.parametrize("preset", ["compact", "paper", "one denoiser"])
@pytest.mark.parametrize("length", [4, 16])
def test_an_item_gives_the_same_alone_and_in_a_padded_batch(preset, length):
    dddm, (speech, reference) = shaken(small(preset)), random_batch([length, 24])
    mel, noise, t = torch.randn(2, 24, 80), torch.randn(2, 24, 80), torch.tensor([0.3, 0.7])
    together = dddm.frame_losses(mel, speech, style_of(dddm, speech, reference), torch.arange(2), t, noise)

    def cut(tensor):
        return tensor[:1, : length * tensor.shape[1] // 24]

    style = style_of(dddm, Attributes(*map(cut, speech)), Reference(*map(cut, reference[:3])))
    alone = dddm.frame_losses(
        cut(mel), Attributes(*map(cut, speech)), style, torch.arange(1), t[:1], cut(noise)
    )
    torch.testing.assert_close(
        {name: cut(error) for name, error in together.items()}, alone, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("lengths", [[24, 24], [24, 12]])
def test_the_accelerated_unet_computes_the_plain_ones_score_and_gradients(lengths):
    plain, (speech, reference) = shaken(small("paper")), random_batch(lengths)
    fast, slowed, style = copy.deepcopy(plain), copy.deepcopy(plain), style_of(plain, speech, reference)
    for network in (fast, slowed):
        fast_unet.accelerate(network, padded=min(lengths) < 24)
    slow_down(slowed)
    priors, states, t = plain.priors(speech, style), torch.randn(2, 2, 24, 80), torch.rand(2)

    def result(network):
        score = network.score(priors, style, speech.mask)(states, t)
        return score, torch.autograd.grad(score.square().mean(), [*network.filter_denoiser.parameters()])

    for network in [fast, slowed][: 1 + (min(lengths) == 24)]:
        torch.testing.assert_close(result(network), result(plain), rtol=1e-4, atol=1e-4)


def test_mish_by_one_exponential_is_mish_even_where_that_overflows():
    plane = torch.linspace(-12, 12, 1000).sinh().view(1, 10, 10, 10)
    torch.testing.assert_close(fast_unet.mish(plane.clone()), torch.nn.functional.mish(plane))


def test_mish_looked_up_is_mish_computed():
    plane = (8 * torch.randn(2, 16, 8, 12)).bfloat16()
    for laid_out in (plane, plane.to(memory_format=torch.channels_last)):
        assert torch.equal(fast_unet.mish(laid_out), torch.nn.functional.mish(plane))
    upstream = torch.randn_like(plane.requires_grad_())
    slopes = [
        torch.autograd.grad(f(plane), plane, upstream) for f in (fast_unet.mish, torch.nn.functional.mish)
    ]
    torch.testing.assert_close(*slopes)


def test_calibration_recovers_a_voices_own_output_layer():
    calibration = Calibration((8, 16), 24).eval()
    seen, unseen = ([torch.randn(1, frames, width) for width in (8, 16)] for frames in (20_000, 50))
    planted = torch.randn(1, 24, 80)
    error = calibration(seen, planted).sum(0) + 0.1 * torch.randn(1, 20_000, 80)
    wanted, found = (
        calibration(unseen, r) for r in (planted, calibration.fit(seen, error, full_mask(error)))
    )
    assert (found - wanted).norm() < 0.1 * wanted.norm()


def test_items_that_training_does_not_calibrate_keep_their_plain_priors():
    dddm, (speech, reference) = shaken(small("compact")), random_batch([24, 16, 20])
    every, some = (dddm.style_of(reference.mel, speech, n) for n in (1, 2))
    calibrated, mixed, plain = (dddm.priors(speech, s) for s in (every, some, every._replace(readout=None)))
    torch.testing.assert_close(mixed[:, ::2], calibrated[:, ::2])
    torch.testing.assert_close(mixed[:, 1], plain[:, 1])
    assert (calibrated - plain)[:, 1].abs().max() > 0.01


def test_pitch_codes_do_not_hear_padding():
    vqvae, pitch = PitchVQVAE(), torch.randn(1, 32, 4)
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
    errors = dddm.frame_losses(
        reference.mel, speech, style, torch.tensor([1, 1]), torch.rand(2), torch.randn(2, 24, 80)
    )
    sum(error.mean() for error in errors.values()).backward()
    assert dddm.speaker_encoder.weights.grad.abs().min() > 0
    for name, parameter in dddm.named_parameters():
        assert name.startswith("pitch.") or name.endswith("key.bias") or parameter.grad.abs().max() > 0, name


def test_the_control_without_reversal_reads_forward_twice():
    control, (_, reference) = networks.SpeakerEncoder(16, time_reversal=False).eval(), random_batch([24, 16])
    forward = networks.SpeakerEncoder(16, fusion="forward").eval()
    forward.encoder = control.encoder
    torch.testing.assert_close(control(reference).vector, forward(reference).vector)


def test_a_causal_encoder_hears_only_the_past():
    encoder, (_, reference) = shaken(networks.SpeakerEncoder(16, causal=True)).eval(), random_batch([24, 16])
    mel, mask = reference.mel, reference.mask
    changed = mel.index_fill(1, torch.tensor([10]), 1)
    moved = (encoder.encoder(changed, mask) - encoder.encoder(mel, mask)).abs().amax((0, 2))
    assert (moved > 1e-6).tolist() == [False] * 10 + [True] * 14


def test_each_direction_attends_to_the_other():
    encoder, (_, reference), seen = shaken(networks.SpeakerEncoder(16)), random_batch([24, 16]), []
    encoder.cross_attention.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    encoder(reference)
    mel, mask = reference.mel, reference.mask
    forward, backward = encoder.encoder(mel, mask), encoder.encoder(reverse(mel, mask), mask)
    torch.testing.assert_close(seen[:2], [torch.cat([forward, backward]), torch.cat([backward, forward])])


@pytest.fixture(scope="module")
def encoder(tiny_whisper):
    return ContentEncoder(Features(str(tiny_whisper), 2))


@torch.no_grad()
def test_guidance_steps_away_from_the_prediction_for_mixed_up_priors(encoder):
    dddm, speech = shaken(small("compact", 32)), batch_of([12], encoder).hear()[0].speech
    style = dddm.style(speech)
    plain, once, twice = (
        dddm.convert(speech, style, replace(dddm.sampling, steps=1, guidance=g), torch.Generator())
        for g in (0, 1, 2)
    )
    assert (once - plain).abs().mean() > 0.01
    torch.testing.assert_close(twice - once, once - plain, atol=1e-3, rtol=0)
    for denoiser in dddm.denoisers:
        denoiser.register_forward_pre_hook(
            lambda _, given: (given[0], given[1]._replace(mixed=~given[1].mixed))
        )
    mixed_up = dddm.convert(speech, style, replace(dddm.sampling, steps=1), torch.Generator())
    torch.testing.assert_close(once - plain, plain - mixed_up, atol=1e-3, rtol=0)


def test_self_conversion_changes_the_content_that_is_trained_on(encoder):
    dddm, batch, given_ = shaken(small("compact", 32)), batch_of([12, 12], encoder, references=True), []
    dddm.filter_prior.register_forward_pre_hook(lambda _, inputs: given_.append(inputs[0].content))
    dddm.losses(batch, mixup=0, self_conversion=True)
    clean = batch.hear()[0].speech.content
    torch.testing.assert_close(given_[0], clean)
    assert (given_[-1] - clean).abs().mean() > 0.05 * clean.abs().mean()


def test_the_restorers_loss_falls(encoder):
    dddm, losses = small("compact", 32), []
    dddm.restorer = Restorer(32, 16, 1, 16)
    optimiser = torch.optim.Adam(dddm.restorer.parameters(), 3e-3)
    for _ in range(15):
        torch.manual_seed(0)
        losses.append(dddm.losses(batch_of([12] * 4, encoder, references=True), damage=1.0)["restorer"])
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.8 * losses[0]


def test_a_restorer_overshoots_only_downwards_only_when_converting_and_never_below_silence():
    restorer, mel, mask = shaken(Restorer(0, 16, 1, 16)), 3 * torch.randn(2, 12, 80), torch.ones(2, 12) > 0
    plain = restorer(mel, mel, mask)
    restorer.overshoot = 0.5
    torch.testing.assert_close(restorer(mel, mel, mask, torch.full((2,), restorer.noise_floor)), plain)
    more, lowered, audible = restorer(mel, mel, mask), plain < mel, plain > -4
    assert torch.equal(more[~lowered], plain[~lowered])
    assert (more < plain)[lowered & audible].all()
    assert (lowered & audible).any()
    assert more[audible].min() > -6.91


def test_mixup_changes_the_diffusion_loss_alone():
    dddm, (speech, reference) = shaken(small("compact")), random_batch([24, 24])
    given_ = reference.mel, speech, style_of(dddm, speech, reference)
    drawn = torch.rand(2), torch.randn(2, 24, 80)
    own, mixed = (dddm.frame_losses(*given_, torch.tensor(partners), *drawn) for partners in ([0, 1], [1, 1]))
    torch.testing.assert_close(own["prior"], mixed["prior"])
    torch.testing.assert_close(own["diffusion"][1], mixed["diffusion"][1])
    assert not torch.allclose(own["diffusion"][0], mixed["diffusion"][0])


def test_guidance_is_refused_where_it_would_do_nothing():
    unets, compact = small("paper"), small("compact")
    with pytest.raises(InputError, match="guidance is 1, but it does nothing"):
        unets.check(unets.sampling.changed(guidance=1))
    compact.sampling = compact.sampling.changed(guidance=1)
    with pytest.raises(InputError, match="with mixup 0"):
        compact.losses(batch_of([4], None), mixup=0)


def test_exemplars_are_the_same_sounds_in_the_references_voice():
    sounds, voices = 3 * torch.randn(6, 12), 5 * torch.randn(2, 12)
    said, known = sounds.flip(0) + voices[0], sounds.repeat(4, 1) + voices[1]
    torch.testing.assert_close(exemplars(said[None], known[None])[0], sounds.flip(0) + voices[1])


def test_contrast_keeps_the_formants_of_speech_and_nothing_else():
    def ripple(order):
        return (torch.pi * order * (torch.arange(80) + 0.5) / 80).cos()

    mel, sign = torch.zeros(1, 12, 80), torch.tensor([1.0, -1.0]).repeat(6)[:, None]
    mel[:, 8:] = -20
    formants, harmonics, level, microphone = sign * ripple(9), sign * ripple(50), sign, 3 * ripple(2)
    found = contrast((formants + harmonics + level + microphone)[None], torch.zeros_like(mel), mel)[0]
    torch.testing.assert_close(found[:8], formants[:8], atol=0.06, rtol=0)
    assert found[8:].abs().max() < 1e-4


@pytest.mark.parametrize("restores", [False, True])
def test_contrast_moves_only_a_voice_that_is_not_the_sources(encoder, restores):
    dddm = small("compact", encoder.width)
    dddm.restorer = Restorer(0, 16, 1, 16) if restores else None
    shaken(dddm)
    dddm.calibration, speech = None, batch_of([24, 24], encoder).hear()[0].speech
    source, other = take(speech, slice(1)), take(speech, slice(1, 2))

    def moved(reference):
        results = []
        for dddm.contrast in (0.0, 0.5):
            results.append(dddm.convert(source, dddm.style(reference), replace(dddm.sampling, steps=0), None))
        return (results[0] - results[1]).abs().max()

    assert moved(source) < 1e-4 < 0.01 < moved(other)
