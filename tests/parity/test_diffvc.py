import pytest
import torch

from dddmvc.audio.frames import full_mask
from dddmvc.backbones import DiffVC, Speech
from dddmvc.backbones.diffvc import AverageVoiceEncoder, ReferenceBlock
from dddmvc.diffusion.samplers import sample
from dddmvc.networks import SpeakerEncoder, UNet
from dddmvc.networks.fast_unet import accelerate
from dddmvc.weights import official_names
from dddmvc.weights.official import load_official
from tests.parity.goldens import assert_matches, golden, manifest, write_checkpoint

pytestmark = pytest.mark.parity
ENCODER = {
    r"^average_voice\.embed": "encoder.encoder.init_proj",
    r"^average_voice\.out": "encoder.encoder.term_proj",
    r"^average_voice\.prenet_out": "encoder.encoder.prenet.proj",
    r"^average_voice\.prenet_norms": "encoder.encoder.prenet.norm_layers",
    r"^average_voice\.prenet": "encoder.encoder.prenet.conv_layers",
    r"attention\.offset_(\w)\w+": r"attention.emb_rel_\1",
    r"(layers\.\d\.attention)\.([qkvo])[a-z]+\.": r"\1.conv_\2.",
    r"layers\.(\d)\.attention": r"attn_layers.\1",
    r"layers\.(\d)\.expand": r"ffn_layers.\1.conv_1",
    r"layers\.(\d)\.contract": r"ffn_layers.\1.conv_2",
    r"layers\.(\d)\.first_norm": r"norm_layers_1.\1",
    r"layers\.(\d)\.second_norm": r"norm_layers_2.\1",
    r"(norm_layers.*)weight": r"\1gamma",
    r"(norm_layers.*)bias": r"\1beta",
    r"postnet\.embed": "postnet.init_conv",
    r"postnet\.out": "postnet.final_conv",
    r"postnet\.shortcut": "postnet.res_block.res",
    r"postnet\.(first|second)": r"postnet.res_block.\1",
    r"^average_voice\.postnet": "encoder.postnet",
    r"^average_voice": "encoder.encoder.encoder",
}
REFERENCE = {
    r"gates\.(\d)\.(\w+)": lambda m: f"block{int(m[1]) // 2 + 1}{int(m[1]) % 2 + 1}.{int(m[2] == 'norm')}",
    r"times\.(\d)": lambda m: f"mlp{int(m[1]) + 1}.1",
    r"^reference_block\.out": "reference_block.final_conv",
    r"^reference_block": "decoder.estimator.ref_block",
}
RULES = [*ENCODER.items(), *REFERENCE.items(), *official_names.UNET, (r"^denoiser", "decoder.estimator")]


@pytest.fixture(scope="module")
def diffvc(tmp_path_factory):
    """As training runs it. The recorded speaker vector stands in for the speaker encoder's."""
    network = DiffVC(
        SpeakerEncoder(), UNet(256, 384, 128), ReferenceBlock(), average_voice=AverageVoiceEncoder()
    )
    file = write_checkpoint("diffvc_model", tmp_path_factory.mktemp("diffvc"), entry=None)
    load_official(network, file, RULES, absent=network.speaker_encoder.state_dict(prefix="speaker_encoder."))
    file.unlink()
    accelerate(network, padded=True)
    return network.eval()


def speech(name, frames=None):
    mel = golden("diffvc")[name].mT[:, :frames]
    return Speech(mel, mel[..., :0], None, None, full_mask(mel))


def target(diffvc, mel="ref_mel", speaker="speaker"):
    found = diffvc.style(speech(mel))
    return found._replace(style=found.style._replace(vector=golden("diffvc")[speaker]))


def test_the_average_voice(diffvc):
    g, source = golden("diffvc"), speech("src_mel")
    assert_matches(diffvc.average_voice.coarse(source.mel, source.mask).mT, g["coarse"], 1e-5)
    assert_matches(diffvc.prior(source).mT, g["prior"], 1e-5)
    assert_matches(diffvc.prior(speech("src_mel", 3)).mT, g["prior_3_frames"], 1e-5)
    assert_matches(target(diffvc).prior.mT, g["ref_prior"], 1e-5)
    loss = diffvc.average_voice.frame_loss(speech("train_mel"), g["train_target"].mT).mean()
    assert_matches(loss, g["loss_encoder"], 1e-5)


@torch.no_grad()
def test_the_score(diffvc):
    g, source, voice = golden("diffvc"), speech("src_mel"), target(diffvc)
    assert_matches(diffvc.speaker_vector(voice, g["t"])[:, :128], g["ref_vector"])
    score = diffvc.score(diffvc.prior(source), voice, source.mask)
    assert_matches(score(g["xt"].mT[None], g["t"]).mT, g["score"])


@pytest.mark.parametrize("sampler", ["ml", "em", "pf"])
@torch.no_grad()
def test_samplers(diffvc, sampler):
    g, source = golden("diffvc"), speech("src_mel")
    prior, noise = diffvc.prior(source), iter([g["noise_start"].mT, *g["noise_steps"].mT]).__next__
    score = diffvc.score(prior, target(diffvc), source.mask)
    assert_matches(sample(score, prior[None], source.mel, noise, 4, sampler).mT, g[f"mel_{sampler}"])


def test_the_loss_and_its_gradients(diffvc):
    g, voice = golden("diffvc"), target(diffvc, "train_ref", "train_speaker")
    loss = diffvc.frame_loss(speech("train_mel"), voice, g["train_t"], g["train_noise"].mT).mean()
    assert_matches(loss, g["loss_diff"], 1e-5)
    loss.backward()
    gradients = {official_names.official_name(n, RULES): p.grad for n, p in diffvc.named_parameters()}
    ours = torch.stack(
        [gradients[n].double().norm() for n in manifest("diffvc_model") if n.startswith("decoder")]
    )
    large = g["grad_norms"] > 1e-6
    torch.testing.assert_close(ours[large], g["grad_norms"][large].double(), rtol=2e-3, atol=0)
    assert all(p.grad is None for p in diffvc.average_voice.parameters())
