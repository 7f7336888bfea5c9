"""The papers' figures: the learned matrices, their spectra, and what each mixture component covers."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from dddmvc.audio.decode import expand
from dddmvc.audio.level import WORKING_LEVEL, frame_power
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, atomic
from dddmvc.conversion.source import SourceAudio
from dddmvc.features.mel import log_mel
from linear_baselines.converter import FittedConverter
from linear_baselines.gaussians import Mixture
from linear_baselines.linear import Affine
from linear_baselines.methods import FrameMap

_MAX_FILES = 30
SOUND_CLASSES = ("silence", "vowel", "voiced consonant", "fricative", "other unvoiced")


def analyse(fitted: FittedConverter, folder: Path, speech: Sequence[PathLike] = ()) -> list[Path]:
    """Draw the figures into `folder`. A mixture's components are shown on the source's `speech`."""
    transforms = matrices(fitted.frame_map)
    figures = {"matrices": _matrix_figure(transforms), "spectrum": _spectrum_figure(transforms)}
    if isinstance(fitted.frame_map, Mixture) and speech:
        figures["components"] = _component_figure(fitted, fitted.frame_map, speech)
    for name, figure in figures.items():
        with atomic(folder / f"{name}.png") as partial:
            figure.savefig(partial, dpi=130)
    return [folder / f"{name}.png" for name in figures]


def matrices(frame_map: FrameMap) -> Tensor:
    """(K, D, D): each transform, with K = 1 for LinearVC."""
    if isinstance(frame_map, Affine):
        return frame_map.weight[None].cpu()
    if isinstance(frame_map, Mixture):
        return (frame_map.maps if frame_map.maps.ndim == 3 else frame_map.maps.diag_embed()).cpu()
    raise InputError("kNN-VC learns no transform to analyse")


def spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Each eigenvalue's contraction |λ|, largest first, and its rotation in degrees."""
    values = torch.linalg.eigvals(matrix)
    values = values[values.abs().argsort(descending=True)]
    return values.abs(), values.angle().abs().rad2deg()


def sound_classes(source: SourceAudio) -> Tensor:
    """(T,) indices of `SOUND_CLASSES`, by rules on level, voicing and zero crossings."""
    level = frame_power(source.wave).sqrt() / WORKING_LEVEL
    voiced = source.contour[..., 1].mean(1) >= 0.5
    crossings = (source.wave.view(len(level), -1).sign().diff(dim=1) != 0).float().mean(1)
    sounding = torch.where(voiced, torch.where(level > 0.6, 1, 2), torch.where(crossings > 0.3, 3, 4))
    return torch.where(level < 0.05, 0, sounding)


def _matrix_figure(transforms: Tensor) -> Figure:
    figure = Figure(figsize=(1 + 4 * len(transforms), 4), layout="constrained")
    limit = float(transforms.abs().flatten().kthvalue(int(0.995 * transforms.numel())).values) or 1.0
    for k, axes in enumerate(figure.subplots(1, len(transforms), squeeze=False)[0]):
        image = axes.imshow(transforms[k, :256, :256].numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=f"Transform {k + 1}, top left corner", xlabel="output feature", ylabel="input feature")
    figure.colorbar(image)
    return figure


def _spectrum_figure(transforms: Tensor) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    contraction, rotation = figure.subplots(1, 2)
    for k, (size, angle) in enumerate(map(spectrum, transforms)):
        contraction.plot(size, label=f"transform {k + 1}")
        rotation.scatter(size, angle, s=6, alpha=0.6)
    contraction.set(title="Contraction", xlabel="eigenvalue, by size", ylabel="|λ|")
    contraction.legend()
    rotation.set(title="Rotation", xlabel="|λ|", ylabel="degrees")
    return figure


def _component_figure(fitted: FittedConverter, mixture: Mixture, speech: Sequence[PathLike]) -> Figure:
    sources = []
    for file in expand(speech)[:_MAX_FILES]:
        try:
            sources.append(SourceAudio.read(file, "swiftf0"))
        except InputError as error:
            logging.getLogger(__name__).warning("Skipped %s", error)
    if not sources:
        raise InputError(f"{speech[0]}: none of its audio is usable")
    chosen = [
        mixture.posterior(fitted.space.encoder.encode(source.wave)).argmax(1).cpu() for source in sources
    ]
    count = len(mixture.maps)
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic(
        [["mel", "mel"], ["track", "track"], ["voicing", "class"]], height_ratios=[3, 0.5, 3]
    )
    axes["mel"].imshow(log_mel(sources[0].wave)[:400].T.numpy(), origin="lower", aspect="auto", cmap="magma")
    axes["mel"].set(
        title="The first recording, and the component that each frame takes", xticks=[], yticks=[]
    )
    axes["track"].imshow(
        chosen[0][None, :400].numpy() % 10,
        aspect="auto",
        cmap="tab10",
        vmin=-0.5,
        vmax=9.5,
        interpolation="nearest",
    )
    axes["track"].set(yticks=[], xlabel="frame")
    groups = {
        "voicing": (("unvoiced", "voiced"), [(s.contour[..., 1].mean(1) >= 0.5).long() for s in sources]),
        "class": (SOUND_CLASSES, [sound_classes(source) for source in sources]),
    }
    for name, (labels, members) in groups.items():
        cells = torch.cat(members) * count + torch.cat(chosen)
        counts = cells.bincount(minlength=len(labels) * count).view(-1, count)
        shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
        for k in range(count):
            axes[name].barh(
                labels, shares[:, k], left=shares[:, :k].sum(1), color=f"C{k}", label=f"component {k + 1}"
            )
        axes[name].set(xlabel="share of frames")
    figure.legend(*axes["class"].get_legend_handles_labels(), loc="outside lower center", ncols=min(count, 6))
    return figure
