import copy

import pytest
import torch

from dddmvc.audio.frames import full_mask, pad_to_codes
from dddmvc.features.mel import log_mel
from dddmvc.features.perturbation import Perturbation, perturb
from dddmvc.features.pitch import contour_of, moments, z_score
from dddmvc.features.trackers import track
from tests.parity.goldens import assert_matches, golden

pytestmark = pytest.mark.parity


def test_mel():
    g = golden("frontend")
    assert_matches(log_mel(pad_to_codes(g["src_wav"])).mT, g["src_mel"])
    assert_matches(log_mel(pad_to_codes(g["tgt_wav"])).mT, g["tgt_mel"])
    assert_matches(log_mel(pad_to_codes(g["tgt_wav"].flip(1))).mT, g["tgt_reversed_mel"])


def test_yaapt_and_its_normalisation():
    g = golden("frontend")
    f0 = track(pad_to_codes(g["src_wav"][0]), "yaapt")
    assert_matches(f0, g["src_f0_hz"].flatten())
    contour = contour_of(f0)
    assert_matches(z_score(contour, moments(contour)).flatten(), g["src_f0_norm"].flatten())


def test_perturbation():
    g = golden("perturbation")
    ours = perturb(g["wav"].double(), Perturbation(*(g[name].double() for name in Perturbation._fields)))
    # The official code scales by the largest signed sample, and so can overshoot 1.
    assert_matches(ours / ours.amax(1, keepdim=True), g["output"], 1e-6)
    torch.testing.assert_close(ours.abs().amax(1), g["wav"].double().abs().amax(1))


def test_vqvae(imported):
    g, vqvae = golden("f0_vqvae"), imported.backbone.network.pitch
    pitch = g["f0"].view(4, -1, 4)
    mask = full_mask(pitch)
    latents, codes = vqvae.encode(pitch, mask), vqvae(pitch, mask)
    quantised = vqvae.codebook.vectors[codes]
    assert_matches(latents.mT, g["latent"])
    assert torch.equal(codes, g["codes"])
    assert_matches(vqvae.decode(quantised, mask).view(4, 1, -1), g["recon"])
    assert_matches((latents - quantised).square().mean(), g["commit_loss"])


def test_codebook_update(imported):
    g, codebook = golden("f0_vqvae"), copy.deepcopy(imported.backbone.network.pitch.codebook)
    codebook.counts.fill_(1.005)
    codebook.sums.copy_(1.005 * codebook.vectors)
    latents = g["latent"].mT.flatten(0, 1)
    codebook.update(latents, latents[g["ema_restart_rows"]])
    assert_matches(codebook.sums, g["ema_sum"])
    assert_matches(codebook.counts, g["ema_count"])
    assert_matches(codebook.vectors, g["ema_codebook"])
