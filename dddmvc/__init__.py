"""Zero-shot voice conversion: diffusion with time-reversed speaker fusion."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dddmvc.audio.encode import save
    from dddmvc.common.errors import InputError
    from dddmvc.conversion.converter import VoiceConverter
    from dddmvc.conversion.voice import Voice

__all__ = ["InputError", "Voice", "VoiceConverter", "save"]
_HOMES = {
    "InputError": "common.errors",
    "Voice": "conversion.voice",
    "VoiceConverter": "conversion.converter",
    "save": "audio.encode",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `dddmvc --help` does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
