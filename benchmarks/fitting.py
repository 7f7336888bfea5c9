"""Fitting the baselines, beside scikit-learn on the same pairs of real features."""

import re
import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from benchmarks.common import REFERENCE, SOURCE, seconds, speech
from dddmvc.audio.level import standardise
from linear_baselines.gmm import Covariance, fit_gmm, kmeans_plus_plus
from linear_baselines.linear import least_squares
from linear_baselines.matching import bidirectional_pairs, forward_pairs
from linear_baselines.pairs import Pairs
from linear_baselines.space import FeatureSpace

FRAMES, PAIRS, COMPONENTS, ITERATIONS = 8192, 20_000, 4, 3


def run(options: Namespace) -> Iterator[list[str]]:
    yield ["Fit", "scikit-learn, s", "Ours, s", "Ratio", "Its objective", "Ours"]
    space = FeatureSpace(device=options.device)
    if options.speakers:
        frames = [torch.cat(list(space.read([folder]).utterances.values())) for folder in options.speakers]
    else:
        frames = [space.encoder.encode(standardise(speech(165, clip=clip))) for clip in (SOURCE, REFERENCE)]
    source, target = (x[:FRAMES].float() for x in frames)
    some = source[:3200], target[:3200]
    index = bidirectional_pairs(*some, 4)[:PAIRS]
    cases = {
        f"LinearVC, {len(source)} frames, with matching (mean squared error)": partial(
            _linear, source, target
        ),
        f"Full GMM, {len(index)} pairs (log-likelihood)": partial(_gmm, *some, index, "full"),
        f"Cross-diagonal GMM, {len(index)} pairs (log-likelihood)": partial(_gmm, *some, index, "diagonal"),
    }
    for name, case in cases.items():
        if re.search(options.only, name):
            theirs, ours, *objectives = case()
            yield [
                name,
                f"{theirs:.2f}",
                f"{ours:.2f}",
                f"{theirs / ours:.1f}×",
                *(f"{x:.5g}" for x in objectives),
            ]


def _linear(source: Tensor, target: Tensor) -> tuple[float, ...]:
    x, y, model = source.numpy(force=True), target.numpy(force=True), LinearRegression(fit_intercept=False)
    matcher, fitted = NearestNeighbors(n_neighbors=1, metric="cosine").fit(y), []
    theirs = seconds(lambda: model.fit(x, y[matcher.kneighbors(x)[1][:, 0]]))
    ours = seconds(
        lambda: fitted.append(least_squares(Pairs(source, target, forward_pairs(source, target)), False))
    )
    matched = y[matcher.kneighbors(x)[1][:, 0]]
    return (
        theirs,
        ours,
        *(((p - matched) ** 2).mean() for p in (model.predict(x), fitted[0](source).numpy(force=True))),
    )


def _gmm(source: Tensor, target: Tensor, index: Tensor, covariance: Covariance) -> tuple[float, ...]:
    """The same few iterations each. scikit-learn's nearest to cross-diagonal is plain diagonal."""
    joint = torch.cat([source[index[:, 0]], target[index[:, 1]]], 1).double().numpy(force=True)
    model = GaussianMixture(
        COMPONENTS,
        covariance_type=covariance[:4],
        max_iter=ITERATIONS,
        tol=0,
        init_params="k-means++",
        random_state=0,
    )
    history: list[float] = []

    def fit() -> None:
        pairs = Pairs(source, target, index)
        history.extend(
            fit_gmm(
                pairs, kmeans_plus_plus(pairs, COMPONENTS), covariance, iterations=ITERATIONS, tolerance=0
            )[1]
        )

    with warnings.catch_warnings(action="ignore"):
        return seconds(lambda: model.fit(joint)), seconds(fit), model.lower_bound_, history[-1]
