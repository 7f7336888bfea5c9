"""Layers that several networks share. All take (B, T, C) frames and a (B, T) mask."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Start a layer at zero, so that the branch it ends adds nothing until it has trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fold_weight_norm[Network: nn.Module](network: Network) -> Network:
    """Compute each weight-normed weight once and for all. The network can no longer be saved."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            parametrize.remove_parametrizations(layer, "weight")
    return network


def masked_mean(frames: Tensor, mask: Tensor) -> Tensor:
    """(B, T, C) -> (B, C), over real frames."""
    return (frames * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def time_embedding(t: Tensor, width: int) -> Tensor:
    """(B,) diffusion times -> (B, width) sinusoids."""
    half = width // 2
    angle = 1000 * t[:, None] * 10_000 ** (-torch.arange(half, device=t.device) / (half - 1))
    return torch.cat([angle.sin(), angle.cos()], 1)


class FrameConv(nn.Conv1d):
    """A convolution along time that keeps the length and never hears padding, nor if `causal` the future."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, groups: int = 1, dilation: int = 1, causal: bool = False
    ) -> None:
        super().__init__(inputs, outputs, kernel, dilation=dilation, groups=groups)
        self.reach = (kernel - 1 if causal else kernel // 2) * dilation

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        # As one column of a channels-last image: no transposed copy, and a faster gradient than a row.
        image = (frames * mask[..., None])[:, :, None].permute(0, 3, 1, 2)
        padding, dilation = (self.reach, 0), (self.dilation[0], 1)
        image = F.conv2d(image, self.weight[..., None], self.bias, 1, padding, dilation, self.groups)
        return image.permute(0, 2, 3, 1)[:, : frames.shape[1], 0]


class Attention(nn.Module):
    """Multi-head attention without positions. It starts by seeking frames like the query."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        nn.init.xavier_uniform_(self.query.weight)
        nn.init.xavier_uniform_(self.value.weight)
        self.key.load_state_dict(self.query.state_dict())

    def forward(self, frames: Tensor, context: Tensor, context_mask: Tensor) -> Tensor:
        """The mask is (B, S), or (B, T, S) if the frames see different parts of the context."""
        q, k, v = (
            rearrange(x, "b t (h c) -> b h t c", h=self.heads)
            for x in (self.query(frames), self.key(context), self.value(context))
        )
        seen = context_mask.view(len(context_mask), 1, -1, context.shape[1])
        heads = F.scaled_dot_product_attention(q, k, v, seen, self.dropout * self.training)
        attended: Tensor = self.out(rearrange(heads, "b h t c -> b t (h c)"))
        return attended


class ConvNeXtBlock(nn.Module):
    """A ConvNeXt block whose norm is scaled and shifted by a condition, if it has one."""

    def __init__(self, width: int, condition_width: int) -> None:
        super().__init__()
        self.mix = FrameConv(width, width, 7, groups=width)
        self.modulation = zeroed(nn.Linear(condition_width, 2 * width)) if condition_width else None
        self.expand = nn.Linear(width, 3 * width)
        self.contract = zeroed(nn.Linear(3 * width, width))

    def forward(self, frames: Tensor, mask: Tensor, condition: Tensor | None) -> Tensor:
        h = F.layer_norm(self.mix(frames, mask), frames.shape[-1:])
        if self.modulation is not None:
            scale, shift = self.modulation(condition)[:, None].chunk(2, -1)
            h = torch.addcmul(shift, h, 1 + scale)
        result: Tensor = frames + self.contract(F.gelu(self.expand(h)))
        return result


class ConvNeXt(nn.Module):
    """ConvNeXt blocks, with attention over a memory of reference frames before those listed."""

    def __init__(
        self, width: int, blocks: int, condition_width: int = 0, attend_before: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConvNeXtBlock(width, condition_width) for _ in range(blocks))
        self.attention = nn.ModuleDict({str(i): Attention(width, max(1, width // 64)) for i in attend_before})

    def forward(
        self,
        frames: Tensor,
        mask: Tensor,
        condition: Tensor | None = None,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        width = frames.shape[-1:]
        if memory is not None:
            memory = F.layer_norm(memory, width)
        for i, block in enumerate(self.blocks):
            if str(i) in self.attention:
                frames = frames + self.attention[str(i)](F.layer_norm(frames, width), memory, memory_mask)
            frames = block(frames, mask, condition)
        return frames
