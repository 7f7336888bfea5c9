"""A voice: reference speech, analysed once."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Number
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from dddmvc.audio.decode import Audio, expand, load, name_of
from dddmvc.audio.frames import FRAME_RATE, HOP, SAMPLE_RATE, chunks
from dddmvc.audio.level import frame_power, standardise
from dddmvc.audio.resample import resample
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, local
from dddmvc.features.mel import log_mel
from dddmvc.features.pitch import PitchRange, contour_of
from dddmvc.features.settings import Features
from dddmvc.features.trackers import track
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights import container

SUFFIX = ".voice"
MAX_SECONDS = 60
"""Of longer references, this much is used, in pieces spread evenly over all of them."""
_PIECE = 10 * FRAME_RATE
_MAX_PAUSE = FRAME_RATE // 2
_MIN_VOICED_SECONDS = 0.1


@dataclass(frozen=True)
class Analysis:
    """What a model needs of a reference.

    Attributes:
        features: Its settings.
        encode: From an (L,) wave to its (T, D) content, if it reads content.
        keeps_wave: Whether it reads the waveform.
    """

    features: Features
    encode: Callable[[Tensor], Tensor] | None
    keeps_wave: bool = False

    def content(self, wave: Tensor) -> Tensor:
        return (self.encode(wave).cpu() if self.encode else torch.empty(len(wave) // HOP, 0)).half()


@dataclass(frozen=True, eq=False)
class Voice:
    """Attributes:
    features: The settings that the analysis used.
    mel: (T, M).
    content: (T, D). D is 0 for a model that reads none.
    contour: (T, 4, 2).
    adaptation: What adaptation added to the backbone's parameters, by name. Empty for zero-shot.
    adapted_from: The checksum of the weights that were adapted.
    wave: (L,), only for a model that reads it.
    """

    features: Features
    mel: Tensor
    content: Tensor
    contour: Tensor
    adaptation: dict[str, Tensor] = field(default_factory=dict)
    adapted_from: str | None = None
    wave: Tensor | None = None

    @property
    def pitch(self) -> PitchRange:
        pitch = PitchRange.of(self.contour)
        assert pitch is not None
        return pitch

    @classmethod
    def read(cls, reference: Audio | Sequence[Audio], how: Analysis) -> Voice:
        """Load a saved voice, or analyse audio, a folder of it or several of either."""
        references = _listed(reference)
        saved = [r for r in references if not isinstance(r, tuple) and Path(r).suffix.lower() == SUFFIX]
        if saved and len(references) > 1:
            raise InputError(
                f"{saved[0]}: a saved voice cannot be pooled with other references; blend them instead"
            )
        return cls.load(saved[0]) if saved else cls.analyse(expand(references), how)

    @classmethod
    def analyse(cls, references: Sequence[Audio], how: Analysis) -> Voice:
        """The encoder is asked for last, so that a bad reference fails before it is loaded."""
        if not references:
            raise InputError("a voice needs at least one reference")
        pieces = [piece for reference in references for piece in _pieces(reference)]
        pieces = _spread(pieces, MAX_SECONDS * SAMPLE_RATE)
        contour = torch.cat([contour_of(track(piece, how.features.pitch_tracker)) for piece in pieces])
        if contour[..., 1].mean(1).sum() < _MIN_VOICED_SECONDS * FRAME_RATE:
            raise InputError(
                f"{', '.join(map(name_of, references[:3]))}: no voiced speech to take a voice from"
            )
        mel = torch.cat([log_mel(piece) for piece in pieces])
        content = torch.cat([how.content(piece) for piece in pieces])
        return cls(
            how.features, mel, content, contour, wave=torch.cat(pieces).half() if how.keeps_wave else None
        )

    def serves(self, how: Analysis) -> bool:
        """Whether it holds all that such an analysis would."""
        has_content = self.features == how.features and self.content.shape[1] > 0
        return (has_content or not how.encode) and (self.wave is not None or not how.keeps_wave)

    @torch.no_grad()
    def analysed_again(self, how: Analysis, vocoder: Vocoder) -> Voice:
        """The voice for another model, from its wave or else from speech that is rebuilt from its mel."""
        wave = self.wave
        if wave is None:
            wave = vocoder.synthesise(self.mel, self.contour, torch.Generator().manual_seed(0))
            wave = standardise(resample(wave, vocoder.sample_rate, SAMPLE_RATE))[: len(self.mel) * HOP]
        kept = wave.half() if how.keeps_wave else None
        return replace(self, features=how.features, content=how.content(wave.float()), wave=kept)

    def save(self, path: PathLike) -> None:
        check_name(path)
        tensors = {"mel": self.mel, "content": self.content, "contour": self.contour}
        tensors |= {} if self.wave is None else {"wave": self.wave}
        tensors |= {f"adaptation.{name}": change for name, change in self.adaptation.items()}
        container.write(
            path, "voice", {"features": asdict(self.features), "adapted_from": self.adapted_from}, tensors
        )

    @classmethod
    def load(cls, path: PathLike) -> Voice:
        with container.reading(local(path), "voice") as (header, tensors):
            mel, content, contour = (tensors.pop(name) for name in ("mel", "content", "contour"))
            wave = tensors.pop("wave", None)
            adaptation = {name.removeprefix("adaptation."): change for name, change in tensors.items()}
            return cls(
                Features(**header["features"]),
                mel,
                content,
                contour,
                adaptation,
                header["adapted_from"],
                wave,
            )


def check_name(path: PathLike) -> None:
    if Path(path).suffix.lower() != SUFFIX:
        raise InputError(f"{path}: a saved voice's name must end in {SUFFIX}")


def _listed(reference: Audio | Sequence[Audio]) -> list[Audio]:
    """A tuple is several references, unless it is (samples, rate)."""
    is_array = isinstance(reference, tuple) and len(reference) == 2 and isinstance(reference[1], Number)
    several = isinstance(reference, list | tuple) and not is_array
    return list(cast(Sequence[Audio], reference)) if several else [cast(Audio, reference)]


def _pieces(reference: Audio) -> list[Tensor]:
    """A reference at the working level, without its long pauses, in pieces if it is long."""
    wave = load(reference)
    if not wave.any():
        raise InputError(f"{name_of(reference)}: the reference is silent")
    frames = standardise(wave).view(-1, HOP)
    loud = (frame_power(frames.flatten()) > 1e-5).float()
    near_speech = torch.max_pool1d(loud[None], 2 * _MAX_PAUSE + 1, 1, _MAX_PAUSE)[0].nonzero()[:, 0]
    near_speech = near_speech[: max(4, len(near_speech) // 4 * 4)]
    size = _PIECE if len(near_speech) > 3 * _PIECE else len(near_speech)
    pieces = [near_speech[chunk.read] for chunk in chunks(len(near_speech), size, 0)]
    return [frames[piece].flatten() for piece in _spread(pieces, MAX_SECONDS * FRAME_RATE)]


def _spread(pieces: list[Tensor], budget: int) -> list[Tensor]:
    """Evenly spaced pieces that add up to about `budget` in length, or all of them if they fit."""
    count = max(1, round(len(pieces) * budget / sum(map(len, pieces))))
    return (
        pieces
        if count >= len(pieces)
        else [pieces[(2 * i + 1) * len(pieces) // (2 * count)] for i in range(count)]
    )
