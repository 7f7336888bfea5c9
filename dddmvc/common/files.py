"""Writing files safely: never over an input, and so that a reader sees all of one or none of it."""

import os
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dddmvc.common.errors import InputError

PathLike = str | os.PathLike[str]


def local(path: PathLike) -> Path:
    """The path with a leading `~` expanded. `~take.wav`, which names no user, stays as it is."""
    return Path(os.path.expanduser(path))


def place(path: PathLike) -> Path:
    """The same for two paths that may be one file: through links, and on disks that ignore case."""
    return Path(unicodedata.normalize("NFC", os.path.realpath(local(path))).casefold())


class Guard:
    """Keeps a command from writing over a file that it reads, or from writing one file twice.

    A command names all the files that it reads, then claims each output before it writes any.
    """

    def __init__(self, inputs: Iterable[PathLike]) -> None:
        self._inputs = {place(file): file for file in inputs}
        self._outputs: dict[Path, PathLike] = {}

    def claim(self, output: PathLike, source: PathLike | None = None) -> None:
        """Reserve a file for what is made of `source`, or a folder with everything below it."""
        target = place(output)
        if target in self._inputs:
            raise InputError(f"{output}: not written, because it is an input")
        if target in self._outputs:
            raise InputError(
                f"{output}: not written, because it is already the output for {self._outputs[target]}"
            )
        if os.path.isdir(local(output)):
            for where, file in self._inputs.items():
                if where.is_relative_to(target):
                    raise InputError(f"{output}: not written, because it holds the input {file}")
        self._outputs[target] = source or output


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden sibling of `path`, which replaces `path` if the block succeeds."""
    path = local(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
