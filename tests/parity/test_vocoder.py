import pytest
import torch

from dddmvc.vocoders.discriminator import MultiScaleSTFTDiscriminator, feature_matching, least_squares
from dddmvc.weights import official_names
from dddmvc.weights.official import load_official
from tests.parity.goldens import assert_matches, golden, write_checkpoint

pytestmark = pytest.mark.parity


def test_hifigan(imported):
    mel = golden("frontend")["src_mel"][0].T
    wave = imported.vocoder.network.synthesise(mel, torch.zeros(len(mel), 4, 2), torch.Generator())
    assert_matches(wave, golden("vocoders")["dddm_wav"].flatten())


def test_discriminator_and_losses(tmp_path):
    g, discriminator = golden("vocoders"), MultiScaleSTFTDiscriminator()
    load_official(
        discriminator, write_checkpoint("dddm_discriminator", tmp_path), official_names.DISCRIMINATOR
    )
    real, fake = (
        discriminator(golden("frontend")["src_wav"][:, :8192]),
        discriminator(g["dddm_wav"][0, :, :8192]),
    )
    for i, maps in enumerate(real):
        assert_matches(maps[-1], g[f"disc_real_{i}"])
    assert_matches(least_squares(real, 1) + least_squares(fake, 0), g["loss_disc"])
    assert_matches(least_squares(fake, 1), g["loss_adv"])
    assert_matches(feature_matching(real, fake), g["loss_fm"])
