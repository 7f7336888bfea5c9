"""Checking settings against what takes them, before any work is done."""

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from dddmvc.common.errors import SettingError


def parameters(function: Any) -> dict[str, Any]:
    """The type of each setting that a class or function names. A class may add more in `options`."""
    named = inspect.signature(function).parameters.values()
    own = {p.name: p.annotation for p in named if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return own | dict(getattr(function, "options", {}))


def takes(kind: type, name: str) -> bool:
    """A class with `**settings` and no `options` takes anything, and checks for itself."""
    open_ended = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(kind).parameters.values())
    return name in parameters(kind) or (open_ended and not hasattr(kind, "options"))


def check(kind: type, settings: Mapping[str, Any]) -> None:
    types = parameters(kind)
    for name, value in settings.items():
        if not takes(kind, name):
            hint = f"; did you mean {close[0]}?" if (close := get_close_matches(name, types, 1)) else ""
            raise SettingError(f"{kind.__name__} has no setting called {name}{hint}")
        if not _fits(value, types.get(name)):
            expected = inspect.formatannotation(types[name])
            raise SettingError(f"{kind.__name__}'s setting {name} takes {expected}, not {value!r}")


def _fits(value: Any, kind: Any) -> bool:
    """Only the types that YAML has are judged."""
    if get_origin(kind) in (Union, UnionType):
        return any(_fits(value, one) for one in get_args(kind))
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (bool, int, float, str, NoneType):
        return isinstance(value, (int, float) if kind is float else kind)
    return True
