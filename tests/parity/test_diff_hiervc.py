import copy

import pytest
import torch

from dddmvc import VoiceConverter
from dddmvc.audio.frames import full_mask
from dddmvc.backbones import Speech
from dddmvc.backbones.batch import take
from dddmvc.backbones.diff_hiervc.diff_pitch import log_pitch
from dddmvc.backbones.diff_hiervc.diff_voice import visible_bins
from dddmvc.diffusion import sde
from dddmvc.features.pitch import contour_of, moments, z_score
from dddmvc.networks.denoisers import Conditions
from dddmvc.networks.fast_unet import accelerate
from dddmvc.weights import official_names
from dddmvc.weights.parts import Model
from tests.helpers import dddmvc
from tests.parity.goldens import assert_matches, golden, manifest, write_checkpoint

pytestmark = pytest.mark.parity


@pytest.fixture(scope="module")
def folder(official_files, xls_r, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff-hiervc")
    files = (
        "--model",
        write_checkpoint("diff_hiervc_model", folder, None),
        "--vocoder",
        official_files["--vocoder"],
    )
    dddmvc("import", *files, "--encoder", xls_r, "--output", folder)
    return folder


@pytest.fixture(scope="module")
def network(folder):
    return Model.load(folder).backbone.network


@pytest.fixture(scope="module")
def g():
    return golden("diff_hiervc")


@pytest.fixture(scope="module")
def speech(g):
    contours = [contour_of(f0.flatten()) for f0 in g["f0_hz"]]
    pitch = torch.stack([z_score(contour, moments(contour)) for contour in contours])
    return Speech(g["mel"].mT, g["content"].mT, pitch, torch.stack(contours), full_mask(g["mel"].mT))


def test_pitch_style_and_priors(network, speech, g):
    assert_matches(log_pitch(speech.contour).mT, g["f0_log"])
    assert_matches(speech.pitch.view(2, 1, -1), g["f0_norm"])
    style = network.style(speech).vector
    prior, hidden = network.diff_pitch(speech, style)
    source, filter_ = network.diff_voice(speech, log_pitch(speech.contour), style)
    assert_matches(style, g["style"])
    for ours, name in (
        (prior, "prior_pitch"),
        (hidden, "pitch_hidden"),
        (source, "prior_src"),
        (filter_, "prior_ftr"),
    ):
        assert_matches(ours.mT, g[name])


def test_the_pitch_score(network, speech, g):
    style, t = network.style(speech).vector, g["t_pitch"]
    prior, hidden = network.diff_pitch(speech, style)
    state = sde.diffuse(log_pitch(speech.contour), prior[None], t, g["noise_pitch"].mT)
    assert_matches(state[0].mT, g["xt_pitch"])
    assert_matches(network.diff_pitch.score(prior, hidden, style, speech.mask)(state, t).mT, g["score_pitch"])
    long = network.diff_pitch.score(
        prior, hidden[:1].repeat(1, 6, 1), style[:1], speech.mask[:1].repeat(1, 6)
    )
    assert_matches(long(g["xt_pitch_long"].mT[None], t[:1]).mT, g["score_pitch_long"])


def test_the_mel_score(network, speech, g):
    style, t = network.style(speech), g["t_mel"]
    prior = network.diff_voice(speech, log_pitch(speech.contour), style.vector).sum(0)
    state = sde.diffuse(speech.mel, prior, t, g["noise_mel"].mT)
    score, rebuilt = network.diff_voice.denoiser.both_heads(
        state, Conditions(prior, prior, style, t, speech.mask)
    )
    for ours, name in ((state, "xt_mel"), (score, "score_mel"), (rebuilt, "recon_mel")):
        assert_matches(ours.mT, g[name])


def test_conversion(folder, speech, g):
    network = VoiceConverter.from_pretrained(folder, "cpu").backbone
    source, mel = take(speech, slice(1)), g["tgt_mel"].mT
    style = network.style(Speech(mel, mel[..., :0], None, None, full_mask(mel)))
    assert_matches(style.vector, g["vc_style"])
    assert_matches(network.diff_pitch(source, style.vector)[0].mT, g["vc_prior_pitch"])
    pitch = network.sample_pitch(source, style, network.sampling, iter(g["vc_noise_pitch"].mT).__next__)
    assert_matches(pitch.mT, g["vc_f0_log"])
    assert_matches(network.diff_voice(source, pitch, style.vector).sum(0).mT, g["vc_prior_mel"])
    converted = network.sample_mel(
        source, pitch, style, network.sampling, iter(g["vc_noise_mel"].mT).__next__
    )
    assert_matches(converted.mT, g["vc_mel"])


def test_losses_and_gradients(network, speech, g):
    network = copy.deepcopy(network).requires_grad_()
    accelerate(network, padded=True)
    style, visible = network.style(speech), visible_bins(g["band_starts"])
    terms = network.diff_pitch.losses(speech, style.vector, g["t_pitch"], g["noise_pitch"].mT)
    terms |= network.diff_voice.losses(
        speech, log_pitch(speech.contour), style, g["t_mel"], g["noise_mel"].mT, visible
    )
    assert len(terms) == 5
    for name, values in terms.items():
        assert_matches(values.mean(), g[f"loss_{name}"], 1e-5)
    sum(values.mean() for values in terms.values()).backward()
    norms = {
        official_names.official_name(n, official_names.DIFF_HIERVC): p.grad.norm()
        for n, p in network.named_parameters()
    }
    ours, large = torch.stack([norms[name] for name in manifest("diff_hiervc_model")]), g["grad_norms"] > 1e-6
    torch.testing.assert_close(ours[large], g["grad_norms"][large].float(), rtol=2e-3, atol=0)


def test_the_imported_model_converts(folder, corpus):
    converter = VoiceConverter.from_pretrained(folder, "cpu")
    wave = converter.convert(corpus / "speaker0" / "0.wav", corpus / "speaker2" / "1.wav", steps=2)
    assert len(wave) == 9600
    assert 1e-3 < wave.std() < 1


def test_bigvgan_is_told_from_hifigan(folder, tmp_path):
    torch.save({"model": {"dec.activation_post.act.alpha": torch.zeros(16)}}, tmp_path / "voc.pth")
    files = "--model", folder / "diff_hiervc_model.pth", "--vocoder", tmp_path / "voc.pth"
    with pytest.raises(SystemExit, match=r"BigVGAN cannot be imported; give voc_hifigan\.pth"):
        dddmvc("import", *files, "--output", tmp_path)
