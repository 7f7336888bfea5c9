"""DDDM-VC's log-mel: HTK scale, power, no area norm, natural log."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, SAMPLE_RATE, chunks

N_FFT = 1280
N_MELS = 80
FLOOR = 1e-3
MEL_SPREAD = 3.0
"""Roughly the standard deviation of a log-mel bin in speech."""
_PAUSE_LOG_POWER = 0.5
MEL_SETTINGS = {"rate": SAMPLE_RATE, "fft": N_FFT, "hop": HOP, "bins": N_MELS, "floor": FLOOR}


def stft(wave: Tensor, n_fft: int = N_FFT, hop: int = HOP) -> Tensor:
    """(..., L) -> (..., L / hop + 1, bins), complex, centred."""
    window = torch.hann_window(n_fft, device=wave.device, dtype=wave.dtype)
    spectrum: Tensor = torch.fft.rfft(mirrored(wave, n_fft // 2).unfold(-1, n_fft, hop) * window)
    return spectrum


def mirrored(wave: Tensor, samples: int) -> Tensor:
    """Reflect each end, or add zeros to a wave too short for that. Its gradient is deterministic on a GPU."""
    if wave.shape[-1] <= samples:
        return F.pad(wave, (samples, samples))
    return torch.cat([wave[..., 1 : samples + 1].flip(-1), wave, wave[..., -samples - 1 : -1].flip(-1)], -1)


def istft(spectrum: Tensor, n_fft: int = N_FFT, hop: int = HOP) -> Tensor:
    """The inverse of `stft`, for (B, frames, bins). `torch.istft` would wait for the device."""
    window = torch.hann_window(n_fft, device=spectrum.device, dtype=spectrum.real.dtype)
    frames = torch.cat([torch.fft.irfft(spectrum, n_fft), window.expand(1, spectrum.shape[1], -1)]) * window
    added = F.fold(frames.mT, (1, n_fft + hop * (spectrum.shape[1] - 1)), (1, n_fft), stride=(1, hop))
    added = added[:, 0, 0, n_fft // 2 : -(n_fft // 2)]
    return added[:-1] / added[-1]


def power_spectrum(wave: Tensor, n_fft: int = N_FFT, hop: int = HOP) -> Tensor:
    """(..., L) -> (..., L / hop, bins)."""
    spectrum = stft(wave, n_fft, hop)[..., :-1, :]
    return spectrum.real.square() + spectrum.imag.square()


def triangles(edges: Tensor, n_fft: int, rate: int) -> Tensor:
    """(M + 2,) frequencies -> (bins, M) triangles of peak 1, each reaching its neighbours' peaks."""
    distance, widths = edges - torch.linspace(0, rate // 2, n_fft // 2 + 1)[:, None], edges.diff()
    return torch.minimum(-distance[:, :-2] / widths[:-1], distance[:, 2:] / widths[1:]).clamp(min=0)


@cache
def mel_filters(n_fft: int, n_mels: int, device: torch.device, rate: int = SAMPLE_RATE) -> Tensor:
    """(bins, M)."""
    with torch.inference_mode(False), torch.device("cpu"):  # The cached tensor also serves training.
        mel = torch.linspace(0, 2595 * math.log10(1 + rate / 2 / 700), n_mels + 2)
        return triangles(700 * (10 ** (mel / 2595) - 1), n_fft, rate).to(device)


def power_to_mel(power: Tensor, n_mels: int = N_MELS, rate: int = SAMPLE_RATE) -> Tensor:
    """(..., T, bins) -> (..., T, M) log-mel, in float32 even under autocast."""
    with torch.autocast(power.device.type, enabled=False):
        return torch.log(power @ mel_filters(2 * power.shape[-1] - 2, n_mels, power.device, rate) + FLOOR)


def mel_to_bins(values: Tensor, bins: int) -> Tensor:
    """(B, T, M) values at the mel bands' peaks -> (B, T, bins), interpolated between them."""
    filters = mel_filters(2 * bins - 2, N_MELS, values.device)[1:-1]  # No band holds the two ends.
    return F.pad(values @ (filters / filters.sum(1, keepdim=True)).T, (1, 1), "replicate")


def log_mel(wave: Tensor) -> Tensor:
    """(..., L) -> (..., T, M), a minute at a time."""
    parts = [
        power_to_mel(power_spectrum(wave[..., chunk.scaled().read]))[..., chunk.keep, :]
        for chunk in chunks(wave.shape[-1] // HOP, 3000, N_FFT // HOP)
    ]
    return torch.cat(parts, -2)


def noise_floor(mel: Tensor) -> Tensor:
    """(T, M) -> the mean over bins of their tenth percentile: -6.9 for a silent room, -2 for a loud one."""
    return mel.kthvalue(1 + len(mel) // 10, 0).values.mean()


def quieten_pauses(mel: Tensor, decibels: float) -> Tensor:
    """Turn down (T, M) frames that are over 30 dB below speech at the working level, with a soft knee.

    Those within 40 ms of speech are spared, since they hold its weak consonants.
    """
    nearby = torch.max_pool1d(mel.logsumexp(-1)[None], 5, 1, 2).T
    quiet = torch.sigmoid((_PAUSE_LOG_POWER - nearby) / 0.8)
    return torch.maximum(mel - quiet * decibels * math.log(10) / 10, mel.clamp(max=math.log(FLOOR)))
