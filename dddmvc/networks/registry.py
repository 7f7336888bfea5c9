"""Describing a network as JSON, and building it again from registered classes alone."""

import functools
import inspect
from typing import Any, cast

from torch import nn

from dddmvc.common.errors import InputError

Spec = dict[str, Any]
_CLASSES: dict[str, type[nn.Module]] = {}
_PLUGIN = "from plug-in"


def storable[Network: nn.Module](cls: type[Network]) -> type[Network]:
    """Register a class, and make its instances remember the arguments they were built with."""
    construct, signature = cls.__init__, inspect.signature(cls.__init__)
    if (owner := _CLASSES.get(cls.__name__, cls).__module__) != cls.__module__:
        raise InputError(f"{cls.__name__} cannot be saved: {owner} has a network of that name")

    @functools.wraps(construct)
    def remembering(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= arguments.pop(name)
        del arguments["self"]
        self._built_as = cls, arguments

    setattr(cls, "__init__", remembering)  # noqa: B010
    _CLASSES[cls.__name__] = cls
    return cls


def attach(network: nn.Module, name: str, part: nn.Module) -> None:
    """Give a `storable` network a part, as if its constructor's argument `name` had been that."""
    setattr(network, name, part)
    _arguments(network)[name] = part


def registered() -> dict[str, type[nn.Module]]:
    return dict(_CLASSES)


def describe(network: nn.Module) -> Spec:
    """The class name and constructor arguments of a `storable` network, nested, and its plug-in."""
    cls = type(network)
    origin = {} if cls.__module__.startswith("dddmvc.") else {_PLUGIN: cls.__module__}
    arguments = _arguments(network).items()
    return (
        {"class": cls.__name__}
        | origin
        | {k: describe(v) if isinstance(v, nn.Module) else v for k, v in arguments}
    )


def build(spec: Spec) -> nn.Module:
    """The inverse of `describe`. It imports nothing."""
    arguments = dict(spec)
    name, plugin = arguments.pop("class"), arguments.pop(_PLUGIN, None)
    if name not in _CLASSES and plugin:
        raise InputError(f"its {name!r} is from the plug-in {plugin!r}; give that file or module as --plugin")
    if name not in _CLASSES:
        raise InputError(f"it names {name!r}, which is not a dddmvc network; give its module as --plugin")
    nested = {k: build(v) for k, v in arguments.items() if isinstance(v, dict) and "class" in v}
    return _CLASSES[name](**arguments | nested)


def _arguments(network: nn.Module) -> dict[str, Any]:
    cls, arguments = vars(network).get("_built_as", (None, {}))
    if cls is not type(network):
        raise InputError(f"{type(network).__name__} cannot be saved: decorate it with @storable")
    return cast(dict[str, Any], arguments)
