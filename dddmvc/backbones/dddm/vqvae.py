"""The F0 VQ-VAE: z-scored pitch at 200 Hz to 12.5 codes a second.

Signals are (B, C, length) inside it, since the length changes from layer to layer.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import FRAMES_PER_CODE, PITCH_PER_FRAME
from dddmvc.backbones.base import Trainable
from dddmvc.backbones.batch import Batch
from dddmvc.networks.registry import storable

_LEVELS = 4


def _masked(signal: Tensor, code_mask: Tensor) -> Tensor:
    return signal * code_mask.repeat_interleave(signal.shape[-1] // code_mask.shape[1], 1)[:, None]


class _Unit(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilated = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.mix = nn.Conv1d(width, width, 1)

    def forward(self, signal: Tensor) -> Tensor:
        result: Tensor = signal + self.mix(self.dilated(signal.relu()).relu())
        return result


def _units(width: int) -> list[nn.Module]:
    return [_Unit(width, 3**j) for j in range(4)]


def _run(layers: nn.ModuleList, signal: Tensor, code_mask: Tensor) -> Tensor:
    for layer in layers:
        signal = layer(_masked(signal, code_mask))
    return signal


class Codebook(nn.Module):
    """Vectors that follow a moving average of the latents assigned to them."""

    vectors: Tensor
    sums: Tensor
    counts: Tensor

    def __init__(self, size: int, width: int, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("vectors", torch.zeros(size, width))
        self.register_buffer("sums", torch.zeros(size, width))
        self.register_buffer("counts", torch.zeros(size))

    def nearest(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return (self.vectors.square().sum(1) - 2 * latents.float() @ self.vectors.T).argmin(-1)

    @torch.no_grad()
    def update(self, latents: Tensor, spare: Tensor) -> None:
        """One step on (N, width) latents. A code out of use restarts from its row of `spare`."""
        if not self.counts.any():
            self.vectors.copy_(spare)
            self.sums.copy_(spare)
            self.counts.fill_(1)
        assigned = F.one_hot(self.nearest(latents), len(self.vectors)).float()
        with torch.autocast(latents.device.type, enabled=False):
            self.sums.lerp_(assigned.T @ latents, 1 - self.decay)
        self.counts.lerp_(assigned.sum(0), 1 - self.decay)
        counts = self.counts[:, None]
        self.vectors.copy_(torch.where(counts >= 1, self.sums / counts, spare))


@storable
class PitchVQVAE(Trainable):
    """Pitch comes and goes as (B, T, 4), with a (B, T) mask whose lengths are multiples of 4."""

    kind = stage = "pitch"
    needs_content = False

    def __init__(self, codes: int = 20, width: int = 32, latent_width: int = 128) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        self.decoder.append(nn.Conv1d(latent_width, width, 3, padding=1))
        for level in range(_LEVELS):
            self.encoder.extend([nn.Conv1d(width if level else 1, width, 4, 2, 1), *_units(width)])
            outputs = latent_width if level == _LEVELS - 1 else width
            self.decoder.extend([*_units(width), nn.ConvTranspose1d(width, outputs, 4, 2, 1)])
        self.encoder.append(nn.Conv1d(width, latent_width, 3, padding=1))
        self.decoder.append(nn.Conv1d(latent_width, 1, 3, padding=1))
        self.codebook = Codebook(codes, latent_width)

    def encode(self, pitch: Tensor, mask: Tensor) -> Tensor:
        """-> (B, T / 4, latent_width)."""
        return _run(self.encoder, pitch.flatten(1)[:, None], mask[:, ::FRAMES_PER_CODE]).mT.float()

    def decode(self, latents: Tensor, mask: Tensor) -> Tensor:
        pitch = _run(self.decoder, latents.mT, mask[:, ::FRAMES_PER_CODE])
        return pitch.reshape(len(pitch), -1, PITCH_PER_FRAME).float()

    def forward(self, pitch: Tensor, mask: Tensor) -> Tensor:
        """-> (B, T / 4) codes, in float32 even under autocast, so that they never depend on it."""
        with torch.autocast(pitch.device.type, enabled=False):
            return self.codebook.nearest(self.encode(pitch, mask))

    def losses(self, batch: Batch, commitment: float = 0.02) -> dict[str, Tensor]:
        """Args:
        commitment: Weight of the term that pulls latents to their codes.
        """
        pitch, mask = batch.tensors["pitch"], batch.tensors["mask"]
        code_mask, latents = mask[:, ::FRAMES_PER_CODE], self.encode(pitch, mask)
        codes = self.codebook.nearest(latents.detach())
        quantised = self.codebook.vectors[codes]
        if self.training:
            self._update_codebook(latents.detach(), code_mask, batch)
        decoded = self.decode(latents + (quantised - latents).detach(), mask)
        reconstruction = batch.mean((decoded - pitch).square().mean(-1), mask)
        distance = batch.mean((latents - quantised).square().mean(-1), code_mask)
        use = F.one_hot(codes[code_mask], len(self.codebook.vectors)).float().mean(0)
        return {
            "loss": reconstruction + commitment * distance,
            "reconstruction": reconstruction,
            "commitment": distance,
            "codes_used": (use > 0).float().sum(),
            "code_perplexity": torch.special.entr(use).sum().exp(),
        }

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        pitch, mask = batch.tensors["pitch"], batch.tensors["mask"]
        decoded = self.decode(self.codebook.vectors[self(pitch, mask)], mask)
        return {"pitch": pitch.flatten(1).T, "decoded": decoded.flatten(1).T}

    def _update_codebook(self, latents: Tensor, mask: Tensor, batch: Batch) -> None:
        """Every rank makes the same update, from the finite latents of all ranks."""
        latents = batch.gather(latents.masked_fill(~mask[..., None], torch.nan).contiguous())
        latents = latents[latents.isfinite().all(-1)]
        if not len(latents):
            return
        order = torch.randperm(len(latents), generator=batch.generator, device=latents.device)
        spare = latents[order[torch.arange(len(self.codebook.vectors)) % len(latents)]]
        if len(latents) < len(spare):
            jitter = torch.randn(spare.shape, generator=batch.generator, device=latents.device)
            spare = spare + jitter * 0.01 / spare.shape[1] ** 0.5
        self.codebook.update(latents, spare)
