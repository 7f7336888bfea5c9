import numpy as np
import pytest
import torch

from dddmvc import VoiceConverter, save
from dddmvc.features.mel import log_mel
from dddmvc.weights.parts import Model
from linear_baselines import methods
from linear_baselines.settings import METHODS, Settings
from tests.helpers import REFERENCE, SOURCE, dddmvc, hum

pytestmark = pytest.mark.cuda


def test_a_gpu_converts_as_the_cpu_does(converter):
    on_gpu = VoiceConverter.from_pretrained(device="cuda")
    ours, theirs = (log_mel(torch.from_numpy(c.convert(SOURCE, REFERENCE))) for c in (on_gpu, converter))
    assert (ours - theirs).abs().mean() < 0.2
    assert np.isfinite(on_gpu.convert(SOURCE, on_gpu.voice(REFERENCE, adapt=True))).all()


def test_every_stage_trains_with_the_l40_overlay(tiny, tmp_path):
    dddmvc("train", *tiny, "--config=l40", "--output", tmp_path, "--trainer.devices=1", "--data.workers=1")
    assert Model.load(tmp_path).backbone.network.filter_prior.out.weight.abs().max() > 0


def test_the_paper_model_fits_an_l40(xls_r, tmp_path):

    for speaker in range(5):
        save(tmp_path / "speech" / str(speaker) / "a.wav", hum(1 + speaker, 100 + 30 * speaker))
    data = [
        f"--data.root={tmp_path / 'speech'}",
        f"--data.cache={tmp_path}",
        f"--data.features.encoder={xls_r}",
    ]
    torch.cuda.reset_peak_memory_stats()
    short = [
        "--trainer.max_steps=3",
        "--trainer.devices=1",
        "--data.workers=0",
        "--stage=pitch",
        "--stage=dddm",
    ]
    dddmvc("train", "fit", "--config=paper", "--config=l40", "--output", tmp_path, *data, *short)
    assert torch.cuda.max_memory_reserved() < 44e9


@pytest.mark.parametrize("method", METHODS)
def test_baselines_fit_on_a_gpu_as_on_the_cpu(method):
    source, target, query = torch.randn(3, 300, 8)
    results = [
        methods.fit(Settings.of(method), {"a": source.to(device)}, {"a": target.to(device)})(
            query.to(device)
        ).cpu()
        for device in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*results, atol=1e-2, rtol=0)
