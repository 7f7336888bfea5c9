"""Content features: one block's output from a frozen pretrained speech model."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from dddmvc.audio.frames import HOP, chunks, frame_mask, full_mask
from dddmvc.common.errors import SettingError
from dddmvc.features import whisper
from dddmvc.features.hub import model_file, unreadable
from dddmvc.features.mel import istft, mirrored, power_spectrum, stft
from dddmvc.features.settings import Features
from dddmvc.features.wav2vec2 import EDGE, Wav2Vec2

CHUNK, CONTEXT = 1000, 48


def short_spectrum(wave: Tensor) -> Tensor:
    """(B, L) -> (B, 2T + 1, 201), complex: 25 ms windows, every 10 ms."""
    return stft(wave, whisper.N_FFT, whisper.STEP)


class ContentEncoder(nn.Module):
    """A Whisper, wav2vec 2.0, XLS-R or WavLM encoder cut after the block that is read. It never trains."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        name, blocks = features.encoder, features.block
        config = json.loads(model_file(name, "config.json").read_bytes())
        if blocks > config.get("encoder_layers", config.get("num_hidden_layers", blocks)):
            raise SettingError(f"content encoder {name}: it has fewer than {blocks} blocks")
        kinds = {"whisper": whisper.Whisper, "wav2vec2": Wav2Vec2}
        model: Any = kinds.get(config.get("model_type"), _Transformers)(name, config, blocks)
        self.width: int = model.width
        self.model = model
        self.reads_spectra = isinstance(self.model, whisper.Whisper)
        self.requires_grad_(False).eval()

    def for_device(self, device: torch.device, bfloat16: bool) -> Self:
        return self.to(device, torch.bfloat16 if bfloat16 else torch.float32)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, L) -> (B, T, D). Items are cut to their `lengths` in frames, so padding is unheard."""
        weight = next(self.parameters())
        wave = wave.to(weight.device)
        if self.reads_spectra:
            power = power_spectrum(wave, whisper.N_FFT, whisper.STEP)
            mask = full_mask(power[:, ::2]) if lengths is None else frame_mask(lengths, wave.shape[1] // HOP)
            hidden: Tensor = self.model(power, mask)
            return hidden.float()
        if lengths is None:
            whole: Tensor = self.model(mirrored(wave, EDGE).to(weight.dtype))
            return whole.float()
        if self.model.takes_mask:
            return self._in_one_pass(wave.to(weight.dtype), lengths)
        content = wave.new_zeros(len(wave), wave.shape[1] // HOP, self.width)
        for length in lengths.unique().tolist():
            content[lengths == length, :length] = self(wave[lengths == length, : length * HOP])
        return content

    def _in_one_pass(self, wave: Tensor, lengths: Tensor) -> Tensor:
        """Each item is mirrored at its own end, so that every batch has one shape."""
        mask, last = frame_mask(lengths, wave.shape[1] // HOP), lengths[:, None] * HOP - 1
        place = torch.arange(-EDGE, wave.shape[1] + EDGE, device=wave.device).abs()
        wave = wave.gather(1, (last - (last - place).abs()).clamp(min=0))
        content: Tensor = self.model(wave, mask).float() * mask[..., None]
        return content

    @torch.no_grad()
    def from_spectrum(self, spectrum: Tensor, mask: Tensor) -> Tensor:
        """The content of a `short_spectrum`, whose magnitudes may have been changed."""
        if self.reads_spectra:
            hidden: Tensor = self.model(spectrum[:, :-1].abs().square(), mask)
        else:
            hidden = self(istft(spectrum, whisper.N_FFT, whisper.STEP), mask.sum(1))
        return hidden.float()

    def encode(self, wave: Tensor) -> Tensor:
        """(L,) of any length -> (T, D), twenty seconds at a time."""
        parts = chunks(len(wave) // HOP, CHUNK, CONTEXT)
        return torch.cat([self(wave[None, part.scaled().read])[0, part.keep] for part in parts])


class _Transformers(nn.Module):
    """WavLM, and the other relatives of wav2vec 2.0 that transformers has."""

    takes_mask = False

    def __init__(self, name: str, config: dict[str, Any], blocks: int) -> None:
        super().__init__()
        self.model, self.width = _wave_model(name, blocks), config["hidden_size"]
        self.layers = self.model.encoder.layers

    def forward(self, wave: Tensor) -> Tensor:
        hidden: Tensor = self.model(wave).last_hidden_state
        return hidden


def _wave_model(name: str, blocks: int) -> Any:
    """Load from disk if the model is there, so that a cached encoder needs no network."""
    # For a `pytorch_model.bin`, transformers would start a thread that waits on the Hub with no time-out.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    from transformers import AutoModel

    def load(offline: bool) -> Any:
        with quiet_transformers(progress=not offline):
            model, report = AutoModel.from_pretrained(
                name, num_hidden_layers=blocks, local_files_only=offline, output_loading_info=True
            )
        if missing := set(report["missing_keys"]) - {"masked_spec_embed"}:
            raise unreadable(name, f"it lacks {min(missing)}")
        if model.config.do_stable_layer_norm:
            model.encoder.layer_norm = nn.Identity()  # It belongs after the very last block.
        parametrize.remove_parametrizations(model.encoder.pos_conv_embed.conv, "weight")
        return model

    try:
        return load(offline=True)
    except OSError:
        pass
    try:
        return load(offline=False)
    except OSError as error:
        raise unreadable(name, error) from None


@contextmanager
def quiet_transformers(progress: bool = False) -> Iterator[None]:
    """Hide transformers' notes, such as the list of blocks that are left out on purpose."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not progress:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
