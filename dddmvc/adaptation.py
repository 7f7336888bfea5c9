"""Fitting the priors to one voice, in a few steps on its reference."""

import copy

import torch
from torch import Tensor

from dddmvc.audio.frames import FRAMES_PER_CODE, full_mask
from dddmvc.model import DDDM
from dddmvc.networks.priors import Speech
from dddmvc.networks.speaker import Style

STEPS, RATE, CROPS, CROP_FRAMES = 40, 4e-4, 4, 96


def adapted_parameters(dddm: DDDM) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in dddm.named_parameters() if "_prior." in name}


def adaptable(dddm: DDDM) -> DDDM:
    """A copy that shares the denoisers, which are most of the weights and are not adapted."""
    return copy.deepcopy(dddm, {id(denoiser): denoiser for denoiser in dddm.denoisers})


def adapt(dddm: DDDM, mel: Tensor, speech: Speech, style: Style, bfloat16: bool) -> dict[str, Tensor]:
    """What to add to `dddm`'s parameters so that its priors rebuild the reference better.

    Each crop is rebuilt with its own frames hidden from the attention, since at conversion
    time the reference will not hold the words being said. `dddm` itself is not changed.

    Args:
        dddm: The base model.
        mel: (1, T, M), the reference's log-mel.
        speech: The reference.
        style: Its style.
        bfloat16: Whether to compute in it.
    """
    tuned = adaptable(dddm)
    named = {name: p.requires_grad_() for name, p in adapted_parameters(tuned).items()}
    optimiser = torch.optim.Adam(named.values(), RATE, (0.8, 0.99), fused=True)
    codes, device = speech.codes.shape[1], mel.device
    span = max(1, min(CROP_FRAMES // FRAMES_PER_CODE, codes // 2))
    generator = torch.Generator().manual_seed(0)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = RATE * min(1, (step + 1) / 3, 2 * (1 - step / STEPS))
        starts = torch.randint(codes - span + 1, (CROPS, 1), generator=generator).to(device)
        frames = starts * FRAMES_PER_CODE + torch.arange(span * FRAMES_PER_CODE, device=device)
        crop_codes = speech.codes[0, starts + torch.arange(span, device=device)]
        crops = Speech(speech.content[0, frames], crop_codes, speech.contour[0, frames], full_mask(frames))
        elsewhere = style.mask.repeat(CROPS, 1).scatter(1, frames, False)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            priors = tuned.priors(crops, style._replace(mask=elsewhere, readout=None))
        optimiser.zero_grad()
        (priors.sum(0) - mel[0, frames]).abs().mean().backward()
        optimiser.step()
    return {name: (p.detach() - dddm.get_parameter(name)).cpu().half() for name, p in named.items()}
