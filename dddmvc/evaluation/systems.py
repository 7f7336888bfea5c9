"""The converter protocol, and the systems of this package that follow it."""

import importlib
import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch

from dddmvc.audio.decode import load
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.bundled import bundled
from dddmvc.common.devices import Precision
from dddmvc.common.errors import SettingError
from dddmvc.common.files import local
from dddmvc.conversion.converter import VoiceConverter
from dddmvc.conversion.source import Convert, SourceAudio, Wave
from dddmvc.diffusion.sampling import Sampling
from dddmvc.evaluation.settings import check, parameters
from dddmvc.features.mel import log_mel
from dddmvc.weights.parts import model_folder


class Converter(Protocol):
    """What `dddmvc evaluate` and `dddmvc ablate` ask of a system."""

    setting: str
    """How it meets a new voice: `zero-shot`, `adapted` or `fitted`."""
    training_speakers: Sequence[str]

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        """A function that converts a recording of the source speaker to the references' voice."""
        ...


@dataclass(frozen=True)
class System:
    """A converter's class and its settings, checked but not yet built."""

    kind: type
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        check(self.kind, self.settings)
        try:
            inspect.signature(self.kind).bind(**self.settings)
        except TypeError as error:
            raise SettingError(f"{self.kind.__name__}: {error}") from None

    def build(self) -> Converter:
        converter: Converter = self.kind(**self.settings)
        return converter

    def files(self) -> list[Path]:
        """What its results depend on: its code, and the files that its settings or their defaults name."""
        settings = inspect.signature(self.kind).bind(**self.settings)
        settings.apply_defaults()
        found = [Path(inspect.getfile(self.kind))]
        for name, value in (settings.arguments | self.settings).items():
            if not isinstance(value, str | Path) or not str(value):
                continue
            if name == "model" and (bundled("checkpoints") / value).is_dir() and str(value).isidentifier():
                found += bundled("checkpoints").glob(f"*{value}/*")  # The baselines' is `linear-compact`.
            elif local(value).is_dir():
                found += model_folder(local(value)).iterdir()
            else:
                found.append(local(value))
        return sorted(file for file in found if os.path.isfile(file))


def system_class(class_path: str) -> type:
    """A class by its import path, or one of this module's by its name."""
    module, _, name = class_path.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module or __name__), name)
    except (ImportError, AttributeError, TypeError) as error:
        raise SettingError(f"system {class_path}: {error}") from None
    if not isinstance(kind, type) or not hasattr(kind, "prepare"):
        raise SettingError(f"system {class_path}: not a class with a `prepare` method")
    return kind


class Diffusion:
    """A model with any backbone. Other settings go to `VoiceConverter.convert`."""

    options: ClassVar = {
        name: kind
        for name, kind in parameters(VoiceConverter.convert).items()
        if name not in ("self", "source", "voice", "rate", "progress")
    } | {name: kind | None for name, kind in parameters(Sampling).items()}

    def __init__(
        self,
        model: str = "compact",
        device: str | None = None,
        precision: Precision = "auto",
        adapt: bool = False,
        **controls: Any,
    ) -> None:
        self.converter, self.controls = VoiceConverter.from_pretrained(model, device, precision), controls
        self.setting = "adapted" if adapt else "zero-shot"
        self.training_speakers: Sequence[str] = self.converter.training_speakers
        self._voice = lru_cache(16)(lambda references: self.converter.voice([*references], adapt))

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        voice = self._voice(tuple(references))
        return lambda source: self.converter.convert(source, voice, **self.controls)


class CopySynthesis:
    """The source's own mel and pitch through a model's vocoder: a ceiling on naturalness."""

    setting = "reference"
    training_speakers: Sequence[str] = ()

    def __init__(self, model: str = "compact", device: str | None = None) -> None:
        self.converter = VoiceConverter.from_pretrained(model, device)

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        @torch.no_grad()
        def copy(path: Path) -> Wave:
            source = SourceAudio.read(path, self.converter.features.pitch_tracker)
            mel = source.map(lambda wave, _: log_mel(wave), progress=False)
            return mel.render(source.contour, self.converter.vocoder, torch.Generator())

        return copy


class Reversal:
    """The source, reversed within windows of `milliseconds`, or as a whole."""

    setting = "reference"
    training_speakers: Sequence[str] = ()

    def __init__(self, milliseconds: float | None = None) -> None:
        self.milliseconds = milliseconds

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        def reverse(path: Path) -> Wave:
            wave = load(path)
            window = round(self.milliseconds * SAMPLE_RATE / 1000) if self.milliseconds else len(wave)
            return torch.cat([piece.flip(0) for piece in wave.split(max(window, 1))]).numpy()

        return reverse
