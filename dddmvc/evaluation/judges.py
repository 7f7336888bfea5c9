"""What every scoring model has in common: where it comes from, and a key for its scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.errors import SettingError
from dddmvc.common.files import local
from dddmvc.data.cache import digest, identity
from dddmvc.features.content import quiet_transformers

Score = Callable[[list[Tensor]], list[Any]]
"""From clips at 16 kHz to a value for each that JSON can hold."""


@dataclass
class Judge:
    """A model that is loaded only when the cache lacks one of its scores.

    Attributes:
        name: What to call it in a message.
        key: All that its scores depend on besides the clip: its weights, settings and precision.
        load: Builds the function that scores.
    """

    name: str
    key: list[object]
    load: Callable[[], Score]

    @cached_property
    def score(self) -> Score:
        with loading(self.name):
            return self.load()


def each(score: Callable[[Tensor], Any]) -> Score:
    """One clip at a time, so that no score depends on padding."""
    return lambda waves: [torch.as_tensor(score(wave)).tolist() for wave in waves]


def at_least(wave: Tensor, seconds: float) -> Tensor:
    """Padded with silence, if it is shorter than a model can read."""
    return F.pad(wave, (0, max(0, round(seconds * SAMPLE_RATE) - len(wave))))


def at_peak(wave: Tensor) -> Tensor:
    """Scaled to a peak of 0.7, so that a system's level does not move its scores."""
    return 0.7 * wave / wave.abs().max().clamp(min=1e-9)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Report a model that cannot be had as one line."""
    try:
        with quiet_transformers():
            yield
    except (
        OSError,
        ValueError,
        EntryNotFoundError,
        HfHubHTTPError,
        onnx_errors.InvalidProtobuf,
        onnx_errors.InvalidArgument,
        onnx_errors.Fail,
    ) as error:
        raise SettingError(f"{name} cannot be loaded: {str(error).strip().splitlines()[0]}") from None


def contents(path: Path) -> str:
    """A digest of a file, or of the files directly in a folder."""
    if not path.is_dir():
        return identity(path)
    return digest([[file.name, identity(file)] for file in sorted(path.iterdir()) if file.is_file()])


def revision(model: str, file: str = "config.json") -> str:
    """What tells one set of weights from another: a folder's contents, or a Hub model's commit."""
    if local(model).is_dir():
        return contents(local(model))
    return f"{model}@{Path(hf_hub_download(model, file)).parent.name}"


def onnx_session(model: bytes | Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def release(package: str) -> str:
    """What tells apart the weights that come inside a package."""
    try:
        return f"{package}=={version(package)}"
    except PackageNotFoundError:
        raise ModuleNotFoundError(name=package.replace("-", "_")) from None
