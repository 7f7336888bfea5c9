"""Training examples. Example n is a function of the seed and n alone, so any run can be resumed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from dddmvc.audio.frames import FRAMES_PER_CODE, HOP, PITCH_PER_FRAME
from dddmvc.data.augment import Disguise
from dddmvc.data.cache import CONTENT, PITCH, WAVE, FeatureCache, variant
from dddmvc.errors import InputError
from dddmvc.features.mel import N_FFT, power_spectrum, power_to_mel
from dddmvc.features.pitch import with_hz, z_score

Batch = dict[str, Tensor]
"""`number`, `mask`, `wave`, `mel`, `contour` and `pitch` (z-scored); `content` if it is cached;
and, if references are cut, the same but `number` and `wave` under names that start `reference_`."""


@dataclass(frozen=True)
class Cropping:
    """How examples are cut.

    Args:
        frames: Length of a crop, a multiple of 4. Shorter utterances are padded.
        reference_frames: Length of a reference cut from other audio of the same speaker. With 0
            the crop is its own reference, as in the paper.
        content: Whether examples carry cached content. Without it a DDDM is trained on content
            that is perturbed and encoded on the fly.
        variants: Perturbed variants of the content to cache and draw from. 0 leaves it clean.
        disguise: The share of examples whose mels and pitch are moved to a made-up voice.
        balance_speakers: Draw speakers by the square root of their duration. Otherwise every
            utterance comes once an epoch.
        pitch_statistics: What F0 is z-scored over for the VQ-VAE.
    """

    frames: int = 112
    reference_frames: int = 0
    content: bool = False
    variants: int = 0
    disguise: float = 0.0
    balance_speakers: bool = False
    pitch_statistics: Literal["speaker", "utterance"] = "speaker"

    def __post_init__(self) -> None:
        for name, least in (("frames", FRAMES_PER_CODE), ("reference_frames", 0)):
            if (frames := getattr(self, name)) < least or frames % FRAMES_PER_CODE:
                raise InputError(f"cropping.{name} is {frames}, not a multiple of {FRAMES_PER_CODE}")

    def content_streams(self) -> list[str]:
        """Those that a crop's content is drawn from."""
        return [variant(n) for n in range(self.variants)] or [CONTENT] * self.content

    def streams(self) -> list[str]:
        """All that must be cached."""
        return list(
            dict.fromkeys([WAVE, PITCH, *self.content_streams(), *[CONTENT] * (self.reference_frames > 0)])
        )


@dataclass(frozen=True)
class Utterance:
    key: str
    speaker: str
    frames: int
    pitch_moments: tuple[float, ...]


@dataclass(frozen=True)
class _Span:
    """Part of an utterance. `start` counts pitch steps of 5 ms."""

    utterance: Utterance
    start: int
    frames: int


class Crops(Dataset[Batch]):
    """An endless, numbered stream of crops from `utterances`."""

    def __init__(
        self, cache: FeatureCache, utterances: Sequence[Utterance], cropping: Cropping, seed: int
    ) -> None:
        self.cache, self.utterances, self.cropping, self.seed = cache, utterances, cropping, seed
        self.content_streams = cropping.content_streams()
        self.by_speaker: dict[str, list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self.by_speaker[utterance.speaker].append(utterance)
        self.speaker_moments = {
            speaker: np.sum([u.pitch_moments for u in own], 0).tolist()
            for speaker, own in self.by_speaker.items()
        }
        self._epoch, self._order = 0, self._epoch_order(0)

    def __getitem__(self, number: int) -> Batch:
        epoch, place = divmod(number, len(self.utterances))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._epoch_order(epoch)
        rng = np.random.default_rng([self.seed, 1, number])
        utterance, how = self.utterances[self._order[place]], self.cropping
        frames = min(how.frames, utterance.frames)
        start = int(rng.integers((utterance.frames - frames) * PITCH_PER_FRAME + 1))
        crop = _Span(utterance, start - start % PITCH_PER_FRAME if self.content_streams else start, frames)

        example = {"wave": self._read(crop, WAVE), **self._pitch(crop)}
        if self.content_streams:
            stream = self.content_streams[rng.integers(len(self.content_streams))]
            example["content"] = self._read(crop, stream)
        cuts, powers = [example], [self._power(crop)]
        if how.reference_frames:
            reference = self._reference(crop, rng)
            cuts.append({"content": self._read(reference, CONTENT), **self._pitch(reference)})
            powers.append(self._power(reference))
        if rng.random() < how.disguise:
            disguise = Disguise.draw(rng)
            disguised = [disguise(power) for power in powers]
            level = (powers[-1].sum() + 1e-6) / (disguised[-1].sum() + 1e-6)
            powers = [power * level for power in disguised]
            for cut in cuts:
                cut["contour"] = with_hz(cut["contour"], cut["contour"][..., 0] * disguise.ratio)
        for cut, power in zip(cuts, powers, strict=True):
            cut["mel"] = power_to_mel(power)

        example = _padded(example, how.frames)
        if how.reference_frames:
            example |= {f"reference_{k}": v for k, v in _padded(cuts[1], how.reference_frames).items()}
        return example | {"wave": example["wave"].flatten(), "number": torch.tensor(number)}

    def _pitch(self, span: _Span) -> Batch:
        contour, utterance = self._read(span, PITCH).view(span.frames, PITCH_PER_FRAME, 2), span.utterance
        by_speaker = self.cropping.pitch_statistics == "speaker"
        pooled = self.speaker_moments[utterance.speaker] if by_speaker else utterance.pitch_moments
        return {"contour": contour, "pitch": z_score(contour, pooled)}

    def _epoch_order(self, epoch: int) -> NDArray[np.int64]:
        rng, count = np.random.default_rng([self.seed, 0, epoch]), len(self.utterances)
        if not self.cropping.balance_speakers:
            return rng.permutation(count)
        totals = {speaker: sum(u.frames for u in own) for speaker, own in self.by_speaker.items()}
        weights = np.array([u.frames / totals[u.speaker] ** 0.5 for u in self.utterances])
        return rng.choice(count, count, p=weights / weights.sum())

    def _reference(self, crop: _Span, rng: np.random.Generator) -> _Span:
        """Audio of the same speaker that does not overlap the crop, if there is any."""
        own = self.by_speaker[crop.utterance.speaker]
        utterance = own[rng.integers(len(own))]
        start, stop = 0, utterance.frames
        if utterance is crop.utterance:
            first = crop.start // PITCH_PER_FRAME
            side = max((0, first), (first + crop.frames, stop), key=lambda side: side[1] - side[0])
            if side[1] - side[0] >= min(self.cropping.reference_frames, 24):
                start, stop = side
        frames = min(self.cropping.reference_frames, stop - start)
        return _Span(utterance, int(rng.integers(start, stop - frames + 1)) * PITCH_PER_FRAME, frames)

    def _read(self, span: _Span, stream: str) -> Tensor:
        """(frames, values per frame), in float32."""
        array = self.cache.read(span.utterance.key, stream)
        width = array[0].size
        values = array.reshape(-1)[span.start * width // PITCH_PER_FRAME :][: span.frames * width]
        return torch.from_numpy(np.array(values)).float().view(span.frames, width)

    def _power(self, span: _Span) -> Tensor:
        """The span's power spectra, with the real audio around it under the windows at its ends."""
        first, reach = span.start // PITCH_PER_FRAME, N_FFT // HOP // 2
        end = -(-span.start // PITCH_PER_FRAME) + span.frames
        before, after = min(reach, first), min(reach, span.utterance.frames - end)
        wider = _Span(span.utterance, span.start - before * PITCH_PER_FRAME, before + span.frames + after)
        return power_spectrum(self._read(wider, WAVE).flatten())[before : before + span.frames]


def _padded(example: Batch, frames: int) -> Batch:
    """Zero-pad every (T, ...) tensor to `frames`, and add the mask."""
    length = len(example["mel"])
    padded = {k: F.pad(v, (0, 0) * (v.ndim - 1) + (0, frames - length)) for k, v in example.items()}
    return padded | {"mask": torch.arange(frames) < length}
