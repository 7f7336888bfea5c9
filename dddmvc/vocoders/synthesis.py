"""The signal processing of the source-filter vocoders: pulses, and filters that change over time."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import PITCH_HOP, SAMPLE_RATE


def oscillator(hz: Tensor, phase: Tensor | float, rate: int) -> tuple[Tensor, Tensor]:
    """(B, 4T) F0 -> for each sample, F0 and the distance to the nearest pulse in cycles."""
    hop = PITCH_HOP * rate // SAMPLE_RATE
    following = torch.cat([hz[:, 1:], hz[:, -1:]], 1)
    ramp = (torch.arange(hop, device=hz.device, dtype=torch.float64) + 0.5) / hop
    f0 = torch.lerp(hz.double()[..., None], following.double()[..., None], ramp).flatten(1)
    cycles = phase + f0.cumsum(1) / rate
    return f0.float(), (cycles - cycles.round()).float()


def pulses(f0: Tensor, offset: Tensor, rate: int) -> Tensor:
    """An oscillator's every harmonic below Nyquist at one strength, with unit power."""
    harmonics = (0.495 * rate / f0).floor()
    terms = 2 * harmonics + 1  # The sum of cosines in closed form is a Dirichlet kernel.
    return (terms * torch.sinc(terms * offset) / torch.sinc(offset) - 1) / (2 * harmonics).sqrt()


def pulse_train(hz: Tensor, phase: Tensor | float = 0.0, rate: int = SAMPLE_RATE) -> Tensor:
    """(B, 4T) F0 -> (B, L)."""
    return pulses(*oscillator(hz, phase, rate), rate)


def velvet(noise: Tensor, step: int) -> Tensor:
    """(B, L) white noise -> white noise of unit power with one impulse in each `step` samples."""
    steps = noise.unflatten(1, (-1, step))
    peaks = steps.abs() == steps.abs().amax(-1, keepdim=True)
    impulses: Tensor = step**0.5 * (steps.sign() * peaks).flatten(1)
    return impulses


def minimum_phase_basis(bands: int, n_fft: int, rate: int) -> Tensor:
    """(bands, 2 * bins): mel-spaced log gains -> log magnitude and phase, both linear in them."""
    mel = _mel(torch.fft.rfftfreq(n_fft, 1 / rate))
    magnitude = (1 - (mel / mel[-1] * (bands - 1) - torch.arange(bands)[:, None]).abs()).clamp(min=0)
    causal_cepstrum = 2 * torch.fft.irfft(magnitude)[:, : n_fft // 2]
    return torch.cat([magnitude, torch.fft.rfft(causal_cepstrum, n_fft).imag], 1)


def share_below(low: float, high: float, bands: int, rate: int) -> Tensor:
    """(bands,): 1 for the mel-spaced bands below `low` Hz, falling to 0 at `high`."""
    start, end, top = _mel(torch.tensor([low, high, rate / 2]))
    share: Tensor = (end - top * torch.linspace(0, 1, bands)) / (end - start)
    return share.clamp(0, 1)


def filtered(sources: Tensor, log_magnitude: Tensor, angle: Tensor, lead: int = 0) -> Tensor:
    """The sum of (S, B, L) sources, each through its own filters, by overlap-add.

    Args:
        sources: N steps long.
        log_magnitude: (S, B, N, bins), a filter for the start of each step, whose FFT is whole steps long.
        angle: The same shape.
        lead: Steps by which a filter may answer before its input.
    """
    step, n_fft = sources.shape[-1] // angle.shape[2], 2 * angle.shape[-1] - 2
    window = torch.hann_window(2 * step, device=sources.device)
    windowed = F.pad(F.pad(sources, (step, step)).unfold(-1, 2 * step, step) * window, (lead * step, 0))
    spectrum = sum(
        torch.fft.rfft(source, n_fft) * _response(*filters)
        for source, *filters in zip(windowed, log_magnitude, angle, strict=True)
    )
    pieces = torch.fft.irfft(spectrum).split(step, -1)
    shifted = [F.pad(piece.flatten(1), (i * step, -i * step)) for i, piece in enumerate(pieces, -lead)]
    return torch.stack(shifted).sum(0)[:, step:]


def _response(log_magnitude: Tensor, angle: Tensor) -> Tensor:
    """(B, N + 1, bins), with the last filter held for the end. `torch.polar` has a much slower gradient."""
    magnitude = log_magnitude.exp()
    response = torch.complex(magnitude * angle.cos(), magnitude * angle.sin())
    return torch.cat([response, response[:, -1:]], 1)


def _mel(hz: Tensor) -> Tensor:
    return torch.log1p(hz / 700)
