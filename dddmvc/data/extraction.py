"""Filling the feature cache."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from dddmvc.audio.decode import load
from dddmvc.audio.frames import FRAME_RATE, HOP, SAMPLE_RATE, full_mask
from dddmvc.audio.level import standardise
from dddmvc.common.errors import InputError
from dddmvc.data.cache import CONTENT, DAMAGED, PITCH, WAVE, FeatureCache
from dddmvc.features.content import ContentEncoder
from dddmvc.features.damage import damage
from dddmvc.features.perturbation import DRAWS, Perturbation, perturb
from dddmvc.features.pitch import contour_of
from dddmvc.features.trackers import track

MIN_SECONDS = 0.5
log = logging.getLogger(__name__)


def extract(
    cache: FeatureCache,
    paths: Sequence[Path],
    streams: list[str],
    device: torch.device,
    workers: int = 0,
    rank: int = 0,
    ranks: int = 1,
) -> dict[Path, str]:
    """Cache what is missing and return each usable file's key. The others are named in the log.

    `workers` processes decode and track pitch while this one runs the content encoder. Each of
    `ranks` callers does its own share, then whatever is left of the others', from the far end.
    They thus finish together without waiting on each other, and no collective can time out.
    """
    keys = cache.keys([path for path in paths if path.is_file() and os.access(path, os.R_OK)])
    skipped = {path: f"{path}: not a file that can be read" for path in paths if path not in keys}
    places = [(i, path) for i, path in enumerate(keys) if cache.missing(keys[path], streams)]
    own = [path for i, path in places if i % ranks == rank]
    others = [path for i, path in reversed(places) if i % ranks != rank]
    encoder = once(lambda: ContentEncoder(cache.features).for_device(device, cache.bfloat16))

    for share in filter(None, (own, others)):
        decoded = DataLoader(
            _Decoder(cache, share, keys, streams), batch_size=None, **worker_options(workers)
        )
        shown = tqdm(decoded, "Extracting features", unit="file", disable=rank > 0 or share is others)
        for path, wave in zip(share, shown, strict=True):
            if isinstance(wave, str):
                skipped[path] = wave
            elif wave is not None:
                for stream in cache.missing(keys[path], streams):
                    heard = _as_heard(wave.to(device), keys[path], stream)
                    cache.write(keys[path], stream, encoder().encode(heard))
    if rank == 0:
        for reason in skipped.values():
            log.warning("Skipped %s", reason)
    return {path: key for path, key in keys.items() if path not in skipped}


def worker_options(workers: int) -> dict[str, Any]:
    """Workers are spawned: forked after FFmpeg or ONNX Runtime has run, they can deadlock."""
    return {"num_workers": workers, "multiprocessing_context": "spawn" if workers else None}


def _as_heard(wave: Tensor, key: str, stream: str) -> Tensor:
    """The content encoder's input: the wave itself, or a change to it that is fixed by key and stream."""
    number, _, share = stream.removeprefix(CONTENT).partition(DAMAGED)
    generator = torch.Generator().manual_seed(int(key[:8], 16) + int(number or -1))

    def draw(sampler: Callable[..., Tensor], *shape: int) -> Tensor:
        return sampler(1, *shape, generator=generator).to(wave.device)

    if number:
        wave = perturb(wave[None], Perturbation.from_uniform(draw(torch.rand, DRAWS)))[0]
    if share:
        wave = damage(wave[None], full_mask(wave.view(1, -1, HOP)), float(share), draw)[0]
    return wave


@dataclass
class _Decoder(Dataset[Tensor | str | None]):
    """Caches a file's wave and pitch, and gives the wave, why it is unusable, or None if done."""

    cache: FeatureCache
    paths: list[Path]
    keys: dict[Path, str]
    streams: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor | str | None:
        path = self.paths[index]
        key = self.keys[path]
        missing = self.cache.missing(key, self.streams)
        if not missing:
            return None
        try:
            wave = load(path)
        except InputError as error:
            return str(error)
        if len(wave) < MIN_SECONDS * SAMPLE_RATE:
            return f"{path}: shorter than {MIN_SECONDS} s"
        if not wave.any():
            return f"{path}: it is silent"
        energy, wave = wave.norm(), standardise(wave)
        for stream in missing:
            if stream == WAVE:
                self.cache.write(key, stream, wave.view(-1, HOP))
            elif stream.startswith(WAVE):
                rate, frames = int(stream.removeprefix(WAVE)), len(wave) // HOP
                full = load(path, rate) * wave.norm() / energy
                self.cache.write(
                    key, stream, F.pad(full, (0, frames * rate // FRAME_RATE - len(full))).view(frames, -1)
                )
        if PITCH in missing:
            self.cache.write(key, PITCH, contour_of(track(wave, self.cache.features.pitch_tracker)))
        return wave if self.cache.missing(key, missing) else None
