"""Taking out what is left of the source's voice, by stepping away from the priors in that voice."""

import torch
from torch import Tensor

from dddmvc.features.mel import N_MELS

_RIPPLES = 24  # Enough for the formants, and too few for the harmonics.
_SPEECH_LOG_POWER = 1.5


def contrast(converted: Tensor, unconverted: Tensor, mel: Tensor) -> Tensor:
    """How the (B, T, M) priors in the wanted voice differ from those in the source's, whose `mel` is given.

    Only the envelope of speech counts. Its level and its mean over time are left out: the content does not
    leak them, and they hold the two microphones.
    """
    bins, orders = torch.arange(N_MELS, device=mel.device), torch.arange(1, _RIPPLES, device=mel.device)
    cosines = (2 / N_MELS) ** 0.5 * (torch.pi * orders[:, None] * (bins + 0.5) / N_MELS).cos()
    difference: Tensor = (converted - unconverted) @ cosines.T @ cosines
    speech = torch.sigmoid(mel.logsumexp(-1, keepdim=True) - _SPEECH_LOG_POWER)
    return speech * (difference - (speech * difference).sum(1, keepdim=True) / speech.sum(1, keepdim=True))
