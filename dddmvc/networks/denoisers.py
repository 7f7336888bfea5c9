"""What a denoiser is given, and the 1-D denoiser of the small presets."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.networks.layers import ConvNeXt, time_embedding, zeroed
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import Style

_FLAG = 10.0  # One input among hundreds has to be loud to be heard early in training.


class Conditions(NamedTuple):
    """Attributes:
    prior: (B, T, M), the branch's own.
    total: (B, T, M), the sum of every branch's prior.
    style: The wanted voice.
    t: (B,) diffusion times.
    mask: (B, T).
    mixed: (B,), true where the priors were made in another voice. None without prior mixup.
    content: (B, T, D), for the denoisers that read it.
    """

    prior: Tensor
    total: Tensor
    style: Style
    t: Tensor
    mask: Tensor
    mixed: Tensor | None = None
    content: Tensor | None = None


class Denoiser(nn.Module):
    """Maps one branch's noisy state (B, T, M) to its term of the score or velocity, (B, T, M)."""

    told_of_mixup = False
    needs_content = False

    def forward(self, noisy: Tensor, given: Conditions) -> Tensor:
        raise NotImplementedError


@storable
class ConvDenoiser(Denoiser):
    """ConvNeXt blocks along time that also attend to the reference's frames.

    It is told when the priors are mixed up. Left to guess, it takes them all for wrong, and pulls every
    voice towards the average one. With a `content_width` it also reads the content, and finds the
    reference's frames by theirs. With `style_only`, all that it knows of the voice is S.
    """

    told_of_mixup = True

    def __init__(
        self,
        width: int = 128,
        blocks: int = 3,
        attend_before: tuple[int, ...] = (1,),
        style_width: int = 128,
        content_width: int = 0,
        style_only: bool = False,
    ) -> None:
        super().__init__()
        self.width, self.needs_content = width, bool(content_width)
        self.embed = nn.Linear(3 * N_MELS, width)
        self.embed_memory = None if style_only else nn.Linear(style_width + N_MELS, width)
        self.embed_content = nn.Linear(content_width, width) if content_width else None
        self.condition = nn.Sequential(nn.Linear(width + style_width + 1, width), nn.GELU())
        self.blocks = ConvNeXt(width, blocks, width, () if style_only else attend_before)
        self.out = zeroed(nn.Linear(width, 2 * N_MELS))

    def forward(self, noisy: Tensor, given: Conditions) -> Tensor:
        style = given.style
        centred = given.total if self.embed_memory is None else given.total - style.mean_mel[:, None]
        h = self.embed(torch.cat([noisy, given.prior / MEL_SPREAD, centred / MEL_SPREAD], -1))
        # The paper's fastest sinusoids would only be noise to a network this small.
        time = time_embedding(given.t / 50, self.width)
        flag = torch.zeros_like(given.t) if given.mixed is None else _FLAG * given.mixed
        condition = self.condition(torch.cat([time, style.vector, flag[:, None]], 1))
        memory = None if self.embed_memory is None else self.embed_memory(style.frames)
        if self.embed_content is not None:
            assert given.content is not None
            h = h + self.embed_content(F.layer_norm(given.content, given.content.shape[-1:]))
            if memory is not None:
                memory = memory + self.embed_content(F.layer_norm(style.content, style.content.shape[-1:]))
        h = self.blocks(h, given.mask, condition, memory, style.mask)
        offset, gain = self.out(h).float().chunk(2, -1)
        return torch.addcmul(offset, gain, noisy)
