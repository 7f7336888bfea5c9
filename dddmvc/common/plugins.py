"""Importing the user's own code, which registers its networks and metrics as it runs."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable

from dddmvc.common.errors import SettingError
from dddmvc.common.files import local

LOADED: list[str] = []
"""As they were given, for a new process to load too."""


def load_plugins(names: Iterable[str]) -> None:
    """Each is a module's name or a Python file, which becomes the module of its own name."""
    for name in names:
        if name.endswith(".py"):
            _import_file(name)
        else:
            _import_module(name)
        if name not in LOADED:
            LOADED.append(name)


def _import_file(name: str) -> None:
    """Its folder joins the path, as a script's does, so that it can import the files beside it."""
    path = local(name).resolve()
    if not path.is_file():
        raise SettingError(f"plug-in {name}: no such file")
    if "." in path.stem:
        raise SettingError(f"plug-in {name}: a module's name cannot hold a dot; rename the file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    found = importlib.util.find_spec(path.stem)
    if found is None or not found.origin or local(found.origin).resolve() != path:
        raise SettingError(f"plug-in {name}: there is already a module called {path.stem}; rename the file")
    importlib.import_module(path.stem)


def _import_module(name: str) -> None:
    if not all(part.isidentifier() for part in name.split(".")):
        raise SettingError(f"plug-in {name}: neither a module's name nor a file ending in .py")
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise SettingError(f"plug-in {name}: no such module; for a file, give its path with .py") from None
