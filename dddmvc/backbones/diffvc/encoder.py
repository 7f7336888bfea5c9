"""The average-voice encoder: a Transformer and a post-net, from any speaker's mel to Z."""

from collections.abc import Callable, Iterator
from itertools import chain

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.backbones.batch import Batch, Speech
from dddmvc.backbones.diffvc.targets import AverageVoice, UnitTemplates, average_templates, gathered
from dddmvc.features.alignments import MAX_PHONES
from dddmvc.features.mel import N_MELS
from dddmvc.networks.layers import FrameConv, zeroed
from dddmvc.networks.registry import storable
from dddmvc.networks.unet import Block

_HEADS, _WINDOW, _EPSILON = 2, 4, 1e-4


class RelativeAttention(nn.Module):
    """Self-attention over (B, T, C) whose keys and values know offsets of up to four frames."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.offset_keys, self.offset_values = (
            nn.Parameter(torch.randn(1, 2 * _WINDOW + 1, width // _HEADS) * (width // _HEADS) ** -0.5)
            for _ in range(2)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (
            rearrange(project(frames), "b t (h c) -> b h t c", h=_HEADS)
            for project in (self.query, self.key, self.value)
        )
        place = torch.arange(frames.shape[1], device=frames.device)
        offsets = torch.arange(-_WINDOW, _WINDOW + 1, device=frames.device)
        neighbours = place[:, None] + offsets
        inside = (neighbours >= 0) & (neighbours < len(place))
        index = neighbours.clamp(0, len(place) - 1).expand(*q.shape[:3], -1)
        logits = (q @ k.mT).scatter_add(-1, index, q @ self.offset_keys.mT * inside) / q.shape[-1] ** 0.5
        weights = self.dropout(logits.masked_fill(~mask[:, None, None], -torch.inf).softmax(-1))
        heads = weights @ v + (weights.gather(-1, index) * inside) @ self.offset_values
        attended: Tensor = self.out(rearrange(heads, "b h t c -> b t (h c)"))
        return attended


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.attention = RelativeAttention(width, dropout)
        self.expand, self.contract = FrameConv(width, 4 * width, 3), FrameConv(4 * width, width, 3)
        self.first_norm, self.second_norm = (nn.LayerNorm(width, _EPSILON) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        h = self.first_norm(frames + self.dropout(self.attention(frames, mask)))
        fed = self.contract(self.dropout(self.expand(h, mask).relu()), mask)
        result: Tensor = self.second_norm(h + self.dropout(fed))
        return result


class PostNet(nn.Module):
    """One residual block over the (B, T, M) mel as a plane."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed, self.shortcut, self.out = (
            nn.Conv2d(1, width, 1),
            nn.Conv2d(width, width, 1),
            nn.Conv2d(width, 1, 1),
        )
        self.first, self.second = Block(width, width, 7), Block(width, width, 7)

    def forward(self, mel: Tensor, mask: Tensor) -> Tensor:
        plane, mask = self.embed(mel.mT[:, None]), mask[:, None, None]
        refined: Tensor = self.out(self.shortcut(plane) + self.second(self.first(plane, mask), mask))[:, 0].mT
        return refined


@storable
class AverageVoiceEncoder(AverageVoice):
    """It learns the templates of phones if the data have alignments, and otherwise those of k-means units.

    Args:
        width: Of the Transformer.
        layers: Its layers.
        postnet_width: Channels of the post-net.
        dropout: In the Transformer.
        units: How many stand in for phones when there are no alignments.
    """

    stage = "average_voice"
    needs_content = False
    _targets: Callable[[Batch], tuple[Speech, Tensor, Tensor]]
    """A batch's speech, its (B, T, M) average voice, and where that is known. Only training has it."""

    def __init__(
        self,
        width: int = 192,
        layers: int = 6,
        postnet_width: int = 128,
        dropout: float = 0.1,
        units: int = 100,
    ) -> None:
        super().__init__()
        self.units = units
        self.embed = nn.Linear(N_MELS, width)
        self.prenet = nn.ModuleList(FrameConv(width, width, 5) for _ in range(3))
        self.prenet_norms = nn.ModuleList(nn.LayerNorm(width, _EPSILON) for _ in range(3))
        self.prenet_out = zeroed(nn.Linear(width, width))
        self.layers = nn.ModuleList(Layer(width, dropout) for _ in range(layers))
        self.out = nn.Linear(width, N_MELS)
        self.postnet = PostNet(postnet_width)

    def forward(self, speech: Speech) -> Tensor:
        prior: Tensor = self.postnet(self.coarse(speech.mel, speech.mask), speech.mask).float()
        return prior

    def coarse(self, mel: Tensor, mask: Tensor) -> Tensor:
        """(B, T, M) -> (B, T, M), before the post-net."""
        h = p = self.embed(mel)
        for conv, norm in zip(self.prenet, self.prenet_norms, strict=True):
            p = F.dropout(norm(conv(p, mask)).relu(), 0.5, self.training)
        h = h + self.prenet_out(p)
        for layer in self.layers:
            h = layer(h, mask)
        coarse: Tensor = self.out(h)
        return coarse

    def survey(self, batches: Iterator[Batch]) -> None:
        first = next(batches)
        aligned, device = "phones" in first.tensors, first.tensors["mask"].device
        sounds, mel, speakers = gathered(chain([first], batches), aligned)
        if aligned:
            templates, users = (x.to(device) for x in average_templates(sounds, mel, speakers, MAX_PHONES))

            def targets(batch: Batch) -> tuple[Speech, Tensor, Tensor]:
                phones = batch.tensors["phones"]
                return batch.hear(content=False)[0].speech, templates[phones], users[phones] > 0
        else:
            units = UnitTemplates(sounds.shape[1], self.units).to(device)
            units.fit(sounds, mel, speakers)

            def targets(batch: Batch) -> tuple[Speech, Tensor, Tensor]:
                speech = batch.hear()[0].speech
                return speech, units(speech), speech.mask

        self._targets = targets

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        speech, target, known = self._targets(batch)
        return {"average_voice": batch.mean(self.frame_loss(speech, target), known)}

    def frame_loss(self, speech: Speech, target: Tensor) -> Tensor:
        """(B, T) squared errors of Z."""
        return (self.forward(speech) - target).square().mean(-1)

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        speech, target, _ = self._targets(batch)
        return {"source": speech.mel[0], "target": target[0], "average_voice": self(speech)[0]}
