import pytest
import torch

from linear_baselines import cli, linear, methods
from linear_baselines.factorisation import Factorisation
from linear_baselines.gmm import fit_gmm
from linear_baselines.matching import Neighbours, bidirectional_pairs, forward_pairs, nearest
from linear_baselines.pairs import Pairs
from linear_baselines.settings import Settings
from linear_baselines.space import FeatureSpace
from tests.helpers import random_encoder
from tests.parity.goldens import assert_matches, golden, write_checkpoint

pytestmark = pytest.mark.parity


def test_matching_and_knn():
    g = golden("linearvc")
    assert torch.equal(nearest(g["source"], g["target"])[:, 0], g["match_index"])
    assert torch.equal(nearest(g["query"], g["target"], 4), g["knn_index"])
    assert_matches(Neighbours(g["target"], torch.tensor(4))(g["query"]), g["knn_out"], 1e-5)


@pytest.mark.parametrize(
    ("name", "method", "changes"),
    [
        ("lstsq", "linear", {}),
        ("affine", "linear", {"bias": True}),
        ("ridge", "linear", {"alpha": 50}),
        ("orthogonal", "orthogonal", {}),
        ("bias_unmatched", "bias", {}),
        ("lasso", "lasso", {}),
    ],
)
def test_linearvc_as_published(name, method, changes):
    g = golden("linearvc")
    fitted = methods.fit(
        Settings.of(method, as_published=True, **changes), {"a": g["source"]}, {"a": g["target"]}
    )
    assert_matches(fitted(g["query"]), g[f"out_{name}"], 1e-5)


def test_other_linearvc_variants():
    g = golden("linearvc")
    source, target, query = g["source"], g["target"], g["query"]
    few = Pairs(source[:8], target, forward_pairs(source[:8], target))
    assert_matches(linear.least_squares(few, bias=False)(query), g["out_lstsq_8rows"], 1e-5)
    assert_matches(linear.bias_only(source, target[g["match_index"]])(query), g["out_bias_matched"], 1e-5)
    assert_matches(
        Factorisation.fit([source, target, g["third"]], 5).converter(0, 1, damped=False)(query),
        g["out_factorised"],
        1e-5,
    )


@pytest.mark.parametrize(("name", "covariance"), [("full", "full"), ("diag", "diagonal")])
def test_gmm(name, covariance):
    g = golden("ssl_gmmvc")
    index = bidirectional_pairs(g["source"], g["target"], 4)
    assert torch.equal(index, g["pairs"])
    pairs = Pairs(g["source"], g["target"], index)
    for point, iterations in (("init", 0), ("iter1", 1), ("final", 100)):
        model, history = fit_gmm(pairs, g["seed_rows"].tolist(), covariance, iterations=iterations)
        ours = {"weights": model.weights, "means": model.means + pairs.centre}
        if name == "full":
            ours["covariances"] = torch.stack(model.covariances) - 1e-6 * torch.eye(24, dtype=torch.float64)
        else:
            ours |= {"diagonal_covariances": model.variances, "cross_covariances": model.cross}
        for key, value in ours.items():
            assert_matches(value, g[f"{name}.{point}.{key}"], 1e-7)
    assert_matches(torch.tensor(history, dtype=torch.float64), g[f"{name}.loglik"], 1e-7)
    assert_matches(model.converter().posterior(g["query"]), g[f"{name}.posterior"], 1e-7)
    assert_matches(model.converter()(g["query"]), g[f"{name}.out"], 1e-7)
    assert_matches(fit_gmm(pairs, [0], covariance)[0].converter()(g["query"]), g[f"{name}.out_k1"], 1e-7)


def test_the_knn_vocoder_and_the_paper_space(tmp_path, corpus):
    g, checkpoint = golden("vocoders"), write_checkpoint("knnvc_vocoder", tmp_path, "generator")
    wavlm = random_encoder(tmp_path / "wavlm", 1024, 6, "WavLM")
    cli.main(["import", f"--vocoder={checkpoint}", f"--encoder={wavlm}", f"--output={tmp_path / 'paper'}"])
    space = FeatureSpace(tmp_path / "paper", "cpu", tmp_path / "cache")
    wave = space.vocoder.synthesise(g["knnvc_features"][0], torch.zeros(64, 4, 2), torch.Generator())
    assert_matches(wave, g["knnvc_wav"].flatten())
    assert space.read([corpus / "speaker0"]).utterances["0"].shape == (32, 1024)
