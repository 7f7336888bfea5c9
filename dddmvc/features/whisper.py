"""Whisper's encoder, run on a few seconds at a time instead of on 30 s of padding.

It reads the published weights itself, since importing transformers takes longer than a conversion.
"""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import SAMPLE_RATE, chunks
from dddmvc.features.hub import load_published, published_tensors
from dddmvc.features.mel import triangles
from dddmvc.features.transformer import SelfAttention

N_FFT, STEP = 400, 160
WINDOW, CONTEXT = 280, 20
"""Frames encoded at once, and on either side of them. Together, they are as long as training's references."""


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.self_attn_layer_norm, self.self_attn = (
            nn.LayerNorm(width),
            SelfAttention(width, heads, key_bias=False),
        )
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        frames = frames + self.self_attn(self.self_attn_layer_norm(frames), mask)
        result: Tensor = frames + self.fc2(F.gelu(self.fc1(self.final_layer_norm(frames))))
        return result


class Whisper(nn.Module):
    """The first `blocks` blocks of the encoder that `config` describes, under its published names."""

    def __init__(self, name: str, config: dict[str, Any], blocks: int) -> None:
        super().__init__()
        self.width: int = config["d_model"]
        heads, hidden = config["encoder_attention_heads"], config["encoder_ffn_dim"]
        with torch.device("meta"):
            self.conv1 = nn.Conv1d(config["num_mel_bins"], self.width, 3, padding=1)
            self.conv2 = nn.Conv1d(self.width, self.width, 3, 2, padding=1)
            self.layers = nn.ModuleList(_Block(self.width, heads, hidden) for _ in range(blocks))
        tensors = {re.sub(r"^(model\.)?encoder\.", "", key): t for key, t in published_tensors(name).items()}
        load_published(self, name, tensors)
        self.positions = nn.Buffer(tensors["embed_positions.weight"])
        self._filters = _slaney_filters(config["num_mel_bins"])

    def log_mel(self, power: Tensor) -> Tensor:
        """(B, 2T, 201) power spectra -> Whisper's input."""
        self._filters = self._filters.to(power.device)
        with torch.autocast(power.device.type, enabled=False):
            mel = (power @ self._filters).clamp(min=1e-10).log10()
        return (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def forward(self, power: Tensor, mask: Tensor) -> Tensor:
        """(B, 2T, 201) power spectra and a (B, T) mask -> (B, T, D)."""
        windows = chunks(
            mask.shape[1], WINDOW if mask.shape[1] > WINDOW + 2 * CONTEXT else 2 * WINDOW, CONTEXT
        )
        return torch.cat(
            [self._window(power[:, w.scaled(2).read], mask[:, w.read])[:, w.keep] for w in windows], 1
        )

    def _window(self, power: Tensor, mask: Tensor) -> Tensor:
        steps = mask.repeat_interleave(2, 1)[..., None]
        mel = (self.log_mel(power * steps) * steps).to(self.positions.dtype)
        mask = mask | ~mask.any(1, keepdim=True)  # A window may hold only padding.
        frames: Tensor = F.gelu(self.conv2(F.gelu(self.conv1(mel.mT)))).mT.contiguous()
        frames = frames + self.positions[: frames.shape[1]]
        for layer in self.layers:
            frames = layer(frames, mask)
        return frames


def _slaney_filters(bands: int) -> Tensor:
    """(201, bands) triangles of equal area, spaced evenly below 1 kHz and by ratio above."""
    ratio = torch.tensor(6.4, dtype=torch.float64) ** (1 / 27)
    top = 15 + torch.tensor(SAMPLE_RATE / 2000, dtype=torch.float64).log() / ratio.log()
    mel = torch.linspace(0, float(top), bands + 2, dtype=torch.float64)
    edges = torch.where(mel < 15, mel * 200 / 3, 1000 * ratio ** (mel - 15)).float()
    return triangles(edges, N_FFT, SAMPLE_RATE) * 2 / (edges[2:] - edges[:-2])
