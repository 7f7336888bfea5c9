"""A feature space: a content encoder, and a vocoder that reads its frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchaudio.functional import vad

from dddmvc.audio.decode import expand
from dddmvc.audio.frames import HOP, SAMPLE_RATE
from dddmvc.bundled import bundled
from dddmvc.data.cache import CONTENT, PITCH, WAVE
from dddmvc.data.corpus import Recording
from dddmvc.devices import choose_device, native_bfloat16
from dddmvc.errors import InputError
from dddmvc.features.content import ContentEncoder
from dddmvc.features.pitch import PitchRange
from dddmvc.features.settings import Features
from dddmvc.files import PathLike
from dddmvc.networks import HiFiGAN
from dddmvc.networks.layers import fold_weight_norm
from dddmvc.networks.vocoder import Vocoder
from dddmvc.weights import official_names
from dddmvc.weights.official import load_official
from dddmvc.weights.parts import Part, model_folder

WAVLM = "microsoft/wavlm-large"
KNN_VC_URL = "https://github.com/bshall/knn-vc/releases/download/v0.1/prematch_g_02500000.pt"
CACHE = Path("~/.cache/dddmvc")


@dataclass
class Speaker:
    """One speaker's (T, D) frames by file name, and their pitch range."""

    utterances: dict[str, Tensor]
    pitch: PitchRange | None


class FeatureSpace:
    """`compact` is bundled, `paper` is WavLM with kNN-VC's vocoder, and anything else is a folder."""

    def __init__(self, model: PathLike = "compact", device: str | None = None, cache: Path = CACHE) -> None:
        self.name, self.device, self.cache = str(model), choose_device(device), cache
        if model == "paper":
            part = import_knn_vocoder(_downloaded(KNN_VC_URL))
        else:
            folder = bundled("checkpoints") / "linear-compact" if model == "compact" else model_folder(model)
            self.name = self.name if model == "compact" else str(folder.resolve())
            part = Part.load(folder, "vocoder")
        if part.frames != "content":
            raise InputError(
                f"{model}: its vocoder reads {part.frames} frames, and the baselines need content"
            )
        self.features, self.training_speakers = part.features, part.speakers
        self.vocoder = fold_weight_norm(part.frozen(Vocoder)).to(self.device)

    @cached_property
    def encoder(self) -> ContentEncoder:
        return ContentEncoder(self.features).for_device(self.device, native_bfloat16(self.device))

    def read(self, speech: Sequence[PathLike], trim: bool = False) -> Speaker:
        """Files and folders of one speaker, through dddmvc's DataModule and its cache."""
        from dddmvc.data.crops import Cropping
        from dddmvc.data.module import SpeechData  # Lightning is slow to import; converting needs none.

        files = [Path(file) for file in expand(speech) if not isinstance(file, tuple)]
        for file in map(Path, speech):
            file.stat()  # A file that was asked for by name must exist.
        data = SpeechData(Path(speech[0]), self.features, Cropping(content=True), self.cache)
        utterances, contours = {}, []
        # Each file stands as its own speaker, so that its name comes back with its frames.
        stems = [file.stem for file in files]
        names = stems if len(set(stems)) == len(stems) else list(map(str, files))
        for found in data.prepare([Recording(*pair) for pair in zip(files, names, strict=True)], self.device):
            frames, contour, wave = (data.cache.read(found.key, stream) for stream in (CONTENT, PITCH, WAVE))
            kept = _speech_span(_tensor(wave).flatten().float()) if trim else slice(None)
            utterances[found.speaker] = _tensor(frames[kept]).to(self.device)
            contours.append(_tensor(contour))
        return Speaker(utterances, PitchRange.of(torch.cat(contours)))


def import_knn_vocoder(checkpoint: Path, encoder: str | None = None) -> Part:
    """kNN-VC's released HiFi-GAN, for WavLM-Large's sixth block."""
    generator = HiFiGAN(1024, 512, (10, 8, 2, 2), (20, 16, 4, 4), projection=512)
    load_official(generator, checkpoint, official_names.KNN_VOCODER, entry="generator")
    return Part("vocoder", generator, Features(encoder or WAVLM, 6), frames="content")


def _downloaded(url: str) -> Path:
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise InputError(f"{url}: cannot be downloaded ({error}); put a copy at {path}") from None
    return path


def _speech_span(wave: Tensor) -> slice:
    """The frames left by SoX-style voice detection at each end, or all if it would leave none."""
    start, end = len(wave) - len(vad(wave, SAMPLE_RATE)), len(vad(wave.flip(0), SAMPLE_RATE))
    return slice(start // HOP, end // HOP) if end // HOP > start // HOP else slice(None)


def _tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array))
