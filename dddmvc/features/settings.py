"""The settings that decide what the features are. Caches and saved models record them."""

from dataclasses import dataclass
from typing import Literal

PitchTracker = Literal["swiftf0", "yaapt"]


@dataclass(frozen=True)
class Features:
    """Where content and pitch come from.

    Args:
        encoder: A Hugging Face name or a local folder holding a Whisper, wav2vec 2.0, XLS-R or WavLM model.
        block: The transformer block whose output is the content, counted from 1.
        pitch_tracker: The F0 tracker.
    """

    encoder: str = "facebook/wav2vec2-base-960h"
    block: int = 8
    pitch_tracker: PitchTracker = "swiftf0"
