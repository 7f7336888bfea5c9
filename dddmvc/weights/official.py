"""Importing the official DDDM-VC and Diff-HierVC checkpoints."""

import logging
import pickle
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dddmvc.backbones.base import BACKBONE, Backbone
from dddmvc.backbones.dddm import PitchVQVAE, WaveNetFilterPrior, WaveNetSourcePrior
from dddmvc.backbones.dddm.model import DDDM
from dddmvc.backbones.diff_hiervc import DiffHierVC, DiffPitch, DiffVoice, MaskedPriorUNet
from dddmvc.common.errors import InputError
from dddmvc.features.settings import Features
from dddmvc.networks import SpeakerEncoder, UNet
from dddmvc.vocoders import HiFiGAN
from dddmvc.weights import official_names
from dddmvc.weights.official_names import Rules, official_name
from dddmvc.weights.parts import Model, Part, check_tensors

XLS_R = "facebook/wav2vec2-xls-r-300m"
log = logging.getLogger(__name__)


def official_dddm() -> DDDM:
    """The released architecture, untrained."""
    priors = WaveNetSourcePrior(), WaveNetFilterPrior()
    return DDDM(_style_encoder(), *priors, source_denoiser=UNet(), filter_denoiser=UNet(), pitch=PitchVQVAE())


def import_official(
    model: Path, vocoder: Path, f0_vqvae: Path | None = None, encoder: str | None = None
) -> Model:
    """A model from either system's released files, which are told apart by their tensors' names."""
    features, generator = Features(encoder or XLS_R, 12, "yaapt"), HiFiGAN()
    if any("activation_post" in name for name in _read(vocoder, "model")):
        raise InputError(
            f"{vocoder}: BigVGAN cannot be imported; give voc_hifigan.pth, which serves the same model"
        )
    load_official(generator, vocoder, official_names.VOCODER)
    hierarchical = any(name.startswith("f0_dec.") for name in _read(model, "model"))
    backbone: Backbone[Any] = _diff_hiervc(model, f0_vqvae) if hierarchical else _dddm(model, f0_vqvae)
    return Model(Part(BACKBONE, backbone, features), Part("vocoder", generator, features, frames="mel"))


def _style_encoder() -> SpeakerEncoder:
    return SpeakerEncoder(attention_layers=1, fusion="forward")


def _dddm(model: Path, f0_vqvae: Path | None) -> DDDM:
    if f0_vqvae is None:
        raise InputError(f"{model}: DDDM-VC also needs its f0_vqvae.pth; give --f0-vqvae")
    dddm = official_dddm()
    vqvae = dddm.pitch
    assert vqvae is not None
    load_official(vqvae, f0_vqvae, official_names.VQVAE, absent=("codebook.sums", "codebook.counts"))
    # The moving averages were not released. Seed them so that fine-tuning keeps the codebook.
    vqvae.codebook.counts.fill_(2)
    vqvae.codebook.sums.copy_(2 * vqvae.codebook.vectors)
    load_official(dddm, model, official_names.DDDM, absent=vqvae.state_dict(prefix="pitch.").keys())
    return dddm


def _diff_hiervc(model: Path, f0_vqvae: Path | None) -> DiffHierVC:
    if f0_vqvae is not None:
        raise InputError(f"{model}: Diff-HierVC has no VQ-VAE; leave out --f0-vqvae")
    network = DiffHierVC(_style_encoder(), DiffPitch(), DiffVoice(MaskedPriorUNet()))
    load_official(network, model, official_names.DIFF_HIERVC)
    return network


def load_official(
    network: nn.Module, path: Path, rules: Rules, entry: str = "model", absent: Collection[str] = ()
) -> None:
    """Fill `network`, but for the tensors known to be `absent`, from a bare state dict or its `entry`."""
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
        saved = dict(torch.load(path, map_location="cpu", weights_only=True))
        state = dict(saved.get(entry, saved))
        if not all(isinstance(name, str) and torch.is_tensor(value) for name, value in state.items()):
            raise TypeError
        return state
    except pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError:
        raise InputError(
            f"{path}: not a PyTorch checkpoint of plain tensors, bare or under {entry!r}, "
            "in the zip format of PyTorch 1.6 and later"
        ) from None
