"""Describing a network as JSON, and building it again from registered classes alone."""

import functools
import inspect
from typing import Any, TypeVar

from torch import nn

from dddmvc.errors import InputError

Spec = dict[str, Any]
Network = TypeVar("Network", bound=nn.Module)
_CLASSES: dict[str, type[nn.Module]] = {}


def storable(cls: type[Network]) -> type[Network]:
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


def describe(network: nn.Module) -> Spec:
    """The class name and constructor arguments of a `storable` network, nested."""
    cls, arguments = vars(network).get("_built_as", (None, {}))
    if cls is not type(network):
        raise InputError(f"{type(network).__name__} cannot be saved: decorate it with @storable")
    return {"class": cls.__name__} | {
        name: describe(value) if isinstance(value, nn.Module) else value for name, value in arguments.items()
    }


def build(spec: Spec) -> nn.Module:
    """The inverse of `describe`."""
    arguments = dict(spec)
    name = arguments.pop("class")
    if name not in _CLASSES:
        raise InputError(f"it names {name!r}, which is not a dddmvc network; import your own classes first")
    return _CLASSES[name](**{k: build(v) if isinstance(v, dict) else v for k, v in arguments.items()})
