import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dddmvc import InputError
from dddmvc.audio.decode import load
from dddmvc.weights.parts import Part
from linear_baselines import cli, linear, matching, methods, pairs
from linear_baselines.analysis import spectrum
from linear_baselines.converter import FittedConverter
from linear_baselines.factorisation import Factorisation
from linear_baselines.gaussians import Regulariser
from linear_baselines.gmm import fit_gmm, kmeans_plus_plus
from linear_baselines.pairs import Pairs
from linear_baselines.settings import METHODS, Settings
from linear_baselines.space import FeatureSpace
from tests.helpers import REFERENCE, SOURCE


def clustered(seed=0, frames=150, width=6):
    generator = torch.Generator().manual_seed(seed)
    source, target = torch.randn(2, frames, width, generator=generator, dtype=torch.float64)
    source[::2] += 3
    target[::3] += 2
    return Pairs(source, target, matching.bidirectional_pairs(source, target, 3))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 5))
def test_matching_in_blocks_equals_matching_at_once(sources, targets, k):
    source, target = (
        torch.randn(sources, 5, dtype=torch.float64),
        torch.randn(targets, 5, dtype=torch.float64),
    )
    cosines = F.normalize(source) @ F.normalize(target).T
    expected = {(i, j) for i, row in enumerate(cosines.topk(min(k, targets)).indices.tolist()) for j in row}
    expected |= {
        (i, j) for j, row in enumerate(cosines.T.topk(min(k, sources)).indices.tolist()) for i in row
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_BLOCK", 7)
        assert list(map(tuple, matching.bidirectional_pairs(source, target, k).tolist())) == sorted(expected)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_em_in_blocks_equals_em_at_once(monkeypatch, covariance):
    whole = fit_gmm(clustered(), [0, 99], covariance, iterations=5)[1]
    monkeypatch.setattr(pairs, "_BLOCK", 100)
    monkeypatch.setattr(pairs, "_KEEP_PRODUCTS_BYTES", 0)
    assert fit_gmm(clustered(), [0, 99], covariance, iterations=5)[1] == pytest.approx(whole)


@pytest.mark.parametrize("ridge", [0.0, 40.0])
def test_a_full_gmm_of_one_component_is_affine_linearvc(ridge):
    data = clustered()
    mixture = fit_gmm(data, [0], "full", Regulariser(1e-12, ridge, 0.5))[0].converter()
    torch.testing.assert_close(
        mixture(data.source), linear.least_squares(data, True, ridge, 0.5)(data.source)
    )


@given(
    st.integers(0, 1000),
    st.sampled_from(["full", "diagonal"]),
    st.sampled_from([0.0, 20.0]),
    st.integers(2, 4),
)
def test_the_objective_of_em_never_falls(seed, covariance, ridge, components):
    data = clustered(seed)
    seeds = kmeans_plus_plus(data, components, seed)
    history = fit_gmm(data, seeds, covariance, Regulariser(1e-10, ridge, 0.5), iterations=15, tolerance=0)[1]
    assert all(after >= before - 1e-8 for before, after in pairwise(history))


def test_a_planted_rotation_is_recovered_from_unaligned_frames():
    skew = 0.02 * torch.randn(16, 16)
    rotation, source = torch.linalg.matrix_exp(skew - skew.T), torch.randn(400, 16)
    target = (source @ rotation)[torch.randperm(400)]
    for method in ("orthogonal", "linear"):
        fitted = methods.fit(Settings.of(method, as_published=True), {"a": source}, {"b": target})
        torch.testing.assert_close(fitted.weight.float(), rotation, atol=1e-4, rtol=0)


def test_the_spectrum_of_a_shrinking_quarter_turn():
    size, angle = spectrum(torch.tensor([[0.0, 0.5, 0], [-0.5, 0, 0], [0, 0, 2]]))
    assert (size.tolist(), angle.tolist()) == (pytest.approx([2, 0.5, 0.5]), pytest.approx([0, 90, 90]))


def test_parallel_matching_stays_within_files_of_one_name():
    a, b = torch.eye(4)[:2].repeat(20, 1), torch.eye(4)[2:].repeat(20, 1)
    settings = Settings.of("linear", as_published=True, parallel=True)
    fitted = methods.fit(settings, {"1": a, "2": b}, {"2": 3 * b + a, "1": 2 * a})
    torch.testing.assert_close(fitted(b), 3 * b + a)
    with pytest.raises(InputError, match="2 is on only one"):
        methods.fit(settings, {"1": a, "2": b}, {"1": a})


def test_the_factorisation_separates_content_and_takes_a_new_speaker(tmp_path):
    content, base = torch.randn(200, 8, dtype=torch.float64), torch.randn(8, 64, dtype=torch.float64)
    speakers = [content @ (base + 0.05 * torch.randn_like(base)) for _ in range(4)]
    Factorisation.fit([speakers[0], speakers[1].flip(0), speakers[2]], rank=8).save(
        tmp_path / "f.safetensors"
    )
    model = Factorisation.load(tmp_path / "f.safetensors")
    torch.testing.assert_close(model.extract_content(speakers[1], 1), model.extract_content(speakers[2], 2))
    torch.testing.assert_close(
        model.converter(1, model.add_speaker(speakers[3].flip(0)))(speakers[1]), speakers[3]
    )


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_fewer_frames_than_dimensions_stay_finite(method, published):
    source, target = torch.randn(2, 10, 48) * torch.logspace(-2, 2, 48)
    source[0], source[:, 3], target[4] = 0, 1, target[5]
    fitted = methods.fit(Settings.of(method, published, components=4), {"a": source}, {"a": target})
    assert fitted(torch.cat([source, torch.randn(5, 48)])).isfinite().all()


@pytest.mark.parametrize("method", ["linear", "gmm", "knn"])
def test_the_bundled_space_moves_a_voice_and_its_converter_is_saved(
    method, scorers, tmp_path_factory, tmp_path
):
    cache = tmp_path_factory.getbasetemp() / "baseline-cache"
    fitting = [
        f"--method={method}",
        f"--source-speech={SOURCE}",
        f"--target-speech={REFERENCE}",
        f"--cache={cache}",
    ]
    cli.main(["fit", *fitting, f"--output={tmp_path / 'f.safetensors'}"])
    cli.main(["convert", *fitting, f"--source={SOURCE}", f"--output={tmp_path / 'direct.wav'}"])
    cli.main(
        ["convert", f"--fitted={tmp_path / 'f.safetensors'}", f"--source={SOURCE}", f"--output={tmp_path}"]
    )
    assert torch.equal(load(tmp_path / "source.wav"), load(tmp_path / "direct.wav"))
    assert len(load(tmp_path / "direct.wav")) == len(load(SOURCE))
    ours, source, reference = scorers.embeddings(
        [load(p) for p in (tmp_path / "direct.wav", SOURCE, REFERENCE)]
    )
    assert ours @ reference > source @ reference + 0.1


@pytest.fixture(scope="module")
def space(tiny_encoder, corpus, tmp_path_factory):
    """A tiny vocoder, trained on prematched frames."""
    folder = tmp_path_factory.mktemp("space")
    data = [f"--data.root={corpus}", f"--data.cache={folder}", f"--data.features.encoder={tiny_encoder}"]
    small = [
        "--model.network.input_width=32",
        "--model.network.width=16",
        "--data.batch_size=4",
        "--trainer.max_steps=3",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("linear_baselines.prematch._MIN_POOL", 10)
        cli.main(["train", "--config=linear-compact", f"--output={folder}", *data, *small])
    return FeatureSpace(folder, "cpu", folder)


def test_prematched_frames_are_near_the_real_ones_but_not_them(space):
    assert Part.load(space.cache / "model", "vocoder").frames == "content"
    prematched = next(space.cache.glob("prematched*/*/*.npy"))
    ours, real = np.load(prematched), np.load(next(space.cache.glob(f"content-*/*/{prematched.name}")))
    assert 0 < np.abs(ours - real).mean() < np.abs(ours - real[::-1]).mean()


def test_published_settings_trim_and_set_the_loudness(space):
    from torchaudio.functional import loudness

    assert (
        0
        < len(space.read([SOURCE], trim=True).utterances["source"])
        < len(space.read([SOURCE]).utterances["source"])
    )
    fitted = FittedConverter.fit(space, Settings.of("knn", as_published=True), [], [REFERENCE])
    wave = torch.from_numpy(fitted.convert(SOURCE, loudness=-30))
    assert float(loudness(wave[None], 16000)) == pytest.approx(-30, abs=0.2)


@pytest.mark.parametrize("loudness", ["nan", "inf", "16"])
def test_an_impossible_loudness_is_refused_before_fitting(tmp_path, loudness):
    files = [f"--source={SOURCE}", "--target-speech=gone", f"--output={tmp_path / 'out.wav'}"]
    with pytest.raises(SystemExit, match="the loudness in LUFS must be from -70 to 0"):
        cli.main(["convert", *files, f"--loudness={loudness}"])


@pytest.mark.parametrize(("folder", "cause"), [("used", "it is an input"), ("other", "holds a vocoder")])
def test_a_fit_replaces_no_vocoder(space, tmp_path, folder, cause):
    for name in ("used", "other"):
        shutil.copytree(space.name, tmp_path / name)
    output = tmp_path / folder / "vocoder.safetensors"
    fitting = ["--method=knn", f"--target-speech={REFERENCE}", f"--cache={space.cache}"]
    with pytest.raises(SystemExit, match=cause):
        cli.main(["fit", *fitting, f"--model={tmp_path / 'used'}", f"--output={output}"])
    assert Part.load(output.parent, "vocoder").frames == "content"


def test_the_precision_is_float32_as_published_and_has_its_own_cache(space, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("dddmvc.common.devices.native_bfloat16", lambda _: True)
    fitting = ["--method=knn", "--no-vad", f"--target-speech={corpus / 'speaker0'}", f"--model={space.name}"]
    fitted = []
    for options in ([], ["--precision=float32"], ["--as-published"]):
        cli.main(["fit", *fitting, *options, f"--cache={tmp_path}", f"--output={tmp_path / 'f.safetensors'}"])
        fitted.append(FittedConverter.load(tmp_path / "f.safetensors"))
    assert [each.space.bfloat16 for each in fitted] == [True, False, False]
    default, asked, published = (each.frame_map.pool for each in fitted)
    assert torch.equal(asked, published)
    assert not torch.equal(asked, default)


@pytest.mark.parametrize("method", ["linear", "orthogonal", "bias", "factorised", "gmm"])
def test_running_sums_over_stored_frames_equal_one_pass(method, monkeypatch):
    source, target = (torch.randn(2, 300, 8) + 2).half()
    settings = Settings.of(method, rank=5)
    whole = methods.fit(settings, {"a": source.float()}, {"a": target.float()})
    for name, size in (("pairs._BLOCK", 256), ("pairs._ROWS", 7), ("factorisation._ROWS", 7)):
        monkeypatch.setattr(f"linear_baselines.{name}", size)
    summed = methods.fit(settings, {"a": source}, {"a": target})
    torch.testing.assert_close(summed(source.float()), whole(source.float()), atol=1e-4, rtol=0)


def test_analyze_draws_the_figures(space, corpus, tmp_path):
    from matplotlib.image import imread

    speech = shutil.copytree(corpus / "speaker0", tmp_path / "speech")
    (speech / "broken.wav").write_text("no")
    speakers = [f"--source-speech={speech}", f"--target-speech={corpus / 'speaker3'}"]
    cli.main(
        [
            "analyze",
            "--method=gmm",
            *speakers,
            f"--model={space.name}",
            f"--cache={space.cache}",
            f"--output={tmp_path}",
        ]
    )
    for name in ("matrices", "spectrum", "components"):
        assert len(np.unique(imread(tmp_path / f"{name}.png"))) > 50


@pytest.mark.parametrize("method", ["linear", "gmm"])
def test_restoration_gives_back_the_targets_spread(method):
    source, target = torch.randn(3000, 12), torch.randn(3000, 12) * torch.linspace(1, 3, 12) + 1
    shrunk, restored = (
        methods.fit(Settings.of(method, ridge=1, restore=restore), {"a": source}, {"a": target})(source)
        for restore in (False, True)
    )
    assert (shrunk.std(0) < 0.9 * target.std(0)).all()
    torch.testing.assert_close(restored.mean(0), target.mean(0), atol=1e-3, rtol=0)
    torch.testing.assert_close(restored.std(0), target.std(0), atol=0, rtol=0.1)


def test_a_high_rank_does_not_magnify_frames_that_were_not_fitted():
    source, target, unseen = torch.randn(3, 600, 32)
    fitted = methods.fit(Settings.of("factorised", rank=32), {"a": source}, {"a": 1.5 * target})
    assert fitted(unseen).std() < 1.5
