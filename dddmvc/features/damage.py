"""What rooms, fans and phone lines do to speech, drawn anew for each item of a batch."""

import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq

from dddmvc.audio.frames import HOP, SAMPLE_RATE
from dddmvc.features.augment import Draw, equaliser, ripples, uniform

_TAIL = SAMPLE_RATE * 4 // 5


def damage(wave: Tensor, mask: Tensor, share: float, draw: Draw) -> Tensor:
    """(B, L) -> (B, L) of the same energy. A `share` of the items get a room, noise or a narrow band."""
    chosen, samples = draw(torch.rand, 1) < share, wave.shape[1]
    room, noise, band = (draw(torch.rand, 1) < chance for chance in (0.45, 0.65, 0.15))
    hz = rfftfreq(samples + _TAIL, 1 / SAMPLE_RATE, device=wave.device)
    spectrum = rfft(wave, samples + _TAIL) * (1 + room * _tail(hz, draw))
    level = _norm(spectrum) / mask.float().mean(1, keepdim=True).sqrt()
    spectrum = spectrum + noise * level * 10 ** (-uniform(draw, 5, 35) / 20) * _noise(hz, draw)
    low, high = uniform(draw, 60, 400), uniform(draw, 3000, 7000)
    spectrum = spectrum * torch.where(band, ((1 + (low / hz) ** 12) * (1 + (hz / high) ** 24)).rsqrt(), 1)
    damaged = irfft(spectrum)[:, :samples] * mask.repeat_interleave(HOP, 1)
    gain = wave.norm(dim=1, keepdim=True) / (damaged.norm(dim=1, keepdim=True) + 1e-9)
    return torch.where(chosen, damaged * gain, wave)


def _tail(hz: Tensor, draw: Draw) -> Tensor:
    """The response of a room's reverberation, from 14 dB under the direct sound to 2 dB over it."""
    seconds = torch.arange(_TAIL, device=hz.device) / SAMPLE_RATE
    decay = 10 ** (-3 * seconds / uniform(draw, 0.15, 0.9)) * (seconds > uniform(draw, 0.002, 0.02))
    response = rfft(draw(torch.randn, _TAIL) * decay, 2 * len(hz) - 2) * equaliser(ripples(draw, 2), len(hz))
    size = _norm(response) / len(hz) ** 0.5
    tail: Tensor = response / size * 10 ** (uniform(draw, -14, 2) / 20)
    return tail


def _noise(hz: Tensor, draw: Draw) -> Tensor:
    """The spectrum of coloured noise, from white to brown, of norm 1."""
    colour = (hz + uniform(draw, 30, 400)) ** -uniform(draw, 0, 1.1) * equaliser(ripples(draw, 4), len(hz))
    spectrum = torch.view_as_complex(draw(torch.randn, len(hz), 2)) * colour
    return spectrum / _norm(spectrum)


def _norm(spectrum: Tensor) -> Tensor:
    """(B, 1). The norm of complex numbers is several times slower."""
    return torch.view_as_real(spectrum).square().sum((1, 2))[:, None].sqrt()
