"""Training the F0 VQ-VAE."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import FRAMES_PER_CODE
from dddmvc.data.crops import Batch
from dddmvc.networks.vqvae import PitchVQVAE
from dddmvc.training.base import Examples, Training
from dddmvc.training.optimiser import Optimisation


class PitchTraining(Training[PitchVQVAE]):
    """Args:
    network: The VQ-VAE.
    optimisation: How to update it.
    commitment: Weight of the term that pulls latents to their codes.
    """

    kind = "pitch"

    def __init__(
        self,
        network: PitchVQVAE,
        optimisation: Optimisation = Optimisation(lr=2e-4),
        commitment: float = 0.02,
    ) -> None:
        super().__init__(network, optimisation)
        self.commitment = commitment

    def losses(self, network: PitchVQVAE, batch: Batch) -> dict[str, Tensor]:
        pitch, mask = batch["pitch"], batch["mask"]
        code_mask, codebook = mask[:, ::FRAMES_PER_CODE], network.codebook
        latents = network.encode(pitch, mask)
        codes = codebook.nearest(latents.detach())
        quantised = codebook.vectors[codes]
        if self.training:
            self._update_codebook(latents.detach(), code_mask)
        decoded = network.decode(latents + (quantised - latents).detach(), mask)
        reconstruction = self.mean((decoded - pitch).square().mean(-1), mask)
        commitment = self.mean((latents - quantised).square().mean(-1), code_mask)
        use = F.one_hot(codes[code_mask], len(codebook.vectors)).float().mean(0)
        return {
            "loss": reconstruction + self.commitment * commitment,
            "reconstruction": reconstruction,
            "commitment": commitment,
            "codes_used": (use > 0).float().sum(),
            "code_perplexity": torch.special.entr(use).sum().exp(),
        }

    def _update_codebook(self, latents: Tensor, mask: Tensor) -> None:
        """Every rank makes the same update, from the finite latents of all ranks."""
        strategy, codebook = self.trainer.strategy, self.network.codebook
        latents = strategy.all_gather(latents.masked_fill(~mask[..., None], torch.nan).contiguous())
        latents = latents[latents.isfinite().all(-1)]
        if not len(latents):
            return
        order = torch.randperm(len(latents), generator=self._generator, device=self.device)
        spare = latents[order[torch.arange(len(codebook.vectors)) % len(latents)]]
        if len(latents) < len(spare):
            jitter = torch.randn(spare.shape, generator=self._generator, device=self.device)
            spare = spare + jitter * 0.01 / spare.shape[1] ** 0.5
        codebook.update(latents, spare)

    def examples(self, batch: Batch) -> Examples:
        pitch, mask = batch["pitch"], batch["mask"]
        decoded = self.averaged.decode(self.averaged.codebook.vectors[self.averaged(pitch, mask)], mask)
        return Examples({"pitch": pitch.flatten(1).T, "decoded": decoded.flatten(1).T}, {})
