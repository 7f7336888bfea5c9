"""Hiding a crop's voice from its content, by the network's own conversion of it."""

import torch
from torch import Tensor

from dddmvc.backbones.batch import Batch, Heard, take
from dddmvc.backbones.dddm.priors import Attributes, Priors
from dddmvc.features.augment import Warp, revoiced, uniform
from dddmvc.features.pitch import LOWEST_HZ
from dddmvc.networks.speaker import Style


@torch.no_grad()
def self_converted(priors: Priors, crop: Heard, said: Attributes, style: Style, batch: Batch) -> Tensor:
    """The content of each crop once it has been moved to the next item's voice and pitch.

    The move is a filter, the difference between the priors in the two voices, so most of their errors
    cancel. It grows as the network learns, and always hides what the network knows of a voice.
    """
    assert crop.spectrum is not None
    draw, others = batch.draw, torch.arange(len(crop.mel), device=crop.mel.device).roll(1)
    style = style._replace(readout=None)  # Only some items have one.
    own, other = (priors(said, voice).sum(0) for voice in (style, take(style, others)))
    with torch.autocast(own.device.type, enabled=False):
        # Part of what the priors miss is the speaker's own, so a random share of it goes too.
        own = own.lerp(crop.mel, draw(torch.rand, 1)[..., None])
        strength = uniform(draw, 0.6, 1.2)
        mask, log_hz = said.mask, said.contour[..., 0].clamp(min=LOWEST_HZ).log().mean(2)
        pitch = (log_hz * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        ratio = (strength * (pitch[others] - pitch)).clamp(-0.7, 0.7).exp()
        change = strength[..., None] * (other - own) * mask[..., None]
        moved = Warp.draw(draw, 1.0, 0.5)(revoiced(crop.spectrum.abs(), change, ratio))
        moved *= crop.spectrum.abs().norm(dim=(1, 2), keepdim=True) / moved.norm(dim=(1, 2), keepdim=True)
        return batch.encoder().from_spectrum(torch.polar(moved, crop.spectrum.angle()), mask)
