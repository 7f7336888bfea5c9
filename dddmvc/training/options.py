"""What chooses a preset and its run. Nothing here imports PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Launch:
    """Attributes:
    config: A preset, then any overlays.
    stage: The stages to run, by default all.
    output: The run's folder.
    init: A saved model to fine-tune.
    parts: A saved model that supplies the parts whose stages are not run.
    ckpt_path: A checkpoint to go on from.
    settings: Overrides, by their dotted names.
    """

    config: Sequence[str]
    stage: Sequence[str] = ()
    output: Path | None = None
    init: str | None = None
    parts: str | None = None
    ckpt_path: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
