"""The methods by name, their settings, and fitting one to two speakers' frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dddmvc.common.errors import InputError
from linear_baselines import linear
from linear_baselines.factorisation import Factorisation
from linear_baselines.gaussians import Mixture, Regulariser
from linear_baselines.gmm import fit_gmm, kmeans_plus_plus
from linear_baselines.linear import Affine
from linear_baselines.matching import Neighbours, bidirectional_pairs, forward_pairs
from linear_baselines.pairs import Pairs
from linear_baselines.restoration import restoration, some
from linear_baselines.settings import Settings

_AMPLE_FRAMES_PER_FEATURE = 6
FrameMap = Affine | Mixture | Neighbours
Utterances = Mapping[str, Tensor]
"""One speaker's (T, D) frames, by the name of their file."""


def fit(
    settings: Settings, source: Utterances, target: Utterances, others: Sequence[Utterances] = ()
) -> FrameMap:
    """`others` are more speakers for the factorisation."""
    method = settings.method
    if method == "knn":
        return Neighbours(_pooled(target, settings).half(), torch.tensor(settings.neighbours))
    if not source:
        raise InputError(f"the {method} method needs speech of the source speaker")
    if method == "factorised":
        speakers = [_pooled(speaker, settings) for speaker in (source, target, *others)]
        return Factorisation.fit(speakers, settings.rank).converter(0, 1, damped=settings.ridge > 0)
    if method == "bias":
        return linear.bias_only(_pooled(source, settings), _pooled(target, settings))

    pairs = (
        _parallel_pairs(source, target, settings)
        if settings.parallel
        else _pooled_pairs(source, target, settings)
    )
    frames = min(len(pairs.source), len(pairs.target))
    prior_frames = settings.ridge * max(1, _AMPLE_FRAMES_PER_FEATURE * pairs.width / frames)
    relative = prior_frames * pairs.variance * len(pairs) / len(pairs.source)
    ridge = relative if settings.alpha is None else settings.alpha
    if method == "orthogonal":
        return linear.orthogonal(pairs, settings.bias, ridge)
    fitted = _regression(pairs, settings, ridge)
    if not settings.restore:
        return fitted
    diagonal = method == "gmm" and settings.covariance == "diagonal"
    x, y = (some(side).to(pairs.dtype) for side in (pairs.source, pairs.target))
    return fitted.then(restoration(fitted(x), y, prior_frames, diagonal))


def _regression(pairs: Pairs, settings: Settings, ridge: float) -> Affine | Mixture:
    if settings.method == "gmm":
        seeds = kmeans_plus_plus(pairs, settings.components, settings.seed)
        regulariser = Regulariser(ridge=ridge, towards=settings.towards)
        gaussians, _ = fit_gmm(
            pairs, seeds, settings.covariance, regulariser, settings.iterations, settings.tolerance
        )
        return gaussians.converter()
    if settings.method == "lasso":
        return linear.lasso(pairs, ridge / len(pairs) if settings.alpha is None else ridge, settings.bias)
    return linear.least_squares(pairs, settings.bias, ridge, settings.towards)


def _pooled(utterances: Utterances, settings: Settings) -> Tensor:
    parts = list(utterances.values())
    return (parts[0] if len(parts) == 1 else torch.cat(parts))[: settings.max_frames]


def _pooled_pairs(source: Utterances, target: Utterances, settings: Settings) -> Pairs:
    """Without a ridge the problem may be nearly singular, so it is posed in float64."""
    x, y = _pooled(source, settings), _pooled(target, settings)
    match = bidirectional_pairs if settings.bidirectional else forward_pairs
    return Pairs(x, y, match(x, y, settings.neighbours), torch.float32 if settings.ridge else torch.float64)


def _parallel_pairs(source: Utterances, target: Utterances, settings: Settings) -> Pairs:
    """Match only within files of the same name."""
    if lonely := sorted(source.keys() ^ target.keys()):
        raise InputError(f"parallel matching needs each file on both sides, but {lonely[0]} is on only one")
    whole = replace(settings, max_frames=None)
    parts = [_pooled_pairs({name: source[name]}, {name: target[name]}, whole) for name in source]
    sizes = torch.tensor(
        [[len(part.source), len(part.target)] for part in parts], device=parts[0].index.device
    )
    index = torch.cat(
        [part.index + offset for part, offset in zip(parts, sizes.cumsum(0) - sizes, strict=True)]
    )
    return Pairs(
        torch.cat([part.source for part in parts]),
        torch.cat([part.target for part in parts]),
        index,
        parts[0].dtype,
    )
