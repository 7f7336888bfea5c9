"""The speaker encoder: one style encoder, run on speech and on its time reversal (REWIND)."""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import HOP
from dddmvc.common.errors import InputError
from dddmvc.features.mel import MEL_SPREAD, N_MELS
from dddmvc.networks.layers import Attention, FrameConv, masked_mean, zeroed
from dddmvc.networks.registry import storable

Fusion = Literal["forward", "reversed", "fixed", "learned", "cross_attention"]


class Reference(NamedTuple):
    """Speech in the wanted voice: mel (B, T, M), content (B, T, D), mask (B, T) and wave (B, L)."""

    mel: Tensor
    content: Tensor
    mask: Tensor
    wave: Tensor | None = None


class Style(NamedTuple):
    """A voice as the networks take it.

    Attributes:
        vector: (B, C), the paper's S.
        mean_mel: (B, M), the reference's mean log-mel.
        frames: (B, T, C + M), the frames that S pools, beside the reference's centred mel.
        content: (B, T, D), the reference's content.
        mask: (B, T).
        readout: (B, K, M), the calibration's solution, if the model has one.
    """

    vector: Tensor
    mean_mel: Tensor
    frames: Tensor
    content: Tensor
    mask: Tensor
    readout: Tensor | None = None


def reverse(frames: Tensor, mask: Tensor) -> Tensor:
    """Reverse each item of (B, T, C) within its own length. Padding stays at the end."""
    index = torch.arange(mask.shape[1], device=mask.device)
    index = torch.where(mask, mask.sum(1, keepdim=True) - 1 - index, index)
    return frames[torch.arange(len(mask), device=mask.device)[:, None], index]


class StyleEncoder(nn.Module):
    """Meta-StyleSpeech's encoder, without its final pooling: (B, T, M) -> (B, T, C)."""

    def __init__(self, width: int, attention_layers: int, dropout: float, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal
        self.spectral = nn.ModuleList([nn.Linear(N_MELS, width), nn.Linear(width, width)])
        self.temporal = nn.ModuleList(FrameConv(width, 2 * width, 5, causal=causal) for _ in range(2))
        layers = [Attention(width, 2, dropout) for _ in range(attention_layers)]
        for layer in layers[1:]:  # A model trained with one layer can grow more.
            zeroed(layer.out)
        self.attention = nn.ModuleList(layers)
        self.out = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, mel: Tensor, mask: Tensor) -> Tensor:
        h = mel
        for linear in self.spectral:
            h = self.dropout(F.mish(linear(h)))
        for conv in self.temporal:
            h = h + self.dropout(F.glu(conv(h, mask)))
        seen = mask[:, None].expand(-1, mask.shape[1], -1).tril() if self.causal else mask
        for attention in self.attention:
            h = h + self.dropout(attention(h, h, seen))
        frames: Tensor = self.out(h)
        return frames


@storable
class SpeakerEncoder(nn.Module):
    """S = α·S_forward + β·S_reversed, from one shared style encoder.

    A subclass may replace `encoder` with any module that maps (frames, mask) to (B, T, width).

    Args:
        width: Channels, and the size of S.
        attention_layers: Self-attention layers: one in DDDM-VC, two in REWIND.
        fusion: `forward` or `reversed` uses that direction alone. `fixed` keeps α and β, `learned`
            trains them, and `cross_attention` also lets each direction's frames attend to the
            other's before they are pooled.
        alpha: The forward weight, or its starting value. β starts at 1 − α.
        dropout: In the style encoder.
        time_reversal: False runs the second branch forward too, as a control with the same parameters.
        causal: Each frame is encoded from those before it alone, so the two directions differ.
    """

    needs_wave = False
    """Whether `encoder` is given the waveform, as (B, T, 320), in place of the mel."""

    def __init__(
        self,
        width: int = 256,
        attention_layers: int = 2,
        fusion: Fusion = "cross_attention",
        alpha: float = 0.5,
        dropout: float = 0.1,
        time_reversal: bool = True,
        causal: bool = False,
    ) -> None:
        super().__init__()
        if fusion not in get_args(Fusion):
            raise InputError(f"fusion {fusion!r} is not one of {', '.join(get_args(Fusion))}")
        self.width, self.fusion, self.time_reversal = width, fusion, time_reversal
        self.encoder: nn.Module = StyleEncoder(width, attention_layers, dropout, causal)
        alpha = {"forward": 1.0, "reversed": 0.0}.get(fusion, alpha)
        self.weights = torch.tensor([alpha, 1 - alpha])
        if fusion in ("learned", "cross_attention"):
            self.weights = nn.Parameter(self.weights)
        if fusion == "cross_attention":
            self.cross_attention = Attention(width, 2)
            zeroed(self.cross_attention.out)

    def forward(self, reference: Reference) -> Style:
        mel, content, mask, wave = reference
        signal = wave.unflatten(1, (-1, HOP)) if wave is not None and self.needs_wave else mel
        frames, mean_mel = self._fused(signal, mask), masked_mean(mel, mask)
        centred = (mel - mean_mel[:, None]) / MEL_SPREAD
        memory = torch.cat([frames, centred.to(frames.dtype)], -1)
        return Style(masked_mean(frames, mask), mean_mel, memory, content, mask)

    def statistics(self) -> dict[str, Tensor]:
        """To log. Only the ratio of α and β means anything."""
        alpha, beta = self.weights.detach()
        return {"alpha": alpha, "beta": beta, "alpha_share": alpha / (alpha + beta)}

    def _reversed(self, frames: Tensor, mask: Tensor, samples: bool = False) -> Tensor:
        return reverse(frames.flip(-1) if samples else frames, mask) if self.time_reversal else frames

    def _fused(self, signal: Tensor, mask: Tensor) -> Tensor:
        frames: Tensor
        if self.fusion == "forward":
            frames = self.encoder(signal, mask)
        elif self.fusion == "reversed":
            frames = self._reversed(self.encoder(self._reversed(signal, mask, self.needs_wave), mask), mask)
        else:
            masks = mask.repeat(2, 1)
            both = self.encoder(torch.cat([signal, self._reversed(signal, mask, self.needs_wave)]), masks)
            if self.fusion == "cross_attention":
                both = both + self.cross_attention(both, both.roll(len(mask), 0), masks)
            forward, backward = both.chunk(2)
            alpha, beta = self.weights
            frames = alpha * forward + beta * self._reversed(backward, mask)
        return frames
