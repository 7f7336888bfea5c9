"""wav2vec 2.0 and XLS-R.

It reads the published weights itself, since importing transformers takes longer than a conversion.
"""

import re
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import HOP
from dddmvc.features.hub import load_published, published_tensors
from dddmvc.features.transformer import SelfAttention

EDGE = 40
"""Samples to reflect at each end, so that the 400-sample window yields exactly L / 320 frames."""
_PIECE = 64 * HOP
_RENAMED = {
    r"^(wav2vec2\.)?(encoder\.|feature_extractor\.|feature_projection\.(?=projection))?": "",
    r"^feature_projection\.layer_norm": "projection_norm",
    r"feed_forward\.": "",
    r"^pos_conv_embed\.conv": "positions",
    r"parametrizations\.weight\.original0": "weight_g",
    r"parametrizations\.weight\.original1": "weight_v",
}


class _Conv(nn.Module):
    """(B, L, C) -> (B, L / stride, C). As a matrix product it is up to three times as fast on a CPU."""

    def __init__(self, config: dict[str, Any], index: int) -> None:
        super().__init__()
        inputs, width = [1, *config["conv_dim"]][index : index + 2]
        kernel, stride = config["conv_kernel"][index], config["conv_stride"][index]
        self.conv = nn.Conv1d(inputs, width, kernel, stride, bias=config["conv_bias"])
        over_time = nn.Identity() if index else nn.GroupNorm(width, width)
        self.layer_norm = nn.LayerNorm(width) if config["feat_extract_norm"] == "layer" else over_time

    def for_pieces(self, wave: Tensor) -> Callable[[Tensor], Tensor]:
        """The layer, for any piece of a (B, L, 1) wave. The base model's first normalises over all of it."""
        weight, norm = self.conv.weight.mT.flatten(1), self.layer_norm
        if not isinstance(norm, nn.GroupNorm):
            return lambda signal: F.gelu(norm(F.linear(self._windows(signal), weight, self.conv.bias)))
        windows, exact = self._windows(wave).double(), weight.double()
        mean = windows.mean(1, keepdim=True)
        centred = windows - mean
        covariance = centred.mT @ centred / windows.shape[1]
        scale = norm.weight * ((exact @ covariance * exact).sum(-1)[:, None] + norm.eps).rsqrt()
        mean, scaled = mean.to(weight.dtype), (exact.T * scale).to(weight.dtype)
        return lambda signal: F.gelu(torch.baddbmm(norm.bias, self._windows(signal) - mean, scaled))

    def _windows(self, signal: Tensor) -> Tensor:
        channels = signal.shape[-1]
        return signal.flatten(1).unfold(
            1, self.conv.kernel_size[0] * channels, self.conv.stride[0] * channels
        )


class _Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.norm_first = config["do_stable_layer_norm"]
        self.attention = SelfAttention(width, config["num_attention_heads"], key_bias=True)
        self.layer_norm, self.final_layer_norm = (
            nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2)
        )
        self.intermediate_dense, self.output_dense = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        if self.norm_first:
            frames = frames + self.attention(self.layer_norm(frames), mask)
            frames = frames + self._feed_forward(self.final_layer_norm(frames))
        else:
            frames = self.layer_norm(frames + self.attention(frames, mask))
            frames = self.final_layer_norm(frames + self._feed_forward(frames))
        result: Tensor = frames
        return result

    def _feed_forward(self, frames: Tensor) -> Tensor:
        result: Tensor = self.output_dense(F.gelu(self.intermediate_dense(frames)))
        return result


class Wav2Vec2(nn.Module):
    """The first `blocks` blocks of the encoder that `config` describes."""

    def __init__(self, name: str, config: dict[str, Any], blocks: int) -> None:
        super().__init__()
        self.width: int = config["hidden_size"]
        self.takes_mask: bool = config["feat_extract_norm"] == "layer"
        """XLS-R normalises frame by frame. The base model does so over time, padding included."""
        channels, epsilon = config["conv_dim"][-1], config["layer_norm_eps"]
        kernel, groups = config["num_conv_pos_embeddings"], config["num_conv_pos_embedding_groups"]
        with torch.device("meta"):
            self.conv_layers = nn.ModuleList(_Conv(config, i) for i in range(len(config["conv_dim"])))
            self.projection_norm, self.projection = (
                nn.LayerNorm(channels, epsilon),
                nn.Linear(channels, self.width),
            )
            self.positions = nn.Conv1d(self.width, self.width, kernel, padding=kernel // 2, groups=groups)
            # Where blocks normalise first, this norm belongs after the very last of them.
            self.layer_norm = (
                nn.Identity() if config["do_stable_layer_norm"] else nn.LayerNorm(self.width, epsilon)
            )
            self.layers = nn.ModuleList(_Block(config) for _ in range(blocks))
        tensors = {_own_name(key): tensor for key, tensor in published_tensors(name).items()}
        if "positions.weight_v" in tensors:
            tensors["positions.weight"] = torch._weight_norm(
                tensors["positions.weight_v"], tensors["positions.weight_g"], 2
            )
        load_published(self, name, tensors)

    def forward(self, wave: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L + 80) -> (B, T, D)."""
        frames = self.projection(self.projection_norm(self._convolved(wave[..., None])))
        if mask is not None:
            frames = frames * mask[..., None]
        frames = self.layer_norm(frames + F.gelu(self.positions(frames.mT)[..., : frames.shape[1]]).mT)
        for layer in self.layers:
            frames = layer(frames, mask)
        content: Tensor = frames
        return content

    def _convolved(self, wave: Tensor) -> Tensor:
        """A CPU takes a piece at a time, so that the wide first layers stay in its cache."""
        layers = [cast(_Conv, layer).for_pieces(wave) for layer in self.conv_layers]
        step, pieces = _PIECE if wave.is_cpu else wave.shape[1], []
        for start in range(0, wave.shape[1] - 2 * EDGE - HOP + 1, step):
            signal = wave[:, start : start + step + 2 * EDGE]
            for layer in layers:
                signal = layer(signal)
            pieces.append(signal)
        return torch.cat(pieces, 1)


def _own_name(key: str) -> str:
    for pattern, replacement in _RENAMED.items():
        key = re.sub(pattern, replacement, key)
    return key
