"""Choosing a device, and the number format it runs fastest."""

import logging
from functools import cache
from typing import Literal, get_args

import torch

from dddmvc.common.errors import InputError, SettingError

Precision = Literal["auto", "float32", "bfloat16"]
UNUSABLE_GPU = (
    "PyTorch cannot use this machine's GPU, most likely because the driver is too old for its CUDA; "
    "install the PyTorch that matches the driver"
)
log = logging.getLogger(__name__)


def gpu_is_unusable() -> bool:
    """The driver counts its cards even when CUDA cannot start on them."""
    return not torch.cuda.is_available() and torch.cuda.device_count() > 0


@cache
def _default_device() -> str:
    if gpu_is_unusable():
        log.warning("%s. Running on the CPU.", UNUSABLE_GPU)
    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a CUDA card if there is one and otherwise the CPU."""
    if name is None or name == "auto":
        name = _default_device()
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name}: {str(error).splitlines()[0]}") from None


def native_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 instructions. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def use_bfloat16(precision: Precision, device: torch.device, trained_in_it: bool) -> bool:
    """`auto` takes bfloat16 only where it is both fast and known to suit the weights."""
    if precision not in get_args(Precision):
        raise SettingError(f"precision {precision!r} is not one of {', '.join(get_args(Precision))}")
    return trained_in_it and native_bfloat16(device) if precision == "auto" else precision == "bfloat16"
