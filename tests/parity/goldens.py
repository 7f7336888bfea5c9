"""Reading the golden files, and making the checkpoints that they were recorded with."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

FOLDER = Path(__file__).parents[1] / "golden"
_RANGES = {"bias": (0, 0.1), "g": (0.03, 0.01), "weight_g": (0.9, 0.2), "k": (0, 1)}
_RANGES |= {"beta": (0, 0.1), "emb_rel_k": (0, 1), "emb_rel_v": (0, 1)}


@cache
def golden(name):
    return load_file(FOLDER / f"{name}.safetensors")


def manifest(name):
    return json.loads((FOLDER / "manifests" / f"{name}.json").read_text())


def _filled(key, shape):
    """Uniform values seeded by the key, about a centre and within a radius set by its role."""
    if (leaf := key.rpartition(".")[2]) in _RANGES:
        centre, radius = _RANGES[leaf]
    elif len(shape) == 1:
        centre, radius = 1, 0.2
    elif key.endswith("emb_f0.weight"):
        centre, radius = 0, 1
    elif key.endswith("downs.0.0.res_conv.weight"):
        centre, radius = 0, 0.003
    else:
        centre, radius = 0, np.sqrt(3 / np.prod(shape[1:]))
    values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    return torch.from_numpy(centre + radius * values).float()


def write_checkpoint(name, folder, entry="model"):
    state = {key: _filled(key, info["shape"]) for key, info in manifest(name).items()}
    total = sum(float(value.double().abs().sum()) for value in state.values())
    assert abs(total - manifest("checksums")[name]["sum_abs"]) < 1e-2
    torch.save(
        {entry: state, "iteration": 1, "learning_rate": 2e-4} if entry else state, folder / f"{name}.pth"
    )
    return folder / f"{name}.pth"


def assert_matches(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    error = float((ours.detach() - theirs).abs().max() / theirs.abs().max())
    assert error <= tolerance
