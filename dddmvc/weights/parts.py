"""A saved model is a folder of three parts: `pitch`, `dddm` and `vocoder`, a file each."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from torch import Tensor, nn

from dddmvc.bundled import bundled
from dddmvc.errors import InputError
from dddmvc.features.mel import MEL_SETTINGS
from dddmvc.features.settings import Features
from dddmvc.files import PathLike, atomic, local
from dddmvc.model import DDDM
from dddmvc.networks.registry import describe
from dddmvc.networks.vocoder import Vocoder
from dddmvc.networks.vqvae import PitchVQVAE
from dddmvc.weights import container
from dddmvc.weights.allocation import build_for
from dddmvc.weights.container import Header

Network = TypeVar("Network", bound=nn.Module)
Frames = Literal["mel", "content"]
KINDS = ("pitch", "vocoder", "dddm")


def model_folder(model: PathLike) -> Path:
    """The folder meant by a bundled model's name, a model folder or a training run's folder."""
    if isinstance(model, str) and model.isidentifier() and (bundled("checkpoints") / model).is_dir():
        return bundled("checkpoints") / model
    folder = local(model)
    if not folder.is_dir():
        raise InputError(f"{model}: not a model; give a model's folder, or 'compact' for the bundled one")
    return folder / "model" if (folder / "model").is_dir() else folder


def part_path(folder: Path, kind: str) -> Path:
    return local(folder) / f"{kind}.safetensors"


@dataclass
class Part:
    """A network with what it must be used with.

    Attributes:
        kind: One of `KINDS`.
        network: With its weights.
        features: Those it was trained on.
        speakers: Those it was trained on.
        frames: What a vocoder reads.
        codebook: The checksum of the pitch codebook whose codes a DDDM reads.
        bfloat16: Whether any of its training was in bfloat16, which is taken to show that it works in it.
    """

    kind: str
    network: nn.Module
    features: Features
    speakers: list[str] = field(default_factory=list)
    frames: Frames | None = None
    codebook: str | None = None
    bfloat16: bool = False

    def header(self) -> Header:
        optional = {"frames": self.frames, "codebook": self.codebook, "bfloat16": self.bfloat16}
        return {
            "network": describe(self.network),
            "features": asdict(self.features),
            "mel": MEL_SETTINGS,
            "speakers": self.speakers,
        } | {name: value for name, value in optional.items() if value}

    def save(self, folder: Path) -> None:
        self.write(part_path(folder, self.kind))

    def write(self, path: Path) -> None:
        container.write(path, self.kind, self.header(), self.network.state_dict())

    @classmethod
    def restore(cls, kind: str, header: Header, tensors: Mapping[str, Tensor]) -> "Part":
        require_same("mel settings", MEL_SETTINGS, header["mel"])
        network = build_for(header["network"], tensors)
        load_tensors(network, tensors)
        extras = (
            header["speakers"],
            header.get("frames"),
            header.get("codebook"),
            header.get("bfloat16", False),
        )
        return cls(kind, network.eval(), Features(**header["features"]), *extras)

    @classmethod
    def load(cls, folder: Path, kind: str) -> "Part":
        with container.reading(part_path(folder, kind), kind) as (header, tensors):
            return cls.restore(kind, header, tensors)

    def frozen(self, expected: type[Network]) -> Network:
        if not isinstance(self.network, expected):
            raise InputError(f"the {self.kind} part holds a {type(self.network).__name__}")
        return self.network.requires_grad_(False).eval()


@dataclass
class Model:
    """Three parts that belong together."""

    pitch: Part
    vocoder: Part
    dddm: Part

    def __post_init__(self) -> None:
        tracker = self.dddm.features.pitch_tracker
        require_same("pitch tracker of the pitch part", tracker, self.pitch.features.pitch_tracker)
        require_same("pitch codebook", self.dddm.codebook, codebook_id(self.pitch.frozen(PitchVQVAE)))
        require_same("input of the vocoder", "mel", self.vocoder.frames)
        if self.vocoder.frozen(Vocoder).needs_pitch:
            require_same("pitch tracker of the vocoder", tracker, self.vocoder.features.pitch_tracker)
        self.dddm.frozen(DDDM)

    @classmethod
    def load(cls, model: PathLike) -> "Model":
        folder = model_folder(model)
        parts = [Part.load(folder, kind) for kind in KINDS]
        try:
            return cls(*parts)
        except InputError as error:
            raise InputError(f"{model}: its parts do not belong together: {error}") from None

    def save(self, folder: Path) -> None:
        """No part appears until all are written, so a failure leaves nothing in the way of a retry."""
        require_no_model(folder)
        with ExitStack() as files:
            for part in (self.pitch, self.vocoder, self.dddm):
                part.write(files.enter_context(atomic(part_path(folder, part.kind))))


def require_no_model(folder: Path) -> None:
    if any(part_path(folder, kind).exists() for kind in KINDS):
        raise InputError(f"{folder}: it already holds a model; give a new folder")


def codebook_id(vqvae: PitchVQVAE) -> str:
    return container.checksum({"vectors": vqvae.codebook.vectors})


def require_same(what: str, expected: Any, found: Any) -> None:
    if expected != found:
        raise InputError(f"the {what} should be {expected} but is {found}")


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
