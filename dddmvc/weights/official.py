"""Importing the official DDDM-VC checkpoints."""

import logging
import pickle
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor, nn

from dddmvc.errors import InputError
from dddmvc.features.settings import Features
from dddmvc.model import DDDM
from dddmvc.networks import HiFiGAN, PitchVQVAE, SpeakerEncoder, UNet, WaveNetFilterPrior, WaveNetSourcePrior
from dddmvc.weights import official_names
from dddmvc.weights.official_names import Rules, official_name
from dddmvc.weights.parts import Model, Part, check_tensors, codebook_id

XLS_R = "facebook/wav2vec2-xls-r-300m"
log = logging.getLogger(__name__)


def official_dddm() -> DDDM:
    """The released architecture, untrained."""
    speaker = SpeakerEncoder(attention_layers=1, fusion="forward")
    return DDDM(speaker, WaveNetSourcePrior(), WaveNetFilterPrior(), UNet(), UNet())


def import_official(model: Path, vocoder: Path, f0_vqvae: Path, encoder: str | None = None) -> Model:
    """A model from `model_base.pth`, `voc_ckpt.pth` and `f0_vqvae.pth`."""
    features = Features(encoder or XLS_R, 12, "yaapt")
    vqvae, generator, dddm = PitchVQVAE(), HiFiGAN(), official_dddm()
    load_official(vqvae, f0_vqvae, official_names.VQVAE, absent=("codebook.sums", "codebook.counts"))
    # The moving averages were not released. Seed them so that fine-tuning keeps the codebook.
    vqvae.codebook.counts.fill_(2)
    vqvae.codebook.sums.copy_(2 * vqvae.codebook.vectors)
    load_official(generator, vocoder, official_names.VOCODER)
    load_official(dddm, model, official_names.DDDM)
    return Model(
        Part("pitch", vqvae, features),
        Part("vocoder", generator, features, frames="mel"),
        Part("dddm", dddm, features, codebook=codebook_id(vqvae)),
    )


def load_official(
    network: nn.Module, path: Path, rules: Rules, entry: str = "model", absent: Collection[str] = ()
) -> None:
    """Fill `network`, but for the tensors known to be `absent`, from a checkpoint's `entry`."""
    theirs = _read(path, entry)
    ours = {
        official_name(name, rules): value
        for name, value in network.state_dict().items()
        if name not in absent
    }
    # Where they have a convolution of kernel 1, we may have a linear layer.
    for name in ours.keys() & theirs.keys():
        if theirs[name].shape == ours[name].shape + (1,) * (theirs[name].ndim - ours[name].ndim):
            theirs[name] = theirs[name].reshape(ours[name].shape)
    try:
        check_tensors({name: tuple(value.shape) for name, value in ours.items()}, theirs)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for name, value in ours.items():
        value.copy_(theirs[name])
    if extra := sorted(theirs.keys() - ours.keys()):
        log.warning("%s: %d tensors are not used: %s", path, len(extra), ", ".join(extra[:8]))


def _read(path: Path, entry: str) -> dict[str, Tensor]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True)[entry])
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{path}: not a PyTorch checkpoint of plain tensors with a {entry!r} entry"
        ) from None
