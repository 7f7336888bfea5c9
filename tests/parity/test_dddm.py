import copy

import pytest
import torch
from torch.nn import functional as F

from dddmvc.audio.frames import frame_mask, full_mask
from dddmvc.backbones.dddm.priors import Attributes
from dddmvc.diffusion.samplers import sample
from dddmvc.networks import unet
from dddmvc.networks.denoisers import Conditions
from dddmvc.networks.speaker import Reference
from dddmvc.weights import official_names
from tests.parity.goldens import assert_matches, golden, manifest

pytestmark = pytest.mark.parity
UNPADDED = [0, 2]


@pytest.fixture
def dddm(imported):
    return imported.backbone.network


def style_of(dddm, mel, mask=None):
    return dddm.speaker_encoder(Reference(mel.mT, mel.mT, full_mask(mel.mT) if mask is None else mask))


def speech_of(g, mask):
    return Attributes(g["content"].mT, g["f0_codes"], torch.zeros(*mask.shape, 4, 2), mask)


@pytest.fixture
def conversion(dddm):
    """The golden inference case, as far as its priors."""
    g, mel = golden("dddm_inference"), golden("frontend")["src_mel"].mT
    style, mask = style_of(dddm, golden("frontend")["tgt_mel"]), full_mask(mel)
    return g, mel, style, mask, dddm.priors(speech_of(g, mask), style)


def replayed(g):
    return iter([g["noise_start"].mT, *g["noise_steps"].mT]).__next__


def test_style_and_priors(dddm, conversion):
    g, _, style, _, priors = conversion
    assert_matches(style.vector, g["style"])
    assert_matches(style_of(dddm, golden("frontend")["tgt_reversed_mel"]).vector, g["style_reversed"])
    assert_matches(priors[0].mT, g["prior_src"])
    assert_matches(priors[1].mT, g["prior_ftr"])


def test_scores(dddm, conversion):
    g, _, style, mask, priors = conversion
    for denoiser, prior, name in zip(
        (dddm.source_denoiser, dddm.filter_denoiser), priors, ("src", "ftr"), strict=True
    ):
        score = denoiser(
            g[f"xt_{name}"].mT, Conditions(prior, priors.sum(0), style, g["t"], mask, ~mask[:, 0])
        )
        assert_matches(score.mT, g[f"score_{name}"])


@pytest.mark.parametrize("sampler", ["ml", "em"])
def test_samplers(dddm, conversion, sampler):
    g, mel, style, mask, priors = conversion

    def toy(states, t):
        return -(1.5 - 0.5 * t) * (0.6 * (states[0] - priors[0]) + 0.4 * (states[1] - priors[1]))

    assert_matches(sample(toy, priors, mel, replayed(g), 6, sampler).mT, g[f"toy_mel_{sampler}"])
    real = dddm.score(priors, style, mask)
    assert_matches(sample(real, priors, mel, replayed(g), 6, sampler).mT, g[f"mel_{sampler}"])


def test_denoisers_accelerated_for_converting_sample_the_same(dddm, conversion):
    g, mel, style, mask, priors = conversion
    dddm = copy.deepcopy(dddm).for_converting(torch.device("cpu"), bfloat16=False)
    assert_matches(sample(dddm.score(priors, style, mask), priors, mel, replayed(g), 6, "ml").mT, g["mel_ml"])


def test_unpadded_items_of_a_padded_batch(dddm):
    g = golden("dddm_training")
    mask = frame_mask(g["lengths"], 32)
    style = style_of(dddm, g["mel"], mask)
    priors = dddm.priors(speech_of(g, mask), style)
    score = dddm.source_denoiser(
        g["noise"].mT, Conditions(priors[0], priors.sum(0), style, g["t"], mask, ~mask[:, 0])
    )
    assert_matches(style.vector[UNPADDED], g["style"][UNPADDED])
    assert_matches(priors[0].mT[UNPADDED], g["prior_src"][UNPADDED])
    assert_matches(priors[1].mT[UNPADDED], g["prior_ftr"][UNPADDED])
    assert_matches(score.mT[UNPADDED], g["score_src_padded"][UNPADDED])


def test_losses_and_gradients(dddm, monkeypatch):
    """The recorded losses include the padded item, so this test lets its padding in as upstream does."""
    g, dddm = golden("dddm_training"), copy.deepcopy(dddm).requires_grad_()
    mask = frame_mask(g["lengths"], 32)
    normalise, attend = unet.group_norm, unet.LinearAttention.forward
    monkeypatch.setattr(unet, "group_norm", lambda norm, plane, m: normalise(norm, plane, None))
    monkeypatch.setattr(unet.LinearAttention, "forward", lambda self, plane, m: attend(self, plane, None))
    block = unet.Block.forward
    monkeypatch.setattr(unet.Block, "forward", lambda self, plane, m, *rest: block(self, plane, m, *rest) * m)
    residual = unet.Residual.forward
    monkeypatch.setattr(
        unet.Residual, "forward", lambda self, plane, m, *rest: residual(self, plane * m, m, *rest)
    )

    encoder = dddm.speaker_encoder.encoder
    h = F.mish(encoder.spectral[1](F.mish(encoder.spectral[0](g["mel"].mT)))) * mask[..., None]
    for conv in encoder.temporal:
        h = h + F.glu(conv(h, full_mask(h)))
    h, attention = h * mask[..., None], encoder.attention[0]
    evenly = attention.out(attention.value(h).mean(1, keepdim=True))
    h = h + torch.where(mask[..., None], attention(h, h, mask), evenly)
    style = style_of(dddm, g["mel"], mask)._replace(vector=encoder.out(h).sum(1) / g["lengths"][:, None])
    assert_matches(style.vector, g["style"])

    partners = torch.where(g["keep_own"].bool(), torch.arange(3), g["perm"])
    errors = dddm.frame_losses(g["mel"].mT, speech_of(g, mask), style, partners, g["t"], g["noise"].mT)
    diffusion, prior = errors["diffusion"][mask].mean(), errors["prior"].mean()
    assert_matches(diffusion, g["loss_diff"], 1e-5)
    assert_matches(prior, g["loss_prior"], 1e-5)

    (diffusion + prior).backward()
    norms = {
        official_names.official_name(n, official_names.DDDM): p.grad.norm()
        for n, p in dddm.named_parameters()
        if p.grad is not None
    }
    ours, large = torch.stack([norms[name] for name in manifest("dddm_model")]), g["grad_norms"] > 1e-6
    torch.testing.assert_close(ours[large], g["grad_norms"][large].float(), rtol=2e-3, atol=0)
