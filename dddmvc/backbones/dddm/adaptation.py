"""Fitting the priors to one voice, in a few steps on its reference."""

from collections.abc import Callable

import torch
from torch import Tensor

from dddmvc.audio.frames import FRAMES_PER_CODE, full_mask
from dddmvc.backbones.dddm.priors import Attributes, Priors
from dddmvc.networks.speaker import Style

STEPS, RATE, CROPS, CROP_FRAMES = 40, 4e-4, 4, 96


def fit_priors(
    priors: Priors,
    parameters: list[Tensor],
    mel: Tensor,
    said: Attributes,
    style: Style,
    autocast: Callable[[], torch.autocast],
) -> None:
    """Train `parameters` so that the priors rebuild the reference's (1, T, M) mel better.

    Each crop is rebuilt with its own frames hidden from the attention, since at conversion
    time the reference will not hold the words being said.
    """
    optimiser = torch.optim.Adam([p.requires_grad_() for p in parameters], RATE, (0.8, 0.99), fused=True)
    codes, device = said.codes.shape[1], mel.device
    span = max(1, min(CROP_FRAMES // FRAMES_PER_CODE, codes // 2))
    generator = torch.Generator().manual_seed(0)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = RATE * min(1, (step + 1) / 3, 2 * (1 - step / STEPS))
        starts = torch.randint(codes - span + 1, (CROPS, 1), generator=generator).to(device)
        frames = starts * FRAMES_PER_CODE + torch.arange(span * FRAMES_PER_CODE, device=device)
        crop_codes = said.codes[0, starts + torch.arange(span, device=device)]
        crops = Attributes(said.content[0, frames], crop_codes, said.contour[0, frames], full_mask(frames))
        elsewhere = style.mask.repeat(CROPS, 1).scatter(1, frames, False)
        with autocast():
            rebuilt = priors(crops, style._replace(mask=elsewhere, readout=None)).sum(0)
        optimiser.zero_grad()
        (rebuilt - mel[0, frames]).abs().mean().backward()
        optimiser.step()
