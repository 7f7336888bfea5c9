"""Training examples. Example n is a function of the seed and n alone, so any run can be resumed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from dddmvc.audio.frames import FRAMES_PER_CODE, HOP, PITCH_PER_FRAME, SAMPLE_RATE
from dddmvc.common.errors import InputError
from dddmvc.data.cache import CONTENT, PITCH, WAVE, FeatureCache, damaged, variant, wave_at
from dddmvc.features.mel import N_FFT, log_mel, noise_floor, power_spectrum, power_to_mel
from dddmvc.features.pitch import z_score

Tensors = dict[str, Tensor]
"""`number`, `speaker`, `mask`, `wave`, `mel`, `contour` and `pitch` (z-scored); `content` if it is cached;
`phones` if there are alignments;
and `target`, the wave at `sample_rate`. References add their `mask`, `wave`, `contour`, `pitch` and cached
`content` under names that start `reference_`, and the noise `floor` of both."""
_FLOOR_FRAMES = 750


@dataclass(frozen=True)
class Cropping:
    """How examples are cut.

    Args:
        frames: Length of a crop, a multiple of 4. Shorter utterances are padded.
        reference_frames: Greatest length of a reference pieced together from other audio of the same
            speaker. With 0 the crop is its own reference, as in the paper.
        content: Whether examples carry cached content. Without it a backbone is trained on content
            that is perturbed and encoded on the fly.
        variants: Perturbed variants of the content to cache and draw from. 0 leaves it clean.
        warp: The share of examples whose mels and pitch are moved to a made-up voice.
        balance_speakers: Draw speakers by their duration to the power of `balance_exponent`.
            Otherwise every utterance comes once an epoch.
        pitch_statistics: What F0 is z-scored over for the VQ-VAE.
        balance_exponent: 0 draws all speakers equally often.
        sample_rate: Of the wave that a vocoder is to make. It is taken from the vocoder.
        damage: The share of recordings whose cached content is that of a copy with noise, a room or a
            narrow band.
    """

    frames: int = 112
    reference_frames: int = 0
    content: bool = False
    variants: int = 0
    warp: float = 0.0
    balance_speakers: bool = False
    pitch_statistics: Literal["speaker", "utterance"] = "speaker"
    balance_exponent: float = 0.5
    sample_rate: int = SAMPLE_RATE
    damage: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("frames", FRAMES_PER_CODE), ("reference_frames", 0)):
            if (frames := getattr(self, name)) < least or frames % FRAMES_PER_CODE:
                raise InputError(f"cropping.{name} is {frames}, not a multiple of {FRAMES_PER_CODE}")

    def content_streams(self) -> list[str]:
        """Those that a crop's content is drawn from."""
        streams = [variant(n) for n in range(self.variants)] or [CONTENT] * self.content
        return [damaged(stream, self.damage) for stream in streams]

    def streams(self) -> list[str]:
        """All that must be cached."""
        content = self.content_streams()
        for_references = [damaged(CONTENT, self.damage)] if content and self.reference_frames else []
        return list(dict.fromkeys([WAVE, wave_at(self.sample_rate), PITCH, *content, *for_references]))


@dataclass(frozen=True)
class Utterance:
    key: str
    speaker: str
    frames: int
    pitch_moments: tuple[float, ...]
    phones: NDArray[np.int16] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class _Span:
    """Part of an utterance. `start` counts pitch steps of 5 ms."""

    utterance: Utterance
    start: int
    frames: int


class Crops(Dataset[Tensors]):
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
        self._speaker_numbers = {speaker: number for number, speaker in enumerate(self.by_speaker)}
        self._floors: dict[str, Tensor] = {}
        self._epoch, self._order = 0, self._epoch_order(0)

    def __getitem__(self, number: int) -> Tensors:
        epoch, place = divmod(number, len(self.utterances))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._epoch_order(epoch)
        rng = np.random.default_rng([self.seed, 1, number])
        utterance, how = self.utterances[self._order[place]], self.cropping
        frames = min(how.frames, utterance.frames)
        start = int(rng.integers((utterance.frames - frames) * PITCH_PER_FRAME + 1))
        if how.reference_frames and len(self.by_speaker[utterance.speaker]) == 1:
            # A speaker's only recording must hold the reference too, so the crop takes one end.
            frames = min(frames, -(-utterance.frames // 2 // FRAMES_PER_CODE) * FRAMES_PER_CODE)
            if utterance.frames < 3 * frames:
                start = int(rng.integers(2)) * (utterance.frames - frames) * PITCH_PER_FRAME
        crop = _Span(utterance, start - start % PITCH_PER_FRAME if self.content_streams else start, frames)

        stream = (
            self.content_streams[rng.integers(len(self.content_streams))] if self.content_streams else None
        )
        example = self._cut(crop, stream) | {"mel": power_to_mel(self._power(crop))}
        if utterance.phones is not None:
            first = round(crop.start / PITCH_PER_FRAME)
            example["phones"] = torch.from_numpy(utterance.phones[first : first + frames]).long()
        example = _padded(example | {"target": self._read(crop, wave_at(how.sample_rate))}, how.frames)
        if how.reference_frames:
            spans = self._reference(crop, rng)
            pieces = [self._cut(span, stream and damaged(CONTENT, how.damage)) for span in spans]
            joined = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
            reference = _padded(joined, how.reference_frames) | {"floor": self._floor(spans[0].utterance)}
            example |= {f"reference_{name}": value for name, value in reference.items()}
            example["floor"] = self._floor(utterance)
        return example | {
            "number": torch.tensor(number),
            "speaker": torch.tensor(self._speaker_numbers[utterance.speaker]),
        }

    def _cut(self, span: _Span, content_stream: str | None) -> Tensors:
        cut = {"wave": self._read(span, WAVE), **self._pitch(span)}
        return cut | {"content": self._read(span, content_stream)} if content_stream else cut

    def _floor(self, utterance: Utterance) -> Tensor:
        if utterance.key not in self._floors:
            start = _Span(utterance, 0, min(utterance.frames, _FLOOR_FRAMES))
            self._floors[utterance.key] = noise_floor(
                log_mel(self._read(start, WAVE).flatten())[:-FRAMES_PER_CODE]
            )
        return self._floors[utterance.key]

    def _pitch(self, span: _Span) -> Tensors:
        contour, utterance = self._read(span, PITCH).view(span.frames, PITCH_PER_FRAME, 2), span.utterance
        by_speaker = self.cropping.pitch_statistics == "speaker"
        pooled = self.speaker_moments[utterance.speaker] if by_speaker else utterance.pitch_moments
        return {"contour": contour, "pitch": z_score(contour, pooled)}

    def _epoch_order(self, epoch: int) -> NDArray[np.int64]:
        rng, count = np.random.default_rng([self.seed, 0, epoch]), len(self.utterances)
        if not self.cropping.balance_speakers:
            return rng.permutation(count)
        totals = {speaker: sum(u.frames for u in own) for speaker, own in self.by_speaker.items()}
        weights = np.array(
            [u.frames * totals[u.speaker] ** (self.cropping.balance_exponent - 1) for u in self.utterances]
        )
        return rng.choice(count, count, p=weights / weights.sum())

    def _reference(self, crop: _Span, rng: np.random.Generator) -> list[_Span]:
        """Audio of the same speaker that does not overlap the crop. One reference in four is cut short."""
        own, left = self.by_speaker[crop.utterance.speaker], self.cropping.reference_frames
        if rng.random() < 0.25:
            left -= int(rng.integers(left * 3 // 4 // FRAMES_PER_CODE + 1)) * FRAMES_PER_CODE
        first, last = crop.start // PITCH_PER_FRAME, -(-crop.start // PITCH_PER_FRAME) + crop.frames
        spans = []
        for index in rng.permutation(len(own)):
            utterance = own[index]
            sides = (
                [(0, first), (last, utterance.frames)]
                if utterance is crop.utterance
                else [(0, utterance.frames)]
            )
            for start, stop in sorted(sides, key=lambda side: side[0] - side[1]):
                if frames := min(left, (stop - start) // FRAMES_PER_CODE * FRAMES_PER_CODE):
                    spans.append(
                        _Span(
                            utterance, int(rng.integers(start, stop - frames + 1)) * PITCH_PER_FRAME, frames
                        )
                    )
                    left -= frames
            if not left:
                break
        return spans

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


def _padded(example: Tensors, frames: int) -> Tensors:
    """Zero-pad every (T, ...) tensor to `frames`, join the waves' frames, and add the mask."""
    length = len(example["wave"])
    padded = {k: F.pad(v, (0, 0) * (v.ndim - 1) + (0, frames - length)) for k, v in example.items()}
    waves = {name: padded[name].flatten() for name in ("wave", "target") if name in padded}
    return padded | waves | {"mask": torch.arange(frames) < length}
