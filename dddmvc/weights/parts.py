"""A saved model is a folder of two parts, a file each: its `backbone` and its `vocoder`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dddmvc.backbones.base import BACKBONE, Backbone
from dddmvc.common.bundled import bundled
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, atomic, local
from dddmvc.features.mel import MEL_SETTINGS
from dddmvc.features.settings import Features
from dddmvc.networks.registry import describe
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights import container, migration
from dddmvc.weights.allocation import build_for
from dddmvc.weights.container import Header

Frames = Literal["mel", "content"]
VOCODER = "vocoder"
KINDS = (VOCODER, BACKBONE)
"""A model's. Any other kind of part is trained before a backbone, which then holds it."""


def model_folder(model: PathLike) -> Path:
    """The folder meant by a bundled model's name, a model folder or a training run's folder."""
    if isinstance(model, str) and model.isidentifier() and (bundled("checkpoints") / model).is_dir():
        return bundled("checkpoints") / model
    folder = local(model)
    if not folder.is_dir():
        raise InputError(f"{model}: not a model; give a model's folder, or 'compact' for the bundled one")
    return folder / "model" if (folder / "model").is_dir() else folder


def part_path(folder: Path, kind: str) -> Path:
    return migration.file_in_use(local(folder) / f"{kind}.safetensors")


def has_part(folder: Path, kind: str) -> bool:
    """Whether a model's folder has the part, in a file of its own or within its backbone."""
    if part_path(folder, kind).exists():
        return True
    backbone = part_path(folder, BACKBONE)
    return (
        kind not in KINDS and backbone.exists() and kind in container.read_header(backbone).get("holds", ())
    )


@dataclass
class Part:
    """A network with what it must be used with.

    Attributes:
        kind: One of `KINDS`, or the name under which a backbone holds it.
        network: With its weights.
        features: Those it was trained on.
        speakers: Those it was trained on.
        frames: What a vocoder reads.
        bfloat16: Whether any of its training was in bfloat16, which is taken to show that it works in it.
    """

    kind: str
    network: nn.Module
    features: Features
    speakers: list[str] = field(default_factory=list)
    frames: Frames | None = None
    bfloat16: bool = False

    def held(self) -> dict[str, Part]:
        """The pretrained parts within a backbone."""
        names = self.network.pretrained if isinstance(self.network, Backbone) else ()
        networks = {name: getattr(self.network, name) for name in names}
        return {
            kind: replace(self, kind=kind, network=own) for kind, own in networks.items() if own is not None
        }

    def header(self) -> Header:
        optional = {"frames": self.frames, "holds": list(self.held()), "bfloat16": self.bfloat16}
        return {
            "network": describe(self.network),
            "features": asdict(self.features),
            "mel": MEL_SETTINGS,
            "speakers": self.speakers,
        } | {name: value for name, value in optional.items() if value}

    def save(self, folder: Path) -> None:
        self.write(part_path(folder, self.kind))

    def write(self, path: Path, float16: bool = False) -> None:
        tensors = {name: _halved(t) if float16 else t for name, t in self.network.state_dict().items()}
        container.write(path, self.kind, self.header(), tensors)

    @classmethod
    def restore(cls, kind: str, header: Header, tensors: Mapping[str, Tensor], folder: Path) -> Part:
        """`folder` holds the rest of its model, which a part of format 1 may need."""
        require_same("mel settings", MEL_SETTINGS, header["mel"])
        if kind == migration.OLD_KIND:
            kind, beside = BACKBONE, cls.load(folder, migration.SEPARATE_KIND)
            header, tensors = migration.joined(header, tensors, beside.network, beside.speakers)
        network = build_for(header["network"], tensors)
        load_tensors(network, tensors)
        extras = header["speakers"], header.get("frames"), header.get("bfloat16", False)
        return cls(kind, network.eval(), Features(**header["features"]), *extras)

    @classmethod
    def load(cls, folder: Path, kind: str) -> Part:
        path = part_path(folder, kind)
        if not path.exists() and has_part(folder, kind):
            return cls.load(folder, BACKBONE).held()[kind]
        formerly = migration.OLD_KIND if kind == BACKBONE else None
        with container.reading(path, kind, formerly) as (header, tensors):
            return cls.restore(header["kind"], header, tensors, folder)

    def frozen[Network: nn.Module](self, expected: type[Network]) -> Network:
        if not isinstance(self.network, expected):
            raise InputError(f"the {self.kind} part holds a {type(self.network).__name__}")
        return self.network.requires_grad_(False).eval()


@dataclass
class Model:
    """Two parts that belong together."""

    backbone: Part
    vocoder: Part

    def __post_init__(self) -> None:
        require_same("input of the vocoder", "mel", self.vocoder.frames)
        if self.vocoder.frozen(Vocoder).needs_pitch:
            trackers = (part.features.pitch_tracker for part in (self.backbone, self.vocoder))
            require_same("pitch tracker of the vocoder", *trackers)
        if missing := set(self.backbone.frozen(Backbone).pretrained) - self.backbone.held().keys():
            raise InputError(f"the backbone lacks its {min(missing)} part")

    @classmethod
    def load(cls, model: PathLike) -> Model:
        folder = model_folder(model)
        backbone, vocoder = Part.load(folder, BACKBONE), Part.load(folder, VOCODER)
        try:
            return cls(backbone, vocoder)
        except InputError as error:
            raise InputError(f"{model}: its parts do not belong together: {error}") from None

    def save(self, folder: Path) -> None:
        save_parts([self.backbone, self.vocoder], folder)


def save_parts(parts: Iterable[Part], folder: Path, float16: bool = False) -> None:
    """No part appears until all are written, so a failure leaves nothing in the way of a retry."""
    require_no_model(folder)
    with ExitStack() as files:
        for part in parts:
            if part_path(folder, part.kind).exists():
                raise InputError(f"{folder}: it already holds a {part.kind} part; give a new folder")
            part.write(files.enter_context(atomic(part_path(folder, part.kind))), float16)


def require_no_model(folder: Path) -> None:
    if any(has_part(folder, kind) for kind in KINDS):
        raise InputError(f"{folder}: it already holds a model; give a new folder")


def require_same(what: str, expected: Any, found: Any) -> None:
    if expected != found:
        raise InputError(f"the {what} should be {expected} but is {found}")


def _halved(tensor: Tensor) -> Tensor:
    """In float16, unless it would overflow."""
    return tensor.half() if tensor.dtype == torch.float32 and tensor.half().isfinite().all() else tensor


def check_tensors(shapes: Mapping[str, tuple[int, ...]], tensors: Mapping[str, Tensor]) -> None:
    """Raise an error naming every tensor that is missing or of the wrong shape."""
    problems = [
        f"{name} is {f'{tuple(tensors[name].shape)}, not {shape}' if name in tensors else 'missing'}"
        for name, shape in shapes.items()
        if name not in tensors or tuple(tensors[name].shape) != shape
    ]
    if problems:
        more = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
        raise InputError(f"tensors do not fit: {'; '.join(problems[:8])}{more}")


def load_tensors(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Like `load_state_dict`, with a one-line error."""
    shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    check_tensors(shapes, tensors)
    if unused := [name for name in tensors if name not in shapes]:
        raise InputError(f"the network has no place for {unused[0]} ({len(unused)} such tensors)")
    network.load_state_dict(tensors)
