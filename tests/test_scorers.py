import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from dddmvc import InputError
from dddmvc.audio.decode import load
from dddmvc.evaluation import recognisers
from dddmvc.evaluation.measures import edit_counts
from dddmvc.evaluation.scorers import Scorers
from tests.helpers import SOURCE, SOURCE_TEXT, hum, random_encoder


def cached(folder):
    return sorted(folder.glob("scores/*/*.json"))


class Pooling(nn.Module):
    """A speaker model in the shape of WeSpeaker's and 3D-Speaker's."""

    def __init__(self):
        super().__init__()
        self.frames = nn.Linear(80, 16)

    def forward(self, bank):
        return self.frames(bank).tanh().mean(1)

    def export(self, path, name):
        with warnings.catch_warnings(action="ignore"):
            shape = {"input_names": [name], "dynamic_axes": {name: {1: "frames"}}}
            torch.onnx.export(self, (torch.zeros(1, 9, 80),), path, dynamo=False, **shape)
        return str(path)


@pytest.mark.parametrize(("name", "window"), [("feature", "povey"), ("feats", "hamming")])
def test_an_onnx_verifier_reads_kaldi_filterbanks(tmp_path, name, window):
    from torchaudio.compliance.kaldi import fbank

    model, wave = Pooling(), hum(1)
    scorers = Scorers(verifier=model.export(tmp_path / "v.onnx", name), cache=tmp_path)
    ours, click, silence = scorers.embeddings([wave, wave[:5], torch.zeros(8000)])
    bank = fbank(32768 * wave[None], num_mel_bins=80, window_type=window)
    expected = nn.functional.normalize(model((bank - bank.mean(0))[None]))[0]
    assert ours == pytest.approx(expected.detach().numpy(), abs=2e-3)
    assert np.isfinite([click, silence]).all()


def test_new_weights_under_an_old_name_are_scored_afresh(tmp_path):
    def embedding():
        scorers = Scorers(verifier=Pooling().export(tmp_path / "v.onnx", "feature"), cache=tmp_path)
        return scorers.embeddings([hum(1)])[0]

    assert embedding() @ embedding() < 0.9


def test_an_empty_cache_entry_is_scored_again(tmp_path):
    scorers = Scorers(cache=tmp_path)
    before = scorers.f0(hum(1))
    (entry,) = cached(tmp_path)
    entry.write_bytes(b"")
    assert np.array_equal(scorers.f0(hum(1)), before)
    assert entry.stat().st_size


def test_transcripts_are_cached_by_precision_and_language(tmp_path, monkeypatch):
    def key(native, language):
        monkeypatch.setattr(recognisers, "native_bfloat16", lambda device: native)
        return str(Scorers(cache=tmp_path, language=language).key())

    assert len({key(True, "en"), key(False, "en"), key(False, "de"), key(False, "German")}) == 3


def test_whisper_writes_in_the_language_it_is_told(scorers):
    wave = load(SOURCE)[:24000]
    assert scorers.heard([wave], "ru") != scorers.heard([wave], "en")


def test_a_ctc_recogniser_hears_the_words_of_its_one_language(scorers):
    ctc = replace(scorers, recogniser="facebook/wav2vec2-base-960h")
    heard, _ = ctc.transcripts([load(SOURCE), torch.zeros(9)])
    assert edit_counts(scorers.normalised(SOURCE_TEXT), heard)["character_edits"] < 6
    assert [ctc.knows(language) for language in (None, "en-GB", "de")] == [True, True, False]
    assert scorers.knows("de")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"verifier": "absent.onnx"}, "verifier absent.onnx cannot be loaded"),
        ({"verifier": "text.onnx"}, "verifier text.onnx cannot be loaded"),
        ({"recogniser": "."}, "recogniser . cannot be loaded"),
        ({"language": "elvish"}, "does not know the language 'elvish'"),
        ({"wvmos": "absent.ckpt"}, "WV-MOS absent.ckpt cannot be loaded"),
    ],
)
def test_a_scorer_that_cannot_be_had_is_named(tmp_path, monkeypatch, choice, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.onnx").write_text("not a model")
    scorers = Scorers(**choice)
    with pytest.raises(InputError, match=message):
        scorers.key() and scorers.embeddings([hum(1)])


def test_an_x_vector_verifier_by_name(tmp_path):
    import transformers

    config = transformers.AutoConfig.from_pretrained(random_encoder(tmp_path, 32, 1))
    transformers.AutoModelForAudioXVector.from_config(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    quiet, loud, other = Scorers(verifier=str(tmp_path), cache=tmp_path).embeddings(
        [hum(1), 2 * hum(1), torch.randn(16000)]
    )
    assert quiet @ loud == pytest.approx(1, abs=1e-4)
    assert quiet @ other < quiet @ loud


def test_dnsmos_agrees_with_its_package(scorers):
    from speechmos import dnsmos

    wave = load(SOURCE)[:44000]
    expected = dnsmos.run((0.7 * wave / wave.abs().max()).numpy(), 16000)["ovrl_mos"]
    assert scorers.opinion("dnsmos", wave) == pytest.approx(expected, abs=1e-4)


def test_distillmos_prefers_clean_speech(scorers, capsys):
    wave = load(SOURCE)
    noisy = wave + wave.std() * torch.randn(len(wave))
    assert 5 > scorers.opinion("distillmos", wave) > scorers.opinion("distillmos", noisy) + 1 > 2
    assert not capsys.readouterr().out


def test_utmos_agrees_with_its_package_and_needs_every_key(tmp_path, monkeypatch):
    from utmos_pytorch import UTMOSScoreTorch, utmos_torch

    monkeypatch.setattr(utmos_torch, "Wav2Vec2Config", partial(utmos_torch.Wav2Vec2Config, encoder_layers=1))
    weights, file = utmos_torch.UTMOSModel().state_dict(), str(tmp_path / "utmos.pt")
    torch.save(weights, file)
    expected = UTMOSScoreTorch(file).score(hum(0.5)).item()
    assert Scorers(cache=tmp_path, utmos=file).opinion("utmos", hum(0.5)) == pytest.approx(expected, abs=1e-5)
    del weights["output_layers.1.net.3.bias"]
    torch.save(weights, file)
    with pytest.raises(InputError, match=r"output_layers\.1\.net\.3\.bias is missing"):
        Scorers(cache=tmp_path, utmos=file).opinion("utmos", hum(0.5))


def test_wvmos_reads_its_published_keys_and_no_code(tmp_path, monkeypatch):
    import transformers

    config = partial(transformers.Wav2Vec2Config, num_hidden_layers=1, conv_dim=[16] * 7)
    encoder = transformers.Wav2Vec2Model(config()).eval()
    monkeypatch.setattr(transformers, "Wav2Vec2Config", config)
    first, last = nn.Linear(768, 128), nn.Linear(128, 1)
    weights = {
        f"model.{part}.{name}".replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for part, module in {"encoder": encoder, "dense.0": first, "dense.3": last}.items()
        for name, tensor in module.state_dict().items()
    }
    torch.save({"state_dict": weights, "epoch": 3}, file := str(tmp_path / "wv_mos.ckpt"))
    standard = transformers.Wav2Vec2FeatureExtractor()(
        hum(0.5).numpy(), sampling_rate=16000, return_tensors="pt"
    )
    expected = last(first(encoder(**standard).last_hidden_state).relu()).mean().item()
    assert Scorers(cache=tmp_path, wvmos=file).opinion("wvmos", hum(0.5)) == pytest.approx(expected, abs=1e-5)
    torch.save({"state_dict": weights, "callback": Pooling()}, file)
    with pytest.raises(InputError, match="not a PyTorch checkpoint of plain tensors"):
        Scorers(cache=tmp_path, wvmos=file).opinion("wvmos", hum(0.5))
