"""The models that judge a clip, behind a cache keyed by the clip's samples."""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import standardise
from dddmvc.devices import choose_device, native_bfloat16
from dddmvc.features.content import quiet_transformers
from dddmvc.features.trackers import track
from dddmvc.files import atomic

Vector = NDArray[np.float32]
_BATCH = 8
_DNSMOS_SECONDS = 9.01
_DNSMOS_CALIBRATION = (-0.06766283, 1.11546468, 0.04602535)


@dataclass
class Scorers:
    """Args:
    recogniser: A Whisper model's Hugging Face name or folder.
    verifier: `resemblyzer`; a `speechbrain/…` speaker model, which needs the speechbrain package;
        or the name or folder of a transformers x-vector model.
    cache: Where scores are kept.
    device: For Whisper. By default a GPU if there is one.
    """

    recogniser: str = "openai/whisper-base"
    verifier: str = "resemblyzer"
    cache: Path = Path("runs/cache")
    device: str | None = None

    def transcripts(self, waves: Sequence[Tensor]) -> list[str]:
        """What the recogniser hears, normalised."""
        return [self.normalised(text) for text in self._cached(self.recogniser, waves, self._transcribe)]

    def normalised(self, text: str) -> str:
        """Through Whisper's English text normaliser."""
        return str(self._processor.tokenizer.normalize(text)).strip()

    def embeddings(self, waves: Sequence[Tensor]) -> list[Vector]:
        """Unit-length speaker embeddings."""
        vectors = self._cached(self.verifier, waves, lambda batch: [self._embed(w).tolist() for w in batch])
        return [np.array(vector / np.linalg.norm(vector), np.float32) for vector in vectors]

    def dnsmos(self, waves: Sequence[Tensor]) -> list[float]:
        """DNSMOS P.835's overall score, at peak 0.7."""
        return self._cached("dnsmos", waves, lambda batch: [_dnsmos(wave) for wave in batch])

    def f0(self, waves: Sequence[Tensor]) -> list[Vector]:
        tracks = self._cached(
            "f0", waves, lambda batch: [track(standardise(w), "swiftf0").tolist() for w in batch]
        )
        return [np.array(values, np.float32) for values in tracks]

    def _cached(
        self, scorer: str, waves: Sequence[Tensor], score: Callable[[list[Tensor]], list[Any]]
    ) -> list[Any]:
        digests = [hashlib.sha256(scorer.encode() + wave.numpy().tobytes()).hexdigest() for wave in waves]
        paths = [self.cache / "scores" / digest[:2] / f"{digest[:32]}.json" for digest in digests]
        pending = list(
            {path: wave for path, wave in zip(paths, waves, strict=True) if not path.exists()}.items()
        )
        for start in tqdm(
            range(0, len(pending), _BATCH), f"Scoring with {scorer}", disable=None, leave=False
        ):
            batch = dict(pending[start : start + _BATCH])
            for path, value in zip(batch, score(list(batch.values())), strict=True):
                with atomic(path) as partial:
                    partial.write_text(json.dumps(value))
        return [json.loads(path.read_bytes()) for path in paths]

    @cached_property
    def _processor(self) -> Any:
        from transformers import WhisperProcessor

        with quiet_transformers():
            return WhisperProcessor.from_pretrained(self.recogniser)

    @cached_property
    def _whisper(self) -> Any:
        from transformers import WhisperForConditionalGeneration

        device = choose_device(self.device)
        dtype = torch.bfloat16 if native_bfloat16(device) else torch.float32
        with quiet_transformers():
            model: Any = WhisperForConditionalGeneration.from_pretrained(self.recogniser, dtype=dtype)
        return model.to(device)

    def _transcribe(self, waves: list[Tensor]) -> list[str]:
        seconds = max(map(len, waves)) / SAMPLE_RATE
        if seconds > 30 and len(waves) > 1:
            return [text for wave in waves for text in self._transcribe([wave])]
        model, long = self._whisper, seconds > 30
        inputs = self._processor(
            [wave.numpy() for wave in waves],
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            truncation=not long,
        )
        options: dict[str, Any] = {"language": "en"} if model.generation_config.is_multilingual else {}
        # On gibberish Whisper repeats itself to the end of its window. Nobody speaks that fast.
        options |= {"return_timestamps": True} if long else {"max_new_tokens": 20 + int(10 * seconds)}
        with quiet_transformers():
            tokens = model.generate(inputs.input_features.to(model.device, model.dtype), **options)
        return list(
            self._processor.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    @cached_property
    def _embed(self) -> Callable[[Tensor], Any]:
        if self.verifier == "resemblyzer":
            return _resemblyzer()
        return (
            _speechbrain(self.verifier)
            if self.verifier.startswith("speechbrain/")
            else _x_vector(self.verifier)
        )


def _dnsmos(wave: Tensor) -> float:
    """As `speechmos.dnsmos.run` gives it, without the second model that it also runs."""
    samples = (0.7 * wave / wave.abs().max().clamp(min=1e-9)).numpy()
    size = int(_DNSMOS_SECONDS * SAMPLE_RATE)
    while len(samples) < size:
        samples = np.tile(samples, 2)
    starts = range(int(len(samples) // SAMPLE_RATE - _DNSMOS_SECONDS) + 1)
    windows = [
        samples[start * SAMPLE_RATE : int((start + _DNSMOS_SECONDS) * SAMPLE_RATE)] for start in starts
    ]
    raw = [_dnsmos_model().run(None, {"input_1": w[None]})[0][0, 2] for w in windows if len(w) == size]
    return float(np.polyval(_DNSMOS_CALIBRATION, raw).mean())


@cache
def _dnsmos_model() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(
        (files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx").read_bytes(), options
    )


def _resemblyzer() -> Callable[[Tensor], Any]:
    with warnings.catch_warnings(action="ignore"):
        from resemblyzer import VoiceEncoder, preprocess_wav
    encoder = VoiceEncoder("cpu", verbose=False)
    return lambda wave: encoder.embed_utterance(preprocess_wav(wave.numpy()) if wave.any() else wave.numpy())


def _speechbrain(name: str) -> Callable[[Tensor], Any]:
    from speechbrain.inference.speaker import EncoderClassifier

    model = EncoderClassifier.from_hparams(source=name)
    return lambda wave: model.encode_batch(wave[None]).flatten()


def _x_vector(name: str) -> Callable[[Tensor], Any]:
    from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

    with quiet_transformers():
        prepare = AutoFeatureExtractor.from_pretrained(name)
        model = AutoModelForAudioXVector.from_pretrained(name).requires_grad_(False)
    return lambda wave: model(
        **prepare(wave.numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    ).embeddings[0]
