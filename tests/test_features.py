import pytest
import torch
import transformers
from torch.nn import functional as F

from dddmvc import InputError
from dddmvc.audio.decode import load
from dddmvc.audio.level import standardise
from dddmvc.features.content import ContentEncoder, short_spectrum
from dddmvc.features.mel import log_mel, power_spectrum
from dddmvc.features.perturbation import DRAWS, Perturbation, perturb
from dddmvc.features.pitch import PitchRange, contour_of, moments, move, z_score
from dddmvc.features.settings import Features
from dddmvc.features.trackers import track
from dddmvc.vocoders.synthesis import pulse_train
from tests.helpers import SOURCE, hum, random_encoder


@pytest.mark.parametrize(("kind", "stable"), [("Wav2Vec2", True), ("Wav2Vec2", False), ("WavLM", True)])
@pytest.mark.parametrize("frames", [32, 64, 129])
def test_the_cut_encoder_gives_the_whole_models_hidden_state(tmp_path, kind, stable, frames):
    folder = random_encoder(tmp_path, 32, 4, kind, stable)
    wave = torch.stack([hum(frames / 50), hum(frames / 50, 220) * torch.linspace(0.3, 1, 320 * frames)])
    encoder = ContentEncoder(Features(str(folder), 2)).train()
    whole = transformers.AutoModel.from_pretrained(folder).double()
    padded = F.pad(wave.double(), (40, 40), mode="reflect")
    expected = whole(padded, output_hidden_states=True).hidden_states[2].float()
    assert len(encoder.model.layers) == 2
    assert expected.shape == (2, frames, 32)
    torch.testing.assert_close(encoder(wave), expected)


def test_weights_open_as_xls_r_publishes_them(tiny_encoder, tmp_path):
    """A pickle of the pre-training model, with the old names for weight norm."""
    old = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    tensors = {"quantizer.codevectors": torch.zeros(1)}
    for name, tensor in transformers.AutoModel.from_pretrained(tiny_encoder).state_dict().items():
        for new, former in old.items():
            name = name.replace(new, former)
        tensors[f"wav2vec2.{name}"] = tensor
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_bytes((tiny_encoder / "config.json").read_bytes())
    ours, theirs = (ContentEncoder(Features(str(f), 2))(hum(0.64)[None]) for f in (tmp_path, tiny_encoder))
    assert torch.equal(ours, theirs)


def test_the_encoder_does_not_hear_padding(tiny_encoder):
    encoder, wave = ContentEncoder(Features(str(tiny_encoder), 2)), torch.randn(2, 320 * 20)
    torch.testing.assert_close(
        encoder(wave, torch.tensor([20, 12]))[1, :12], encoder(wave[1:, : 320 * 12])[0]
    )


def test_whisper_gives_the_published_encoders_hidden_state(tiny_whisper):
    wave = torch.cat([hum(29.5), torch.zeros(8000)])
    whole = transformers.WhisperModel.from_pretrained(tiny_whisper).encoder
    mel = transformers.WhisperFeatureExtractor()(wave.numpy(), sampling_rate=16000, return_tensors="pt")
    expected = whole(mel.input_features, output_hidden_states=True).hidden_states[2]
    ours = ContentEncoder(Features(str(tiny_whisper), 2)).model
    found = ours._window(power_spectrum(wave[None], 400, 160), torch.ones(1, 1500, dtype=torch.bool))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


def test_whisper_takes_any_length_and_does_not_hear_padding(tiny_whisper):
    encoder, wave = ContentEncoder(Features(str(tiny_whisper), 2)), torch.randn(2, 320 * 20)
    wave[1, 320 * 11 : 320 * 13] = 0
    padded = encoder(wave, torch.tensor([20, 12]))
    torch.testing.assert_close(padded[1, :12], encoder(wave[1:, : 320 * 12])[0], atol=1e-4, rtol=1e-4)
    assert encoder(torch.randn(1, 320 * 1604)).shape == (1, 1604, 32)


@pytest.mark.parametrize("name", ["tiny_whisper", "tiny_encoder"])
def test_a_spectrum_gives_the_content_of_its_wave(name, request):
    encoder, wave = ContentEncoder(Features(str(request.getfixturevalue(name)), 2)), hum(0.64)[None]
    found = encoder.from_spectrum(short_spectrum(wave), torch.ones(1, 32, dtype=torch.bool))
    torch.testing.assert_close(found, encoder(wave), atol=1e-3, rtol=1e-3)


def test_encoders_that_cannot_serve_are_named(tiny_encoder, tmp_path):
    with pytest.raises(InputError, match="fewer than 9 blocks"):
        ContentEncoder(Features(str(tiny_encoder), 9))
    with pytest.raises(InputError, match="absent: cannot be downloaded or read"):
        ContentEncoder(Features(str(tmp_path / "absent"), 2))


def test_the_mel_of_reversed_audio_is_the_reversed_mel():
    """Frame i is centred on sample 320·i, so reversing about a frame's centre maps frames to frames."""
    wave = standardise(load(SOURCE))
    backwards = log_mel(wave[: len(wave) - 319].flip(0))
    # The first two windows reach past the end, which the two see differently.
    torch.testing.assert_close(backwards[2:], log_mel(wave).flip(0)[2:-1], atol=0.01, rtol=0)


def test_a_long_mel_has_no_seams():
    wave = torch.randn(320 * 3200)
    torch.testing.assert_close(log_mel(wave)[1500:1700], log_mel(wave[320 * 1400 : 320 * 1800])[100:300])


def test_swiftf0_follows_vibrato_within_half_a_percent():
    truth = 120 + 20 * torch.sin(2 * torch.pi * 4 * torch.arange(384) / 200)
    f0 = track(0.05 * pulse_train(truth[None])[0], "swiftf0")
    assert (f0 / truth - 1)[20:-20].abs().mean() < 0.005


@pytest.mark.filterwarnings("ignore:YAAPT")
@pytest.mark.parametrize("tracker", ["swiftf0", "yaapt"])
def test_silence_is_unvoiced(tracker):
    assert torch.equal(track(torch.zeros(2560), tracker), torch.zeros(32))


@pytest.mark.parametrize("f0", [torch.zeros(32), torch.full((32,), 200.0), torch.eye(32)[3] * 90])
def test_silence_and_constant_pitch_stay_finite(f0):
    contour = contour_of(f0)
    assert torch.equal(z_score(contour, moments(contour)), torch.zeros(8, 4))
    moved = move(contour, PitchRange(5.0, 0.3))
    torch.testing.assert_close(moved[..., 0].log(), torch.full((8, 4), 5.0))


def test_moving_pitch_gives_the_targets_range():
    contour = contour_of((4.7 + 0.15 * torch.randn(4000)).exp())
    moved = PitchRange.of(move(contour, PitchRange(5.4, 0.25)))
    assert (moved.median, moved.spread) == pytest.approx((5.4, 0.25), abs=0.005)


def test_a_bad_item_does_not_cancel_the_others_perturbation():
    wave = torch.stack([hum(0.64), torch.zeros(10240), torch.full((10240,), torch.inf)])
    result = perturb(wave, Perturbation.from_uniform(torch.rand(3, DRAWS)))
    assert (log_mel(result[0]) - log_mel(wave[0])).abs().mean() > 0.3
    assert torch.equal(result[1:], wave[1:])
