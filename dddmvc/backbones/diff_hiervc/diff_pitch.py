"""DiffPitch: F0 in the target's voice, from the content and the source's z-scored F0.

It works at the rate of F0, on N = 4T values of p = ln(1 + F0), which is 0 where unvoiced.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.audio.frames import PITCH_PER_FRAME
from dddmvc.backbones.batch import Speech
from dddmvc.diffusion import sde
from dddmvc.features.pitch import MID_HZ
from dddmvc.networks.layers import FrameConv, time_embedding
from dddmvc.networks.registry import storable
from dddmvc.networks.wavenet import WaveNet

_DILATIONS = 10


def log_pitch(contour: Tensor) -> Tensor:
    """(B, T, 4, 2) -> p, (B, N, 1)."""
    return (contour[..., 0] * contour[..., 1]).log1p().flatten(1)[..., None]


def pitch_mask(mask: Tensor) -> Tensor:
    """(B, T) -> (B, N)."""
    return mask.repeat_interleave(PITCH_PER_FRAME, 1)


class ResidualLayer(nn.Module):
    def __init__(self, width: int, condition_width: int, dilation: int) -> None:
        super().__init__()
        self.dilated = FrameConv(width, 2 * width, 3, dilation=dilation)
        self.time, self.condition = nn.Linear(width, width), nn.Linear(condition_width, 2 * width)
        self.out = nn.Linear(width, 2 * width)

    def forward(self, h: Tensor, mask: Tensor, time: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        a, b = (self.dilated(h + self.time(time)[:, None], mask) + self.condition(condition)).chunk(2, -1)
        residual, skip = self.out(a.sigmoid() * b.tanh()).chunk(2, -1)
        return (h + residual) / 2**0.5, skip


class PitchDenoiser(nn.Module):
    """DiffWave's dilated convolutions."""

    def __init__(self, width: int, layers: int, hidden_width: int, style_width: int) -> None:
        super().__init__()
        self.width = width
        self.time, self.condition = (
            nn.Sequential(
                nn.Linear(inputs, 4 * outputs), nn.Mish(), nn.Linear(4 * outputs, outputs), nn.Mish()
            )
            for inputs, outputs in ((width, width), (hidden_width + width + style_width, hidden_width))
        )
        self.embed = nn.Linear(1, width)
        self.layers = nn.ModuleList(
            ResidualLayer(width, hidden_width, 2 ** (i % _DILATIONS)) for i in range(layers)
        )
        self.skip, self.out = nn.Linear(width, width), nn.Linear(width, 1)
        for name, weight in self.named_parameters():
            if name.endswith("weight") and "time" not in name:
                nn.init.kaiming_normal_(weight)
        nn.init.zeros_(self.out.weight)

    def forward(self, noisy: Tensor, hidden: Tensor, style: Tensor, t: Tensor, mask: Tensor) -> Tensor:
        """The (B, N, 1) state, the encoder's (B, N, C) frames H and S -> the (B, N, 1) score."""
        embedding = time_embedding(t, self.width)
        constants = torch.cat([embedding, style], 1)[:, None].expand(-1, hidden.shape[1], -1)
        time, condition = self.time(embedding), self.condition(torch.cat([hidden, constants], -1))
        h, skips = F.mish(self.embed(noisy)), 0
        for layer in self.layers:
            h, skip = layer(h, mask, time, condition)
            skips = skips + skip
        score: Tensor = self.out(F.mish(self.skip(skips / len(self.layers) ** 0.5))).float() * mask[..., None]
        return score


@storable
class DiffPitch(nn.Module):
    """Args:
    content_width: Channels of the content.
    width: Of the encoder.
    layers: The encoder's.
    denoiser_width: Of the denoiser.
    denoiser_layers: The denoiser's.
    style_width: The size of S.
    preconditioned: The denoiser predicts a velocity, not the score.
    steps: Of the maximum-likelihood solver.
    """

    def __init__(
        self,
        content_width: int = 1024,
        width: int = 128,
        layers: int = 8,
        denoiser_width: int = 64,
        denoiser_layers: int = 30,
        style_width: int = 256,
        preconditioned: bool = False,
        steps: int = 30,
    ) -> None:
        super().__init__()
        self.preconditioned, self.steps = preconditioned, steps
        self.embed_content, self.embed_pitch = nn.Linear(content_width, width), nn.Linear(1, width)
        self.wavenet = WaveNet(width, layers, style_width, outputs=width)
        self.out = nn.Linear(width, 1)
        nn.init.constant_(self.out.bias, math.log1p(MID_HZ))
        self.denoiser = PitchDenoiser(denoiser_width, denoiser_layers, width, style_width)

    def forward(self, speech: Speech, style: Tensor) -> tuple[Tensor, Tensor]:
        """The prior Z_p, (B, N, 1), and the frames H, (B, N, C), that it is read from."""
        content = self.embed_content(speech.content).repeat_interleave(PITCH_PER_FRAME, 1)
        frames = (content + self.embed_pitch(speech.pitch.flatten(1)[..., None])).relu()
        hidden, _ = self.wavenet(frames, style, pitch_mask(speech.mask))
        return self.out(hidden).float(), hidden

    def score(self, prior: Tensor, hidden: Tensor, style: Tensor, mask: Tensor) -> sde.Score:
        def predict(states: Tensor, t: Tensor) -> Tensor:
            score: Tensor = self.denoiser(states[0], hidden, style, t, pitch_mask(mask))
            return score

        return sde.preconditioned(predict, prior[None]) if self.preconditioned else predict

    def losses(self, speech: Speech, style: Tensor, t: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """For each of the (B, N) values, at (B,) times and with (B, N, 1) noise."""
        pitch, (prior, hidden) = log_pitch(speech.contour), self(speech, style)
        goal = prior.detach() if self.preconditioned else prior
        score = self.score(goal, hidden, style, speech.mask)
        return {
            "pitch_prior": (pitch - prior).abs()[..., 0],
            "pitch_diff": sde.score_matching_loss(score, pitch, goal[None], t, noise, self.preconditioned),
        }
