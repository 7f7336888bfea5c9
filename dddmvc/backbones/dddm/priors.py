"""The source prior Z_src, made from pitch, and the filter prior Z_ftr, made from content.

Their sum is the first estimate of the log-mel.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import FRAMES_PER_CODE
from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.networks.layers import ConvNeXt, zeroed
from dddmvc.networks.pitch_cues import PitchCues
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import Style
from dddmvc.networks.wavenet import WaveNet


class Attributes(NamedTuple):
    """What is said and how: content (B, T, D), codes (B, T / 4), contour (B, T, 4, 2), mask."""

    content: Tensor
    codes: Tensor
    contour: Tensor
    mask: Tensor

    def frame_codes(self) -> Tensor:
        """(B, T): the pitch code that each frame falls under."""
        return self.codes.repeat_interleave(FRAMES_PER_CODE, 1)


Priors = Callable[[Attributes, Style], Tensor]
"""Gives Z_src and Z_ftr, as (2, B, T, M)."""


class PriorOutput(NamedTuple):
    """A prior (B, T, M), and the hidden frames (B, T, C) that its last layer reads."""

    mel: Tensor
    hidden: Tensor


class Prior(nn.Module):
    needs_pitch = False

    def forward(self, said: Attributes, style: Style) -> PriorOutput:
        raise NotImplementedError


@storable
class WaveNetSourcePrior(Prior):
    """The paper's source encoder, which sees the pitch codes alone."""

    def __init__(self, codes: int = 20, width: int = 128, layers: int = 8, style_width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Embedding(codes, width)
        self.wavenet = WaveNet(width, layers, style_width)

    def forward(self, said: Attributes, style: Style) -> PriorOutput:
        return PriorOutput(*self.wavenet(self.embed(said.frame_codes()), style.vector, said.mask))


@storable
class WaveNetFilterPrior(Prior):
    """The paper's filter encoder."""

    def __init__(
        self, content_width: int = 1024, width: int = 128, layers: int = 8, style_width: int = 256
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(content_width, width)
        self.wavenet = WaveNet(width, layers, style_width)

    def forward(self, said: Attributes, style: Style) -> PriorOutput:
        return PriorOutput(*self.wavenet(self.embed(said.content).relu(), style.vector, said.mask))


@storable
class ConvSourcePrior(Prior):
    """Reads the codes and the continuous contour, and sets the depth of the harmonic comb."""

    needs_pitch = True

    def __init__(self, codes: int = 20, width: int = 96, blocks: int = 2, style_width: int = 128) -> None:
        super().__init__()
        self.cues = PitchCues()
        self.embed_codes = nn.Embedding(codes, width)
        nn.init.normal_(self.embed_codes.weight, std=0.1)
        self.embed_cues = nn.Linear(PitchCues.width, width)
        self.blocks = ConvNeXt(width, blocks, style_width)
        self.out = zeroed(nn.Linear(width, 2 * N_MELS))

    def forward(self, said: Attributes, style: Style) -> PriorOutput:
        cues = self.cues(said.contour, said.mask)
        h = self.embed_cues(cues)
        h = self.blocks(h + self.embed_codes(said.frame_codes()).to(h.dtype), said.mask, style.vector)
        offset, depth = self.out(h).float().chunk(2, -1)
        return PriorOutput(torch.addcmul(offset, 1 + depth, cues[..., :N_MELS]), h)


@storable
class ConvFilterPrior(Prior):
    """Reads the content, and looks up how the reference sounds where its content is alike.

    With `style_only`, all that it knows of the voice is S.
    """

    def __init__(
        self,
        content_width: int = 768,
        width: int = 256,
        blocks: int = 5,
        attend_before: tuple[int, ...] = (1, 3),
        style_width: int = 128,
        style_only: bool = False,
    ) -> None:
        super().__init__()
        self.embed_content = nn.Linear(content_width, width)
        self.embed_memory = None if style_only else nn.Linear(style_width + N_MELS, width)
        self.blocks = ConvNeXt(width, blocks, style_width, () if style_only else attend_before)
        self.out = zeroed(nn.Linear(width, N_MELS))

    def forward(self, said: Attributes, style: Style) -> PriorOutput:
        if self.embed_memory is None:
            h = self.blocks(self._embed(said.content), said.mask, style.vector)
            return PriorOutput(MEL_SPREAD * self.out(h).float(), h)
        memory = self._embed(style.content) + self.embed_memory(style.frames)
        h = self.blocks(self._embed(said.content), said.mask, style.vector, memory, style.mask)
        return PriorOutput(style.mean_mel[:, None] + MEL_SPREAD * self.out(h).float(), h)

    def _embed(self, content: Tensor) -> Tensor:
        embedded: Tensor = self.embed_content(F.layer_norm(content, content.shape[-1:]))
        return embedded
