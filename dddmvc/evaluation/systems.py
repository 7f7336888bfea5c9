"""The converter protocol, and the systems of this package that follow it."""

import importlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import torch

from dddmvc.audio.decode import load
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.converter import VoiceConverter
from dddmvc.devices import Precision
from dddmvc.errors import InputError
from dddmvc.features.mel import log_mel
from dddmvc.source import Convert, Source, Wave


class Converter(Protocol):
    """What `dddmvc evaluate` and `dddmvc ablate` ask of a system."""

    setting: str
    """How it meets a new voice: `zero-shot`, `adapted` or `fitted`."""
    training_speakers: Sequence[str]

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        """A function that converts a recording of the source speaker to the references' voice."""
        ...


def build_system(class_path: str, settings: dict[str, Any]) -> Converter:
    module, _, name = class_path.rpartition(".")
    try:
        system: Converter = getattr(importlib.import_module(module or __name__), name)(**settings)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(f"system {class_path}: {error}") from None
    return system


class Diffusion:
    """A DDDM-VC model. Other settings go to `VoiceConverter.convert`."""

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
            source = Source.read(path, self.converter.features.pitch_tracker)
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
