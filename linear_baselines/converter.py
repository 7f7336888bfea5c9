"""A converter fitted to two speakers: fitting, saving, loading and converting."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, get_args, get_type_hints

import torch

from dddmvc.audio.decode import Audio
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.devices import Precision
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, local
from dddmvc.conversion.source import Convert, Progress, SourceAudio, Wave, check_controls, seeded, steered
from dddmvc.features.pitch import PitchRange
from dddmvc.features.settings import Features
from dddmvc.weights import container
from dddmvc.weights.parts import require_same
from linear_baselines import methods
from linear_baselines.loudness import at_loudness, check_loudness
from linear_baselines.methods import FrameMap
from linear_baselines.settings import Settings
from linear_baselines.space import CACHE, FeatureSpace, Speaker, precision_for

_MAPS = {kind.__name__: kind for kind in get_args(FrameMap)}


@dataclass
class FittedConverter:
    space: FeatureSpace
    settings: Settings
    frame_map: FrameMap
    pitch: PitchRange

    @classmethod
    def fit(
        cls,
        space: FeatureSpace,
        settings: Settings,
        source_speech: Sequence[PathLike],
        target_speech: Sequence[PathLike],
        other_speakers: Sequence[PathLike] = (),
    ) -> FittedConverter:
        """Speech is files and folders. `other_speakers`, a folder each, join a factorisation."""
        target = space.read(target_speech, settings.vad)
        if target.pitch is None:
            raise InputError(f"{target_speech[0]}: no voiced speech to take a voice from")

        def frames(speaker: Speaker) -> methods.Utterances:
            return speaker.utterances if settings.parallel else {"all": speaker.frames}

        needs_source = source_speech and settings.method != "knn"
        source = frames(space.read(source_speech, settings.vad)) if needs_source else {}
        others = [frames(space.read([speaker], settings.vad)) for speaker in other_speakers]
        return cls(space, settings, methods.fit(settings, source, frames(target), others), target.pitch)

    @property
    def output_rate(self) -> int:
        """The vocoder's own rate."""
        return self.space.vocoder.sample_rate

    @torch.no_grad()
    def convert(
        self,
        source: Audio,
        *,
        seed: int = 0,
        pitch_shift: float = 0.0,
        keep_pitch: bool = False,
        speed: float = 1.0,
        loudness: float | None = None,
        rate: int = SAMPLE_RATE,
        progress: Progress = False,
    ) -> Wave:
        """As `VoiceConverter.convert`. `loudness` sets the level in LUFS, as far as the peak allows."""
        space = self.space
        check_controls(pitch_shift, keep_pitch, speed, rate, space.vocoder.needs_pitch)
        check_loudness(loudness)
        audio = SourceAudio.read(source, space.features.pitch_tracker if space.vocoder.needs_pitch else None)
        converted = audio.map(lambda wave, _: self.frame_map(space.encoder(wave[None])[0]).half(), progress)
        contour = steered(audio.contour, self.pitch, pitch_shift, keep_pitch)
        del audio
        wave = converted.render(contour, space.vocoder, seeded(seed), speed, rate)
        return wave if loudness is None else at_loudness(wave, rate, loudness)

    def save(self, path: PathLike) -> None:
        check_output(path)
        header = {
            "model": self.space.name,
            "features": asdict(self.space.features),
            "settings": asdict(self.settings),
            "pitch": asdict(self.pitch),
            "precision": self.space.precision,
            "map": type(self.frame_map).__name__,
        }
        container.write(path, "converter", header, vars(self.frame_map))

    @classmethod
    def load(
        cls,
        path: PathLike,
        model: str | None = None,
        device: str | None = None,
        cache: Path = CACHE,
        precision: Precision = "auto",
    ) -> FittedConverter:
        """`model` is needed only if the fit's own has moved. `auto` keeps the precision of the fit."""
        with container.reading(path, "converter") as (header, tensors):
            precision = header.get("precision", "auto") if precision == "auto" else precision
            space = FeatureSpace(model or header["model"], device, cache, precision)
            require_same("features of the model", Features(**header["features"]), space.features)
            frame_map = _MAPS[header["map"]](
                **{name: tensor.to(space.device) for name, tensor in tensors.items()}
            )
            return cls(space, Settings(**header["settings"]), frame_map, PitchRange(**header["pitch"]))


def check_output(path: PathLike) -> None:
    """A model's weights have the same suffix, so only an earlier converter may be replaced."""
    if Path(path).suffix.lower() != ".safetensors":
        raise InputError(f"{path}: a fitted converter's name must end in .safetensors")
    if local(path).exists():
        try:
            with container.reading(path, "converter"):
                pass
        except InputError as error:
            raise InputError(f"{error}, so it is not replaced") from None


class Baseline:
    """Follows dddmvc's converter protocol. Other settings are those of `Settings.of`."""

    setting = "fitted"
    options: ClassVar = get_type_hints(Settings) | {"as_published": bool}

    def __init__(
        self,
        model: str = "compact",
        device: str | None = None,
        precision: Precision = "auto",
        **settings: Any,
    ) -> None:
        chosen = Settings.of(**settings)
        space = FeatureSpace(
            model, device, precision=precision_for(precision, settings.get("as_published", False))
        )
        self.training_speakers: Sequence[str] = space.training_speakers
        self._fitted = lru_cache(1)(lambda source, target: FittedConverter.fit(space, chosen, source, target))

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        return self._fitted(tuple(source_speech), tuple(references)).convert
