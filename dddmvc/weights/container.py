"""The one file format: safetensors whose metadata holds a versioned JSON header."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from dddmvc.common.errors import InputError
from dddmvc.common.files import PathLike, atomic, local

FORMAT = 2
_MAX_HEADER_BYTES = 100_000_000
Header = dict[str, Any]


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """CRC-32 of the tensors' bytes, in the order of their names."""
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def write(path: PathLike, kind: str, header: Header, tensors: Mapping[str, Tensor]) -> None:
    plain = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    header = {"format": FORMAT, "kind": kind, "checksum": checksum(plain), **header}
    with atomic(path) as partial:
        partial.write_bytes(save(plain, {"dddmvc": json.dumps(header)}))


def read_header(path: PathLike) -> Header:
    with _blaming(path, "dddmvc"):
        return _header(path)


@contextmanager
def reading(
    path: PathLike, kind: str, formerly: str | None = None
) -> Iterator[tuple[Header, dict[str, Tensor]]]:
    """Yield a file's header and tensors. Whatever is wrong with them is reported under its name."""
    with _blaming(path, kind):
        if not local(path).is_file():
            raise InputError(f"no such {kind} file")
        header = _header(path)
        if header["kind"] not in (kind, formerly or kind):
            raise InputError(f"it holds a {header['kind']}, not a {kind}")
        tensors = {name: tensor.clone() for name, tensor in sorted(load(local(path).read_bytes()).items())}
        if checksum(tensors) != header["checksum"]:
            raise InputError("damaged: the tensors do not match their checksum")
        yield header, tensors


def _header(path: PathLike) -> Header:
    with local(path).open("rb") as file:  # `safe_open` takes only names that are UTF-8.
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
        metadata = dict(json.loads(file.read(length))).get("__metadata__") or {}
    if "dddmvc" not in metadata:
        raise InputError("not a file that dddmvc saved")
    header: Header = json.loads(metadata["dddmvc"])
    if header["format"] > FORMAT:
        raise InputError(f"format {header['format']} needs a newer dddmvc")
    return header


@contextmanager
def _blaming(path: PathLike, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged or not a {kind} file ({error})") from None
