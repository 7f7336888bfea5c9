"""DiffVoice: the mel, from the content and F0, trained with parts of its state hidden."""

import torch
from torch import Tensor, nn

from dddmvc.audio.frames import PITCH_PER_FRAME
from dddmvc.backbones.batch import Speech
from dddmvc.backbones.diff_hiervc.diff_pitch import pitch_mask
from dddmvc.diffusion import sde
from dddmvc.features.mel import N_MELS
from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import Style
from dddmvc.networks.unet import Block, UNet
from dddmvc.networks.wavenet import WaveNet

BANDS, BAND_BINS = 4, 8


def visible_bins(starts: Tensor) -> Tensor:
    """The paper's mask K, (M,): 0 on the band of bins from each of the starts, and 1 elsewhere."""
    offset = torch.arange(N_MELS, device=starts.device) - starts[:, None]
    return ((offset < 0) | (offset >= BAND_BINS)).all(0).float()


@storable
class MaskedPriorUNet(UNet):
    """A U-Net with a second head, which rebuilds the bins that training hides."""

    def __init__(self, width: int = 64, style_width: int = 256, condition_width: int = 128) -> None:
        super().__init__(width, style_width, condition_width)
        self.rebuild_last, self.rebuild_out = Block(width, width), nn.Conv2d(width, 1, 1)

    def both_heads(self, noisy: Tensor, given: Conditions) -> tuple[Tensor, Tensor]:
        """(B, T, M) state -> the score and the reconstruction, (B, T, M) each."""
        hidden = self.hidden(noisy, given)
        score, rebuilt = self.out(self.last(*hidden)), self.rebuild_out(self.rebuild_last(*hidden))
        return score[:, 0].mT.float(), rebuilt[:, 0].mT.float()


@storable
class DiffVoice(nn.Module):
    """Args:
    denoiser: A `MaskedPriorUNet` predicts the score and is trained as in the paper. Any other
        predicts a velocity, and sees its whole state.
    content_width: Channels of the content.
    width: Of the source and the filter encoder.
    layers: Theirs.
    style_width: The size of S.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        content_width: int = 1024,
        width: int = 128,
        layers: int = 8,
        style_width: int = 256,
    ) -> None:
        super().__init__()
        self.embed_pitch = nn.Conv1d(1, width, 2 * PITCH_PER_FRAME + 1, PITCH_PER_FRAME, PITCH_PER_FRAME)
        self.embed_content = nn.Linear(content_width, width)
        self.source, self.filter = (WaveNet(width, layers, style_width) for _ in range(2))
        self.denoiser = denoiser

    def forward(self, speech: Speech, pitch: Tensor, style: Tensor) -> Tensor:
        """Z_src and Z_ftr, (2, B, T, M), given p, (B, 4T, 1)."""
        pitch = self.embed_pitch(pitch.mT * pitch_mask(speech.mask)[:, None]).mT
        source, _ = self.source(pitch.relu(), style, speech.mask)
        filter_, _ = self.filter(self.embed_content(speech.content).relu(), style, speech.mask)
        return torch.stack([source, filter_]).float() * speech.mask[..., None]

    def score(self, prior: Tensor, style: Style, mask: Tensor, content: Tensor | None = None) -> sde.Score:
        def predict(states: Tensor, t: Tensor) -> Tensor:
            given = Conditions(prior, prior, style, t, mask, content=content)
            score: Tensor = self.denoiser(states[0], given).float()
            return score

        return (
            predict
            if isinstance(self.denoiser, MaskedPriorUNet)
            else sde.preconditioned(predict, prior[None])
        )

    def losses(
        self, speech: Speech, pitch: Tensor, style: Style, t: Tensor, noise: Tensor, visible: Tensor
    ) -> dict[str, Tensor]:
        """For each of the (B, T) frames, at (B,) times, with (B, T, M) noise and `visible_bins`."""
        mel, prior = speech.mel, self(speech, pitch, style.vector).sum(0)
        terms = {"mel_prior": (mel - prior).abs().mean(-1)}
        if not isinstance(self.denoiser, MaskedPriorUNet):
            whole = self.score(prior.detach(), style, speech.mask, speech.content)
            return terms | {
                "mel_diff": sde.score_matching_loss(whole, mel, prior.detach()[None], t, noise, True)
            }
        state, sigma = sde.diffuse(mel, prior, t, noise), sde.sigma(t)[:, None, None]
        score, rebuilt = self.denoiser.both_heads(
            visible * state, Conditions(prior, prior, style, t, speech.mask)
        )
        return terms | {
            "mel_diff": (visible * sigma * score + noise).square().mean(-1),
            "mel_recon": ((1 - visible) * (mel - sigma * rebuilt).abs()).mean(-1),
        }
