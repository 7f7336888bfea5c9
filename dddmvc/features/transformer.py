"""The self-attention that Whisper and wav2vec 2.0 share, under its published names."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, key_bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=key_bias)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        """(B, T, D) -> (B, T, D), with a (B, T) mask if there is padding."""
        q, k, v = (
            rearrange(project(frames), "b t (h c) -> b h t c", h=self.heads)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if mask is None and q.is_cpu and q.dtype == torch.bfloat16:  # The fused kernel is slower here.
            attended = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        else:
            attended = F.scaled_dot_product_attention(q, k, v, None if mask is None else mask[:, None, None])
        result: Tensor = self.out_proj(rearrange(attended, "b h t c -> b t (h c)"))
        return result
