"""A converter fitted to two speakers: fitting, saving, loading and converting."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import torch
from torchaudio.functional import loudness as lufs

from dddmvc.audio.decode import Audio
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import PEAK
from dddmvc.errors import InputError
from dddmvc.features.pitch import PitchRange
from dddmvc.features.settings import Features
from dddmvc.files import PathLike
from dddmvc.source import Convert, Source, Wave, check_controls, steered
from dddmvc.weights import container
from dddmvc.weights.parts import require_same
from linear_baselines import methods
from linear_baselines.methods import FrameMap
from linear_baselines.settings import Settings
from linear_baselines.space import CACHE, FeatureSpace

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
    ) -> "FittedConverter":
        """Speech is files and folders. `other_speakers`, a folder each, join a factorisation."""
        target = space.read(target_speech, settings.vad)
        if target.pitch is None:
            raise InputError(f"{target_speech[0]}: no voiced speech to take a voice from")
        source = (
            space.read(source_speech, settings.vad).utterances
            if source_speech and settings.method != "knn"
            else {}
        )
        others = [space.read([speaker], settings.vad).utterances for speaker in other_speakers]
        return cls(space, settings, methods.fit(settings, source, target.utterances, others), target.pitch)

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
        progress: bool = False,
    ) -> Wave:
        """As `VoiceConverter.convert`. `loudness` sets the level in LUFS, as far as the peak allows."""
        space = self.space
        check_controls(pitch_shift, keep_pitch, speed, space.vocoder.needs_pitch)
        audio = Source.read(source, space.features.pitch_tracker if space.vocoder.needs_pitch else None)
        converted = audio.map(lambda wave, _: self.frame_map(space.encoder(wave[None])[0]).half(), progress)
        contour = steered(audio.contour, self.pitch, pitch_shift, keep_pitch)
        del audio
        wave = converted.render(contour, space.vocoder, torch.Generator().manual_seed(seed % 2**64), speed)
        if loudness is not None and wave.any() and len(wave) > SAMPLE_RATE / 2:
            measured = float(lufs(torch.from_numpy(wave)[None], SAMPLE_RATE).nan_to_num(loudness))
            wave *= min(10 ** ((loudness - measured) / 20), PEAK / abs(wave).max())
        return wave

    def save(self, path: PathLike) -> None:
        if Path(path).suffix.lower() != ".safetensors":
            raise InputError(f"{path}: a fitted converter's name must end in .safetensors")
        header = {
            "model": self.space.name,
            "features": asdict(self.space.features),
            "settings": asdict(self.settings),
            "pitch": asdict(self.pitch),
            "map": type(self.frame_map).__name__,
        }
        container.write(path, "converter", header, vars(self.frame_map))

    @classmethod
    def load(
        cls, path: PathLike, model: str | None = None, device: str | None = None, cache: Path = CACHE
    ) -> "FittedConverter":
        """`model` is needed only if the one it was fitted with has moved."""
        with container.reading(path, "converter") as (header, tensors):
            space = FeatureSpace(model or header["model"], device, cache)
            require_same("features of the model", Features(**header["features"]), space.features)
            frame_map = _MAPS[header["map"]](
                **{name: tensor.to(space.device) for name, tensor in tensors.items()}
            )
            return cls(space, Settings(**header["settings"]), frame_map, PitchRange(**header["pitch"]))


class Baseline:
    """Follows dddmvc's converter protocol. Other settings are those of `Settings.of`."""

    setting = "fitted"

    def __init__(self, model: str = "compact", device: str | None = None, **settings: Any) -> None:
        space, chosen = FeatureSpace(model, device), Settings.of(**settings)
        self.training_speakers: Sequence[str] = space.training_speakers
        self._fitted = lru_cache(1)(lambda source, target: FittedConverter.fit(space, chosen, source, target))

    def prepare(self, references: Sequence[Path], source_speech: Sequence[Path]) -> Convert:
        return self._fitted(tuple(source_speech), tuple(references)).convert
