"""The models that judge a clip, behind a cache keyed by the clip's samples and the model's weights."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from dddmvc.audio.level import standardise
from dddmvc.common.devices import choose_device
from dddmvc.common.files import atomic
from dddmvc.evaluation import naturalness, verifiers
from dddmvc.evaluation.judges import Judge, each, release
from dddmvc.evaluation.recognisers import WHISPER, Recogniser
from dddmvc.evaluation.text import Normaliser, language_code
from dddmvc.features.trackers import track

Vector = NDArray[np.float32]
_BATCH = 8


@dataclass
class Scorers:
    """Args:
    recogniser: A Whisper or CTC model's Hugging Face name or folder.
    verifier: `resemblyzer`; an ONNX speaker model that reads Kaldi filterbanks; a `speechbrain/…`
        model, which needs the speechbrain package; or a transformers x-vector model.
    cache: Where scores are kept.
    device: For the recogniser and the MOS predictors. By default a GPU if there is one.
    language: Of the speech, unless a pairs file says otherwise.
    utmos: `released`, or a checkpoint, to score UTMOS as well.
    wvmos: A checkpoint, to score WV-MOS as well.
    """

    recogniser: str = WHISPER
    verifier: str = "resemblyzer"
    cache: Path = Path("runs/cache")
    device: str | None = None
    language: str = "en"
    utmos: str | None = None
    wvmos: str | None = None
    _languages: dict[str, tuple[Judge, Normaliser]] = field(default_factory=dict, init=False, repr=False)

    def method(self) -> dict[str, str]:
        """The choices that a reader of the scores needs to know."""
        names = ("recogniser", "language", "verifier", "utmos", "wvmos")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def key(self) -> list[object]:
        """Changes whenever a score could."""
        judges = (self._for(None)[0], self._verifier, self._tracker, *self._predictors.values())
        return [judge.key for judge in judges]

    def knows(self, language: str | None) -> bool:
        return language_code(language or self.language) in self._recogniser.languages

    def heard(self, waves: Sequence[Tensor], language: str | None = None) -> list[str]:
        """What the recogniser hears, as it writes it."""
        return self._cached(self._for(language)[0], waves)

    def normaliser(self, language: str | None = None) -> Normaliser:
        return self._for(language)[1]

    def normalised(self, text: str, language: str | None = None) -> str:
        return " ".join(self.normaliser(language).words(text))

    def transcripts(self, waves: Sequence[Tensor]) -> list[str]:
        """What the recogniser hears, normalised."""
        return [self.normalised(text) for text in self.heard(waves)]

    def embeddings(self, waves: Sequence[Tensor]) -> list[Vector]:
        """Unit-length speaker embeddings."""
        vectors = [np.array(vector, np.float32) for vector in self._cached(self._verifier, waves)]
        return [vector / (np.linalg.norm(vector) + np.float32(1e-20)) for vector in vectors]

    def opinion(self, predictor: str, wave: Tensor) -> float | None:
        """By `distillmos`, `dnsmos`, `utmos` or `wvmos`. None from one that was not asked for."""
        return self._cached(self._predictors[predictor], [wave])[0] if predictor in self._predictors else None

    def f0(self, wave: Tensor) -> Vector:
        return np.array(self._cached(self._tracker, [standardise(wave)])[0], np.float32)

    def _for(self, language: str | None) -> tuple[Judge, Normaliser]:
        code, recogniser = language_code(language or self.language), self._recogniser
        if code not in self._languages:
            self._languages[code] = recogniser.judge(code), Normaliser(code, recogniser.english)
        return self._languages[code]

    @cached_property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self.recogniser, language_code(self.language), choose_device(self.device))

    @cached_property
    def _verifier(self) -> Judge:
        return verifiers.verifier(self.verifier)

    @cached_property
    def _tracker(self) -> Judge:
        return Judge("SwiftF0", [release("swift-f0")], lambda: each(lambda wave: track(wave, "swiftf0")))

    @cached_property
    def _predictors(self) -> dict[str, Judge]:
        device = choose_device(self.device)
        judges = {"distillmos": naturalness.distillmos(device), "dnsmos": naturalness.dnsmos()}
        if self.utmos:
            judges["utmos"] = naturalness.utmos(self.utmos, device)
        if self.wvmos:
            judges["wvmos"] = naturalness.wvmos(self.wvmos, device)
        return judges

    @torch.no_grad()
    def _cached(self, judge: Judge, waves: Sequence[Tensor]) -> list[Any]:
        key = json.dumps(judge.key).encode()
        digests = [hashlib.sha256(key + wave.numpy().tobytes()).hexdigest() for wave in waves]
        paths = [self.cache / "scores" / digest[:2] / f"{digest[:32]}.json" for digest in digests]
        scores = {path: _kept(path) for path in paths}
        clips = dict(zip(paths, waves, strict=True))
        # Clips of like length go together, since a batch takes as long as its longest.
        pending = sorted((path for path in scores if scores[path] is None), key=lambda path: len(clips[path]))
        batches = [pending[start : start + _BATCH] for start in range(0, len(pending), _BATCH)]
        for batch in tqdm(batches, f"Running {judge.name}", disable=len(batches) < 2 or None, leave=False):
            for path, value in zip(batch, judge.score([clips[path] for path in batch]), strict=True):
                scores[path] = value
                with atomic(path) as partial:
                    partial.write_text(json.dumps(value))
        return [scores[path] for path in paths]


def _kept(path: Path) -> Any:
    """A cached score. One that a crash left empty or cut short counts as missing."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None
