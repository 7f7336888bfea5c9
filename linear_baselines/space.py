"""A feature space: a content encoder, and a vocoder that reads its frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dddmvc.audio.decode import expand
from dddmvc.common.bundled import bundled
from dddmvc.common.devices import Precision, choose_device, use_bfloat16
from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, local
from dddmvc.data.cache import CONTENT, PITCH, WAVE, FeatureCache
from dddmvc.data.extraction import extract
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import PitchRange
from dddmvc.features.settings import Features
from dddmvc.networks.layers import fold_weight_norm
from dddmvc.vocoders import HiFiGAN
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights import official_names
from dddmvc.weights.official import load_official
from dddmvc.weights.parts import Part, model_folder, part_path
from linear_baselines.loudness import speech_span

WAVLM = "microsoft/wavlm-large"
KNN_VC_URL = "https://github.com/bshall/knn-vc/releases/download/v0.1/prematch_g_02500000.pt"
CACHE = Path("~/.cache/dddmvc")


@dataclass
class Speaker:
    """One speaker's (T, D) frames, how many of them each named file gave, and their pitch range."""

    frames: Tensor
    lengths: dict[str, int]
    pitch: PitchRange | None

    @property
    def utterances(self) -> dict[str, Tensor]:
        return dict(zip(self.lengths, self.frames.split(list(self.lengths.values())), strict=True))


class FeatureSpace:
    """`compact` is bundled, `paper` is WavLM with kNN-VC's vocoder, and anything else is a folder."""

    def __init__(
        self,
        model: PathLike = "compact",
        device: str | None = None,
        cache: Path = CACHE,
        precision: Precision = "auto",
    ) -> None:
        self.name, self.device, self.cache = str(model), choose_device(device), cache
        self.precision, self.bfloat16 = precision, use_bfloat16(precision, self.device, trained_in_it=True)
        file = vocoder_file(model)
        if model == "paper":
            part = import_knn_vocoder(_downloaded(KNN_VC_URL, file))
        else:
            self.name = self.name if model == "compact" else str(file.parent.resolve())
            part = Part.load(file.parent, "vocoder")
        if part.frames != "content":
            raise InputError(
                f"{model}: its vocoder reads {part.frames} frames, and the baselines need content"
            )
        self.features, self.training_speakers = part.features, part.speakers
        self.vocoder = fold_weight_norm(part.frozen(Vocoder)).to(self.device)

    @cached_property
    def encoder(self) -> ContentEncoder:
        return ContentEncoder(self.features).for_device(self.device, self.bfloat16)

    def read(self, speech: Sequence[PathLike], trim: bool = False) -> Speaker:
        """Files and folders of one speaker, through dddmvc's feature cache."""
        files = [local(file) for file in expand(speech) if not isinstance(file, tuple)]
        for file in map(local, speech):
            file.stat()  # A file that was asked for by name must exist.
        cache = FeatureCache(local(self.cache), self.features)
        if not (keys := extract(cache, files, [WAVE, PITCH], self.device)):
            raise InputError(f"{speech[0]}: none of its {len(files)} audio files is usable")
        by_stem = len({file.stem for file in files}) == len(files)
        held, lengths, contours = (
            bytearray(),
            {},
            [],
        )  # One growing buffer, so that hours are never held twice.
        for file, key in keys.items():
            frames = self._content(cache, key)
            frames = frames[speech_span(_wave(cache, key))] if trim else frames
            held += frames.tobytes()
            lengths[file.stem if by_stem else str(file)] = len(frames)
            contours.append(torch.from_numpy(np.array(cache.read(key, PITCH))))
        pooled = torch.frombuffer(held, dtype=torch.float16).view(sum(lengths.values()), -1)
        return Speaker(pooled.to(self.device), lengths, PitchRange.of(torch.cat(contours)))

    def _content(self, cache: FeatureCache, key: str) -> NDArray[np.float16]:
        """A recording's frames from this space's encoder, cached apart for each precision."""
        stream = f"{CONTENT}_{'bfloat16' if self.bfloat16 else 'float32'}"
        if cache.missing(key, [stream]):
            cache.write(key, stream, self.encoder.encode(_wave(cache, key)))
        return cache.read(key, stream)


def precision_for(asked: Precision, as_published: bool) -> Precision:
    """The papers ran their encoders in float32."""
    return "float32" if asked == "auto" and as_published else asked


def vocoder_file(model: PathLike) -> Path:
    if model == "paper":
        return Path(torch.hub.get_dir()) / "checkpoints" / KNN_VC_URL.rpartition("/")[2]
    return part_path(
        bundled("checkpoints") / "linear-compact" if model == "compact" else model_folder(model), "vocoder"
    )


def import_knn_vocoder(checkpoint: Path, encoder: str | None = None) -> Part:
    """kNN-VC's released HiFi-GAN, for WavLM-Large's sixth block."""
    generator = HiFiGAN(1024, 512, (10, 8, 2, 2), (20, 16, 4, 4), projection=512)
    load_official(generator, checkpoint, official_names.KNN_VOCODER, entry="generator")
    return Part("vocoder", generator, Features(encoder or WAVLM, 6), frames="content")


def _downloaded(url: str, path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise InputError(f"{url}: cannot be downloaded ({error}); put a copy at {path}") from None
    return path


def _wave(cache: FeatureCache, key: str) -> Tensor:
    return torch.from_numpy(cache.read(key, WAVE).astype(np.float32)).flatten()
