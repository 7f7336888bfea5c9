"""What every vocoder offers."""

import torch
from torch import Tensor, nn

from dddmvc.audio.frames import FRAME_RATE, PITCH_HOP, SAMPLE_RATE, chunks


class Vocoder(nn.Module):
    """Turns frames, either log-mel or content features, into sound at its own `sample_rate`."""

    needs_pitch = True
    sample_rate = SAMPLE_RATE

    @property
    def hop(self) -> int:
        """Samples that it makes of each frame."""
        return self.sample_rate // FRAME_RATE

    @property
    def converting(self) -> dict[str, float]:
        """More arguments for `forward`, which training and validation do not give it."""
        return {}

    def forward(self, frames: Tensor, contour: Tensor, noise: Tensor, phase: Tensor | float = 0.0) -> Tensor:
        """(B, T, C) -> (B, L).

        Args:
            frames: What to voice.
            contour: (B, T, 4, 2), the pitch.
            noise: (B, L), standard normal.
            phase: Cycles of F0 that came before the first frame: a number, or (B, 1).
        """
        raise NotImplementedError

    def synthesise(self, frames: Tensor, contour: Tensor, generator: torch.Generator) -> Tensor:
        """(T, C) of any length -> (L,) on the CPU, in chunks that agree on the phase of F0."""
        device = next(self.parameters()).device
        hz = contour[..., 0].flatten().double()
        cycles = ((hz.cumsum(0) - (hz + hz[0]) / 2) * PITCH_HOP / SAMPLE_RATE).view(len(contour), -1)[:, 0]
        wave = torch.empty(len(frames) * self.hop)
        for chunk in chunks(len(frames), 1000, 32):
            read, samples = chunk.read, chunk.scaled(self.hop)
            noise = torch.randn((read.stop - read.start) * self.hop, generator=generator)
            inputs = (x[None].to(device, torch.float32) for x in (frames[read], contour[read], noise))
            played = self(*inputs, float(cycles[read.start]), **self.converting)
            wave[samples.read][samples.keep] = played[0, samples.keep]
        return wave
