"""An average voice that takes no training: the regression of the mel on the content and the pitch."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dddmvc.backbones.batch import Batch, Speech
from dddmvc.backbones.diffvc.targets import SURVEY_FRAMES, AverageVoice, directions
from dddmvc.features.mel import N_MELS
from dddmvc.networks.layers import masked_mean
from dddmvc.networks.pitch_cues import PitchCues
from dddmvc.networks.registry import storable

_RIDGE = 1.0


@storable
class RegressedVoice(AverageVoice):
    """One linear map for all speakers, between content and mel that have each lost their recording's mean.

    It keeps more of the words than templates do, and has the harmonics that a small denoiser cannot make.
    """

    needs_pitch = True

    def __init__(self, content_width: int = 1024) -> None:
        super().__init__()
        self.cues = PitchCues()
        self.slopes = nn.Buffer(torch.zeros(content_width + N_MELS, N_MELS))
        self.mean = nn.Buffer(torch.zeros(N_MELS))

    def forward(self, speech: Speech) -> Tensor:
        with torch.autocast(speech.mel.device.type, enabled=False):
            return self.mean + self._inputs(speech) @ self.slopes

    def survey(self, batches: Iterator[Batch]) -> None:
        if self.slopes.any():
            return
        gram, frames = _RIDGE * torch.eye(len(self.slopes)).to(self.slopes), 0
        moments, total = torch.zeros_like(self.slopes), torch.zeros_like(self.mean)
        for batch in batches:
            speech = batch.hear()[0].speech
            inputs, mel = self._inputs(speech)[speech.mask], speech.mel[speech.mask]
            centred = speech.mel - masked_mean(speech.mel, speech.mask)[:, None]
            gram, moments = gram + inputs.T @ inputs, moments + inputs.T @ centred[speech.mask]
            total, frames = total + mel.sum(0), frames + len(mel)
            if frames >= SURVEY_FRAMES:
                break
        self.slopes.copy_(torch.linalg.solve(gram, moments))
        self.mean.copy_(total / frames)

    def _inputs(self, speech: Speech) -> Tensor:
        comb = self.cues(speech.contour, speech.mask)[..., :N_MELS]
        return torch.cat([directions(speech), comb], -1)
