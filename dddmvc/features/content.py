"""Content features: one block's output from a frozen self-supervised speech model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from dddmvc.audio.frames import HOP, chunks
from dddmvc.errors import SettingError
from dddmvc.features.settings import Features

EDGE = 40
"""Samples reflected at each end, so that the 400-sample window yields exactly L / 320 frames."""
CHUNK, CONTEXT = 1000, 48


class ContentEncoder(nn.Module):
    """A wav2vec 2.0, XLS-R or WavLM model cut after the block that is read. It never trains."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.model = _load_blocks(features.encoder, features.block)
        if self.model.config.do_stable_layer_norm:
            self.model.encoder.layer_norm = nn.Identity()  # It belongs after the very last block.
        parametrize.remove_parametrizations(self.model.encoder.pos_conv_embed.conv, "weight")
        self.width: int = self.model.config.hidden_size
        self.requires_grad_(False).eval()

    def for_device(self, device: torch.device, bfloat16: bool) -> Self:
        if bfloat16 and device.type == "cpu":
            self.model.set_attn_implementation("eager")  # The fused CPU kernel is slower here.
        return self.to(device, torch.bfloat16 if bfloat16 else torch.float32)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, L) -> (B, T, D). Items are cut to their `lengths` in frames, so padding is unheard."""
        if lengths is None:
            padded = F.pad(wave, (EDGE, EDGE), mode="reflect").to(self.model.device, self.model.dtype)
            hidden: Tensor = self.model(padded).last_hidden_state.float()
            return hidden
        content = wave.new_zeros(len(wave), wave.shape[1] // HOP, self.width)
        for length in lengths.unique().tolist():
            content[lengths == length, :length] = self(wave[lengths == length, : length * HOP])
        return content

    def encode(self, wave: Tensor) -> Tensor:
        """(L,) of any length -> (T, D), twenty seconds at a time."""
        parts = chunks(len(wave) // HOP, CHUNK, CONTEXT)
        return torch.cat([self(wave[None, part.scaled().read])[0, part.keep] for part in parts])


def _load_blocks(name: str, blocks: int) -> Any:
    """Load from disk if the model is there, so that a cached encoder needs no network."""
    from transformers import AutoModel

    def load(offline: bool) -> Any:
        model, report = AutoModel.from_pretrained(
            name, num_hidden_layers=blocks, local_files_only=offline, output_loading_info=True
        )
        if any(key != "masked_spec_embed" for key in report["missing_keys"]):
            raise SettingError(f"content encoder {name}: it has fewer than {blocks} blocks")
        return model

    try:
        with quiet_transformers(progress=False):
            return load(offline=True)
    except OSError:
        pass
    try:
        with quiet_transformers(progress=True):
            return load(offline=False)
    except OSError as error:
        cause = str(error).splitlines()[0]
        raise SettingError(f"content encoder {name}: cannot be downloaded or read ({cause})") from None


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
