"""What every backbone does, through the commands, at a tiny size."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dddmvc import InputError, VoiceConverter, networks
from dddmvc.backbones import DiffHierVC, DiffVC
from dddmvc.backbones.diff_hiervc import DiffPitch, DiffVoice, MaskedPriorUNet
from dddmvc.backbones.diffvc import AverageVoiceEncoder, ReferenceBlock, RegressedVoice
from dddmvc.backbones.diffvc.targets import average_templates
from dddmvc.features.alignments import frame_phones
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import PitchRange, contour_of
from dddmvc.features.settings import Features
from dddmvc.features.trackers import track
from dddmvc.networks.fast_unet import accelerate
from dddmvc.weights.parts import Part
from tests.helpers import batch_of, dddmvc, hum, logged, shaken, tiny_data
from tests.test_model import small

SMALL = ["dddm", "diffvc", "diff-hiervc"]
THIN_DIFFVC = {
    "average_voice": {
        "model": {
            "network": {"width": 16, "layers": 1, "postnet_width": 8, "units": 6},
            "optimisation": {"lr": 0.02},
        }
    },
    "diffvc": {
        "model": {
            "network": {
                "speaker_encoder": {"width": 16},
                "reference_block": {"width": 8, "time_width": 8},
                "denoiser": {"init_args": {"width": 8, "style_width": 24, "condition_width": 8}},
                "steps": 2,
            }
        },
        "trainer": {"max_steps": 2, "val_check_interval": 2},
    },
}


@pytest.fixture(scope="module")
def common(tiny_whisper, corpus, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("common")
    overlay = tiny_data(folder, tiny_whisper, corpus)
    (folder / "data.yaml").write_text(yaml.safe_dump(overlay))
    return [
        "--config",
        folder / "data.yaml",
        "--parts",
        trained,
        "--data.batch_size=4",
        "--data.cropping.frames=32",
    ]


@pytest.fixture(scope="module", params=SMALL)
def run(request, common, tmp_path_factory):
    run = tmp_path_factory.mktemp(request.param)
    pace = "--trainer.max_steps=30", "--trainer.val_check_interval=5", "--model.optimisation.warmup_steps=5"
    sizes = "--data.cropping.reference_frames=32", "--model.network.speaker_encoder.fusion=learned"
    dddmvc("train", "fit", f"--config=small-{request.param}", *common, *pace, *sizes, "--output", run)
    return run / request.param


def test_a_small_presets_loss_falls(run):
    losses = logged(run, "val/loss")
    assert losses[-1] < 0.9 * losses[0]
    assert logged(run, "train/alpha")[-1] != 0.5


def vocoded(converter, *given, **controls):
    """The mel and the contour that a conversion hands to its vocoder."""
    seen = []
    with converter.vocoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        assert converter.convert(*given, **controls).std() > 1e-3
    return seen[0][0], seen[1][0]


def test_all_of_the_voice_comes_through_the_style_vector(run, corpus):
    converter, source = VoiceConverter.from_pretrained(run.parent, "cpu"), corpus / "speaker0" / "1.wav"
    references = corpus / "speaker1" / "1.wav", corpus / "speaker3" / "1.wav"
    low, high = (vocoded(converter, source, reference, keep_pitch=True)[0] for reference in references)
    assert (low - high).abs().mean() > 1e-3
    encoder = converter.backbone.speaker_encoder
    encoder.register_forward_hook(lambda _, __, style: style._replace(vector=0 * style.vector))
    low, high = (vocoded(converter, source, reference, keep_pitch=True)[0] for reference in references)
    assert torch.equal(low, high)


def test_pitch_can_be_shifted_kept_and_blended(run, corpus):
    converter = VoiceConverter.from_pretrained(run.parent, "cpu")
    source, voice = (hum(0.6, 120), 16000), converter.voice(corpus / "speaker3")
    choices = {}, {"pitch_shift": 2}, {"keep_pitch": True}, {"blend": voice}
    voiced = [vocoded(converter, source, voice, **controls)[1] for controls in choices]
    plain, shifted, kept, blended = (np.exp(PitchRange.of(contour).median) for contour in voiced)
    assert shifted / plain == pytest.approx(2 ** (2 / 12), rel=0.01)
    assert kept == pytest.approx(
        np.exp(PitchRange.of(contour_of(track(source[0], "swiftf0"))).median), rel=0.02
    )
    assert plain != pytest.approx(kept, rel=0.02)
    assert blended == pytest.approx(plain, rel=1e-3)


def test_only_a_backbone_that_can_is_adapted_or_guided(run, trained, corpus):
    converter, source = VoiceConverter.from_pretrained(run.parent, "cpu"), corpus / "speaker0" / "0.wav"
    if run.name == "dddm":
        voice = converter.voice(corpus / "speaker3", adapt=True)
        assert voice.adaptation
        assert not torch.allclose(
            *(vocoded(converter, source, voice, guidance=g)[0] for g in (0, 2)), atol=1e-4
        )
        return
    with pytest.raises(InputError, match="cannot be adapted"):
        converter.voice(corpus / "speaker3", adapt=True)
    with pytest.raises(InputError, match="guidance is 1, but it does nothing"):
        converter.convert(source, corpus / "speaker3", guidance=1)


def write_grid(path, intervals):
    rows = "".join(
        f'intervals [{i}]:\n xmin = {a}\n xmax = {b}\n text = "{text}"\n'
        for i, (a, b, text) in enumerate(intervals, 1)
    )
    tier = 'item [{}]:\n class = "IntervalTier"\n name = "{}"\n xmin = 0\n xmax = 9\n intervals: size = {}\n'
    words = tier.format(1, "words", 1) + 'intervals [1]:\n xmin = 0\n xmax = 9\n text = "say ""phones"""\n'
    head = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    head += "xmin = 0\nxmax = 9\ntiers? <exists>\nsize = 2\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(head + words + tier.format(2, "phones", len(intervals)) + rows)


@pytest.mark.parametrize("aligned", [False, True])
def test_diffvc_learns_the_average_voice_and_then_holds_it(common, corpus, trained, tmp_path, aligned):
    (tmp_path / "thin.yaml").write_text(
        yaml.safe_dump({"stages": THIN_DIFFVC, "trainer": {"max_steps": 12, "val_check_interval": 3}})
    )
    for file in corpus.rglob("*.wav"):
        write_grid(
            tmp_path / file.relative_to(corpus).with_suffix(".TextGrid"),
            [(0, 0.3, "AH0"), (0.3, 0.5, "spn"), (0.5, 1, "S")],
        )
    more = ["--data.alignments", tmp_path, "--data.features.encoder=/not/needed"] if aligned else []
    configs = "--config=diffvc", "--config", tmp_path / "thin.yaml"
    dddmvc(
        "train",
        "fit",
        *configs,
        *common,
        *more,
        "--data.cropping.reference_frames=8",
        "--output",
        tmp_path / "run",
    )
    losses = logged(tmp_path / "run" / "average_voice", "val/loss")
    assert losses[-1] < 0.8 * losses[0]

    encoder = Part.load(tmp_path / "run" / "model", "average_voice").network.state_dict()
    (tmp_path / "run" / "model" / "average_voice.safetensors").unlink()
    converter = VoiceConverter.from_pretrained(tmp_path / "run", "cpu")
    torch.testing.assert_close(converter.backbone.average_voice.state_dict(), encoder, rtol=0, atol=0)
    converter.voice(corpus / "speaker3" / "0.wav").save(tmp_path / "a.voice")
    for each in (converter, VoiceConverter.from_pretrained(trained, "cpu")):
        assert 1e-3 < each.convert(corpus / "speaker0" / "0.wav", tmp_path / "a.voice").std() < 1
    assert "encoder" not in vars(converter)


def test_the_published_diff_hiervc_preset_takes_a_step(common, tmp_path, capsys):
    short = "--trainer.fast_dev_run=true", "--data.cropping.frames=8", "--model.network.diff_pitch.steps=2"
    dddmvc(
        "train",
        "fit",
        "--config=diff-hiervc",
        *common,
        *short,
        "--data.features.pitch_tracker=swiftf0",
        "--output",
        tmp_path,
    )
    assert "Every stage ran" in capsys.readouterr().err


def test_alignments_label_frames_and_later_phones_win(tmp_path):
    for speaker, phone in (("a", "AH0"), ("b", "ʃ")):
        write_grid(
            tmp_path / speaker / "1.TextGrid",
            [(0, 0.05, ""), (0.05, 0.1, phone), (0.1, 0.13, "spn"), (0.14, 0.15, "sp")],
        )
    short = re.sub(r"(?m)^.*(= |\[\d\]:\n)", "", (tmp_path / "a" / "1.TextGrid").read_text())
    (tmp_path / "2.TextGrid").write_text("\ufeff" + short, newline="\r\n")
    names = "b/1.wav", "a/1.wav", "a/2.flac", "c/1.wav"
    b, a, in_short_form, missing = frame_phones(tmp_path, [(tmp_path / "speech" / name, 9) for name in names])
    assert b.tolist() == [1, 1, *[b[2]] * 3, 0, 0, 1, 0]
    assert len({0, 1, a[2], b[2]}) == 4
    assert in_short_form.tolist() == a.tolist()
    assert not missing.any()
    with pytest.raises(InputError, match="no TextGrid that is named after a recording"):
        frame_phones(tmp_path, [(tmp_path / "3.wav", 9)])
    (tmp_path / "2.TextGrid").write_text(short[:-20])
    with pytest.raises(InputError, match=r"2\.TextGrid: not a TextGrid with a whole tier"):
        frame_phones(tmp_path, [(tmp_path / "2.wav", 9)])


@given(st.integers(1, 50))
def test_a_template_weighs_speakers_equally_and_ignores_outliers(extra):
    values = torch.tensor([1.0, 1.0, 99.0, *[3.0] * extra, 7.0])
    speakers, labels = torch.tensor([0, 0, 0, *[1] * extra, 1]), torch.tensor([*[0] * (3 + extra), 2])
    templates, users = average_templates(labels, values[:, None].expand(-1, 80), speakers, 3)
    assert (templates[:, 0].tolist(), users.tolist()) == ([2, 0, 7], [2, 0, 1])


def test_the_regressed_voice_keeps_the_sounds_and_loses_the_speaker():
    sounds, said = torch.randn(2, 6, 80), torch.arange(6).repeat(4)
    batches = [
        batch_of([24, 24], None, content=sounds[0, said] + 3 * torch.randn(2, 1, 80)) for _ in range(21)
    ]
    for batch, colour in zip(batches, torch.randn(21, 80), strict=True):
        batch.tensors["mel"] = sounds[1, said] + torch.stack([colour, -colour])[:, None]
    average = RegressedVoice(80)
    average.survey(iter(batches[1:]))
    found = average(batches[0].hear()[0].speech)
    torch.testing.assert_close(found, sounds[1, said].expand(2, -1, -1), atol=0.05, rtol=0)


def test_diffvc_gives_the_content_to_a_denoiser_that_reads_it():
    denoiser = networks.ConvDenoiser(16, 1, style_width=16, content_width=32, style_only=True)
    network = shaken(DiffVC(networks.SpeakerEncoder(16), denoiser, average_voice=RegressedVoice(32)))
    given = batch_of([12, 12], None, content=torch.randn(2, 12, 32))
    network.losses(given)["diffusion"].backward()
    assert denoiser.embed_content.weight.grad.any()
    speech = given.hear()[0].speech
    first, second = (
        network.convert(said, network.style(speech), network.sampling, torch.Generator().manual_seed(0))
        for said in (speech, speech._replace(content=torch.randn(2, 12, 32)))
    )
    assert not network.average_voice.slopes.any()
    assert not torch.allclose(first, second)


@pytest.mark.parametrize("name", ["diffvc", "diff-hiervc"])
def test_a_denoiser_that_reads_the_content_is_given_it(name, encoder):
    denoiser = networks.ConvDenoiser(16, 1, style_width=16, content_width=32, style_only=True)
    speaker, heard = networks.SpeakerEncoder(16), []
    network = shaken(
        DiffVC(speaker, denoiser, average_voice=AverageVoiceEncoder(16, 1, 8))
        if name == "diffvc"
        else DiffHierVC(speaker, DiffPitch(32, 8, 2, 8, 3, 16), DiffVoice(denoiser, 32, 8, 2, 16))
    )
    given = batch_of([12, 12], encoder)
    sum(network.losses(given).values()).backward()
    assert denoiser.embed_content.weight.grad.any()
    speech = given.hear(network.needs_content)[0].speech
    with denoiser.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[1].content)):
        network.convert(speech, network.style(speech), network.sampling, torch.Generator())
    assert heard[0].shape == (2, 12, 32)
    assert torch.equal(heard[0], speech.content)


def published(name):
    """Thin, but with the papers' kinds of network."""
    speaker = networks.SpeakerEncoder(16)
    if name == "dddm":
        return small("paper", content_width=32)
    if name == "diffvc":
        return DiffVC(
            speaker,
            networks.UNet(8, 24, 8),
            ReferenceBlock(8, 8),
            average_voice=AverageVoiceEncoder(16, 1, 8),
        )
    return DiffHierVC(
        speaker, DiffPitch(32, 8, 2, 8, 3, 16), DiffVoice(MaskedPriorUNet(8, 16, 8), 32, 8, 2, 16)
    )


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return ContentEncoder(Features(str(tiny_encoder), 2))


@pytest.mark.parametrize("name", SMALL)
def test_the_published_networks_losses_fall_on_one_batch(name, encoder):
    network = published(name).train()
    optimiser, losses = torch.optim.Adam(network.parameters(), 3e-3), []
    for _ in range(8):
        torch.manual_seed(0)
        losses.append(torch.stack([*network.losses(batch_of([12, 8], encoder)).values()]))
        optimiser.zero_grad()
        losses[-1].sum().backward()
        optimiser.step()
    assert (losses[-1] < losses[0]).all()


@pytest.mark.parametrize("name", SMALL)
def test_padding_reaches_no_loss(name, encoder):
    network, terms = shaken(published(name)), []
    for filler in (0, 5):
        torch.manual_seed(0)
        given = batch_of([12, 4], encoder, content=torch.randn(2, 12, 32))
        for key in ("mel", "content", "pitch", "contour"):
            given.tensors[key][1, 4:] += filler
        terms.append(network.losses(given))
    torch.testing.assert_close(*terms, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["dddm", "diff-hiervc"])
def test_training_perturbs_what_the_encoder_hears(name, encoder):
    heard, given = [], batch_of([12, 12], encoder)
    with encoder.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0])):
        published(name).losses(given)
    (wave,) = heard
    assert (wave - given.tensors["wave"]).std() > 0.5 * wave.std()


@pytest.mark.parametrize("name", SMALL)
def test_a_backbones_losses_compile_as_one_graph(name, encoder):
    network, given = published(name).train(), batch_of([12, 8], encoder, content=torch.randn(2, 12, 32))
    accelerate(network, padded=True)
    given = replace(given, generator=None)
    torch.manual_seed(0)
    compiled = torch.compile(network.losses, fullgraph=True, backend="eager")(given)
    torch.manual_seed(0)
    torch.testing.assert_close(compiled, network.losses(given))
