"""Speech recognisers: Whisper, and CTC models such as wav2vec 2.0."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.devices import native_bfloat16
from dddmvc.common.errors import SettingError
from dddmvc.common.files import local
from dddmvc.evaluation.judges import Judge, Score, at_least, loading, revision
from dddmvc.features.content import quiet_transformers

WHISPER = "openai/whisper-base"
_WINDOW = 30


class Recogniser:
    """A CTC model cannot be told a language, so it is taken to know `language` and no other."""

    def __init__(self, name: str, language: str, device: torch.device) -> None:
        from transformers import AutoConfig, GenerationConfig

        self.name, self.device = f"recogniser {name}", device
        self._model = str(local(name))
        with loading(self.name):
            self._revision = revision(name)
            self._is_whisper = AutoConfig.from_pretrained(self._model).model_type == "whisper"
            self.languages = {language}
            if self._is_whisper:
                tokens = getattr(GenerationConfig.from_pretrained(self._model), "lang_to_id", None)
                self.languages = {token.strip("<|>") for token in tokens or ["en"]}
        if language not in self.languages:
            raise SettingError(f"{self.name} does not know the language {language!r}")
        self._dtype = torch.bfloat16 if self._is_whisper and native_bfloat16(device) else torch.float32

    def judge(self, language: str) -> Judge:
        def load() -> Score:
            return partial(self._transcribe, self._whisper, language) if self._is_whisper else self._ctc()

        return Judge(self.name, [self._revision, str(self._dtype), language], load)

    @cached_property
    def english(self) -> Callable[[str], str]:
        """Whisper's normaliser for every recogniser, so that their error rates can be compared."""
        from transformers import WhisperTokenizer

        with loading(f"the text normaliser of {WHISPER}"):
            tokenizer: Any = WhisperTokenizer.from_pretrained(self._model if self._is_whisper else WHISPER)
        return lambda text: str(tokenizer.normalize(text))

    def _ctc(self) -> Score:
        from transformers import pipeline

        how: dict[str, Any] = {"device": self.device, "dtype": self._dtype, "chunk_length_s": _WINDOW}
        hear: Any = pipeline("automatic-speech-recognition", self._model, **how)
        return lambda waves: [hear(at_least(wave, 0.25).numpy())["text"] for wave in waves]

    @cached_property
    def _whisper(self) -> tuple[Any, Any]:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        model: Any = WhisperForConditionalGeneration.from_pretrained(self._model, dtype=self._dtype)
        return WhisperProcessor.from_pretrained(self._model), model.to(self.device)

    def _transcribe(self, whisper: tuple[Any, Any], language: str, waves: list[Tensor]) -> list[str]:
        (processor, model), seconds = whisper, max(map(len, waves)) / SAMPLE_RATE
        long = seconds > _WINDOW
        if long and len(waves) > 1:
            return [text for wave in waves for text in self._transcribe(whisper, language, [wave])]
        inputs = processor(
            [wave.numpy() for wave in waves],
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            truncation=not long,
        )
        options: dict[str, Any] = {"language": language} if model.generation_config.is_multilingual else {}
        # On gibberish Whisper repeats itself to the end of its window. Nobody speaks that fast,
        # though other scripts take several tokens a letter.
        fastest = 10 if language == "en" else 40
        most = min(20 + int(fastest * seconds), model.config.max_target_positions - 8)
        options |= {"return_timestamps": True} if long else {"max_new_tokens": most}
        with quiet_transformers():
            tokens = model.generate(inputs.input_features.to(model.device, model.dtype), **options)
        texts = processor.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [text.strip() for text in texts]
