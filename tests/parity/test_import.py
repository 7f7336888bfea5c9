import logging

import pytest
import torch

from dddmvc import InputError, VoiceConverter
from dddmvc.audio.decode import load
from dddmvc.backbones.dddm import PitchVQVAE
from dddmvc.weights import official_names
from dddmvc.weights.official import load_official
from dddmvc.weights.parts import Model
from tests.helpers import dddmvc

pytestmark = pytest.mark.parity


def test_the_imported_model_converts(imported_folder, corpus, tmp_path):
    source, reference = corpus / "speaker0" / "0.wav", corpus / "speaker2" / "1.wav"
    files = ["--source", source, "--reference", reference, "--output", tmp_path / "out.wav"]
    dddmvc("convert", "--model", imported_folder, *files, "--steps", 2)
    assert len(load(tmp_path / "out.wav")) == len(load(source))
    assert load(tmp_path / "out.wav").std() > 1e-3
    with pytest.raises(InputError, match="pitch cannot be set"):
        VoiceConverter.from_pretrained(imported_folder).convert(source, reference, pitch_shift=2)


def test_it_is_fine_tuned_with_the_reversed_branch(imported_folder, imported, xls_r, corpus, tmp_path):
    data = [f"--data.root={corpus}", f"--data.cache={tmp_path}", f"--data.features.encoder={xls_r}"]
    small = [
        "--data.batch_size=2",
        "--data.cropping.frames=8",
        "--trainer.max_steps=2",
        "--trainer.accelerator=cpu",
    ]
    dddmvc("train", "fit", "--config=paper", "--init", imported_folder, "--output", tmp_path, *data, *small)
    tuned, base = Model.load(tmp_path).backbone.network, imported.backbone.network
    assert tuned.speaker_encoder.fusion == "cross_attention"
    assert tuned.speaker_encoder.cross_attention.out.weight.abs().max() > 0
    assert 0 < (tuned.filter_denoiser.out.weight - base.filter_denoiser.out.weight).abs().max() < 1e-3


def test_missing_misshapen_and_extra_tensors_are_named(official_files, tmp_path, caplog):
    state = torch.load(official_files["--f0-vqvae"])["model"] | {"surplus": torch.zeros(1)}

    def attempt():
        torch.save({"model": state}, tmp_path / "f0.pth")
        load_official(
            PitchVQVAE(),
            tmp_path / "f0.pth",
            official_names.VQVAE,
            absent=("codebook.sums", "codebook.counts"),
        )

    with caplog.at_level(logging.WARNING):
        attempt()
    assert "not used: surplus" in caplog.text
    del state["decoder.out.bias"]
    state["vq.level_blocks.0.k"] = torch.zeros(128, 20)
    with pytest.raises(
        InputError, match=r"decoder\.out\.bias is missing; vq\.level_blocks\.0\.k is \(128, 20\), not"
    ):
        attempt()


def test_a_checkpoint_that_holds_code_is_refused(tmp_path):
    torch.save({"model": {}, "hook": dddmvc}, tmp_path / "odd.pth")
    with pytest.raises(InputError, match=r"odd\.pth: not a PyTorch checkpoint of plain tensors"):
        load_official(PitchVQVAE(), tmp_path / "odd.pth", official_names.VQVAE)
