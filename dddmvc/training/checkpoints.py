"""Training checkpoints: written whole or not at all, and checked before they are trusted."""

import os
import pickle
import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, atomic
from dddmvc.weights.parts import Part

LAST, BEST = "last.ckpt", "best.ckpt"


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch.load does not look at the checksums.
                raise zipfile.BadZipFile(f"wrong checksum of {member}")
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path}: damaged checkpoint ({cause}); restore it, or copy an earlier one over it"
        ) from None
    return checkpoint


def run_model(checkpoint: Path) -> Path | None:
    """The model folder of the run that a checkpoint lies in."""
    return next(
        (above / "model" for above in checkpoint.resolve().parents[1:] if (above / "model").is_dir()), None
    )


@dataclass
class Saved:
    """What a checkpoint says of its training.

    Attributes:
        path: The checkpoint.
        part: The part that it was training, with its averaged weights.
        step: How many were taken.
        data: The state of its `SpeechData`.
        stopped_under: If training stopped early, the rule that stopped it.
    """

    path: Path
    part: Part
    step: int
    data: dict[str, Any]
    stopped_under: str | None

    @classmethod
    def read(cls, path: Path, base: Path | None = None) -> Saved:
        """Outside its run's folder, a checkpoint of format 1 needs the `base` model it was trained with."""
        checkpoint = read_checkpoint(path)
        if not isinstance(checkpoint, dict) or "part" not in checkpoint:
            raise InputError(f"{path}: not a dddmvc training checkpoint; official ones need `dddmvc import`")
        state, prefix = checkpoint["state_dict"], "averaged."
        tensors = {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
        try:
            folder = run_model(path) or base or path.parent
            part = Part.restore(checkpoint["part"]["kind"], checkpoint["part"]["header"], tensors, folder)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        # Lightning files it under the name of the class.
        data = next((own for own in checkpoint.values() if isinstance(own, dict) and "corpus" in own), {})
        return cls(path, part, checkpoint["global_step"], data, checkpoint.get("stopped_under"))


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        buffer = BytesIO()  # Straight to a file, torch would hide a full disk behind an assertion.
        torch.save(checkpoint, buffer)
        with atomic(path) as partial, partial.open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
