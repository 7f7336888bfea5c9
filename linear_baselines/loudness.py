"""kNN-VC's loudness setting and voice detection: the two steps that need torchaudio."""

from typing import Any

import torch
from torch import Tensor

from dddmvc.audio.frames import HOP, SAMPLE_RATE
from dddmvc.audio.level import PEAK
from dddmvc.common.errors import SettingError, require_range
from dddmvc.conversion.source import Wave


def check_loudness(lufs: float | None) -> None:
    if lufs is not None:
        require_range("loudness in LUFS", lufs, -70, 0)
        _torchaudio("loudness")


def at_loudness(wave: Wave, rate: int, lufs: float) -> Wave:
    """In place, as far as the peak allows. Silence, and half a second or less, cannot be measured."""
    if wave.any() and len(wave) > rate / 2:
        measured = float(
            _torchaudio("loudness").loudness(torch.from_numpy(wave)[None], rate).nan_to_num(lufs)
        )
        wave *= min(10 ** ((lufs - measured) / 20), PEAK / float(abs(wave).max()))
    return wave


def speech_span(wave: Tensor) -> slice:
    """The frames left by SoX-style voice detection at each end, or all if it would leave none."""
    vad = _torchaudio("vad").vad
    start, end = len(wave) - len(vad(wave, SAMPLE_RATE)), len(vad(wave.flip(0), SAMPLE_RATE))
    return slice(start // HOP, end // HOP) if end // HOP > start // HOP else slice(None)


def _torchaudio(setting: str) -> Any:
    """Imported only when it is needed, since it fails to load beside another build of PyTorch."""
    try:
        from torchaudio import functional
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise SettingError(
            f"the {setting} setting needs a torchaudio that suits this PyTorch ({cause})"
        ) from None
    return functional
