"""DDDM-VC's log-mel: HTK scale, power, no area norm, natural log."""

import math
from functools import cache

import torch
from torch import Tensor
from torchaudio.functional import melscale_fbanks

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
    padding = "reflect" if wave.shape[-1] > n_fft // 2 else "constant"
    return torch.stft(wave, n_fft, hop, window=window, pad_mode=padding, return_complex=True).mT


def istft(spectrum: Tensor, n_fft: int = N_FFT, hop: int = HOP) -> Tensor:
    """The inverse of `stft`."""
    window = torch.hann_window(n_fft, device=spectrum.device, dtype=spectrum.real.dtype)
    return torch.istft(spectrum.mT, n_fft, hop, window=window)


def power_spectrum(wave: Tensor, n_fft: int = N_FFT, hop: int = HOP) -> Tensor:
    """(..., L) -> (..., L / hop, bins)."""
    spectrum = stft(wave, n_fft, hop)[..., :-1, :]
    return spectrum.real.square() + spectrum.imag.square()


@cache
def mel_filters(n_fft: int, n_mels: int, device: torch.device) -> Tensor:
    """(bins, M) triangles of peak 1."""
    with torch.inference_mode(False):  # The cached tensor also serves training.
        filters: Tensor = melscale_fbanks(n_fft // 2 + 1, 0, SAMPLE_RATE / 2, n_mels, SAMPLE_RATE).to(device)
        return filters


def power_to_mel(power: Tensor, n_mels: int = N_MELS) -> Tensor:
    """(..., T, bins) -> (..., T, M) log-mel, in float32 even under autocast."""
    with torch.autocast(power.device.type, enabled=False):
        return torch.log(power @ mel_filters(2 * power.shape[-1] - 2, n_mels, power.device) + FLOOR)


def log_mel(wave: Tensor) -> Tensor:
    """(..., L) -> (..., T, M), a minute at a time."""
    parts = [
        power_to_mel(power_spectrum(wave[..., chunk.scaled().read]))[..., chunk.keep, :]
        for chunk in chunks(wave.shape[-1] // HOP, 3000, N_FFT // HOP)
    ]
    return torch.cat(parts, -2)


def quieten_pauses(mel: Tensor, decibels: float) -> Tensor:
    """Turn down (T, M) frames that are over 30 dB below speech at the working level, with a soft knee.

    Those within 40 ms of speech are spared, since they hold its weak consonants.
    """
    nearby = torch.max_pool1d(mel.logsumexp(-1)[None], 5, 1, 2).T
    quiet = torch.sigmoid((_PAUSE_LOG_POWER - nearby) / 0.8)
    return torch.maximum(mel - quiet * decibels * math.log(10) / 10, mel.clamp(max=math.log(FLOOR)))
