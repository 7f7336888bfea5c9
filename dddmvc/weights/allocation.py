"""Building the network that a header describes, without trusting the sizes that it gives."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dddmvc.common.errors import InputError
from dddmvc.networks.registry import Spec, build

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.arange)
_SLACK, _LEAST_COST = 2**24, 2**12


def build_for(spec: Spec, tensors: Mapping[str, Tensor]) -> nn.Module:
    """A network to load `tensors` into. The caller's random state is left as it was."""
    budget = _Budget(_SLACK + 2 * sum(max(tensor.numel(), _LEAST_COST) for tensor in tensors.values()))
    try:
        with torch.random.fork_rng([]), budget:
            return build(spec)
    except (RuntimeError, AssertionError, ArithmeticError, IndexError) as error:
        raise InputError(f"damaged: its header describes no network ({str(error).splitlines()[0]})") from None


class _Budget(TorchFunctionMode):
    """Refuses, before it is made, the tensor that would exceed so many elements in all.

    A trial build on the meta device would take as long again, and would never end for a billion blocks.
    """

    def __init__(self, elements: int) -> None:
        super().__init__()
        self.left = elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            self.left -= max(math.prod(shape), _LEAST_COST)
            if self.left < 0:
                raise InputError("damaged: its header describes a network far larger than its tensors")
        return func(*args, **(kwargs or {}))
