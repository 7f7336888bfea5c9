"""One pass of the paper's U-Net over 5 s, with each part of `fast_unet` left out in turn."""

import copy
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

from benchmarks.baseline import slow_down, undo
from benchmarks.common import seconds
from dddmvc.audio.frames import full_mask
from dddmvc.common.devices import choose_device, native_bfloat16
from dddmvc.networks import SpeakerEncoder, UNet, fast_unet
from dddmvc.networks.denoisers import Conditions
from dddmvc.networks.speaker import Reference

CHANGES: dict[str, Callable[[nn.Module], object]] = {
    "Accelerated": lambda unet: None,
    "With PyTorch's mish": lambda unet: undo(unet, fast_unet.QuickMishBlock),
    "With every cell through attention": lambda unet: undo(unet, fast_unet.PooledAttention),
    "With the condition convolved in every cell": lambda unet: undo(unet, fast_unet.FoldedResidual),
    "Plain": slow_down,
}


@torch.no_grad()
def run(options: Namespace) -> Iterator[list[str]]:
    device = choose_device(options.device)
    types = [torch.float32, torch.bfloat16][: 1 + native_bfloat16(device)]
    yield ["U-Net", *(f"{str(dtype).removeprefix('torch.')}, s" for dtype in types)]
    fast, mel = UNet().to(device), torch.randn(1, 252, 80, device=device)
    fast_unet.accelerate(fast, padded=False)
    style = SpeakerEncoder().to(device)(Reference(mel, mel, full_mask(mel)))
    given = Conditions(mel, mel, style, mel.new_full([1], 0.5), full_mask(mel))
    for name, change in CHANGES.items():
        if re.search(options.only, name):
            times = []
            for dtype in types:
                change(unet := copy.deepcopy(fast).to(dtype))
                with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                    times.append(seconds(partial(unet, mel, given), 3, warm_up=True))
            yield [name, *(f"{time:.3f}" for time in times)]
