"""Our models beside the paper model run the official way: all 24 blocks, eager float32, NCHW.

The paper model's weights are random, which does not change its speed.
"""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks.baseline import WholeEncoder, slow_down
from benchmarks.common import REFERENCE, seconds, speech
from dddmvc.audio.frames import SAMPLE_RATE, full_mask
from dddmvc.converter import VoiceConverter
from dddmvc.devices import Precision, native_bfloat16
from dddmvc.features.content import quiet_transformers
from dddmvc.features.mel import log_mel
from dddmvc.features.settings import Features
from dddmvc.model import DDDM
from dddmvc.networks import HiFiGAN, PitchVQVAE
from dddmvc.networks.priors import Speech
from dddmvc.networks.speaker import Reference
from dddmvc.training.optimiser import Optimisation
from dddmvc.weights.official import official_dddm
from dddmvc.weights.parts import Model, Part, codebook_id


def random_paper_model(folder: Path) -> tuple[Model, WholeEncoder]:
    sizes: dict[str, Any] = {
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    }
    config = transformers.Wav2Vec2Config(
        **sizes, conv_bias=True, do_stable_layer_norm=True, feat_extract_norm="layer"
    )
    xls_r = transformers.Wav2Vec2Model(config)
    with quiet_transformers():
        xls_r.save_pretrained(folder)
    features, vqvae = Features(str(folder), 12, "yaapt"), PitchVQVAE()
    dddm = Part("dddm", official_dddm(), features, codebook=codebook_id(vqvae))
    return Model(
        Part("pitch", vqvae, features), Part("vocoder", HiFiGAN(), features, frames="mel"), dddm
    ), WholeEncoder(xls_r)


def training_step(
    converter: VoiceConverter, encoder: nn.Module, bfloat16: bool, official: bool
) -> Callable[[], None]:
    """Two crops of 2.24 s on a CPU and 32 on a GPU, half of them with mixup."""
    device = converter.device
    items = 2 if device.type == "cpu" else 32
    dddm = official_dddm().to(device)
    if official:
        slow_down(dddm)
    optimiser = Optimisation().optimiser(dddm.parameters(), fused=not official)
    wave = speech(2.24 * items).view(items, -1).to(device)
    mel, own = log_mel(wave), torch.arange(items, device=device)
    mask, codes = full_mask(mel), torch.zeros(items, 28, dtype=torch.long, device=device)

    def step() -> None:
        content = encoder(wave)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            style = dddm.speaker_encoder(Reference(mel, content, mask))
            drawn = own // 2 * 2, torch.rand(items, device=device), torch.randn_like(mel)
            errors = dddm.errors(mel, Speech(content, codes, mel, mask), style, *drawn)
        optimiser.zero_grad()
        (errors["diffusion"] + errors["prior"]).mean().backward()
        optimiser.step()

    return step


def run(options: Namespace) -> Iterator[list[str]]:
    yield ["Work", "Official way, s", "Ours, s", "Ratio"]
    model, whole = random_paper_model(options.scratch / "xls-r")
    model.save(options.scratch / "paper")
    source = speech(5), SAMPLE_RATE

    def row(name: str, theirs: float, ours: float) -> list[str]:
        return [name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}×"]

    def paper(precision: Precision) -> VoiceConverter:
        return VoiceConverter.from_pretrained(options.scratch / "paper", options.device, precision)

    official, ours = paper("float32"), {"float32": paper("float32")}
    if native_bfloat16(official.device):
        ours["bfloat16"] = paper("bfloat16")
    voice = ours["float32"].voice(REFERENCE)
    vars(official)["encoder"] = whole.to(official.device)
    official.dddm = model.dddm.frozen(DDDM).to(official.device)
    slow_down(official.dddm)
    for converter in (official, *ours.values()):
        converter.convert(source, voice, steps=1)
    converting = seconds(partial(official.convert, source, voice))
    for name, converter in ours.items():
        yield row(
            f"`paper` conversion of 5 s, {name}",
            converting,
            seconds(partial(converter.convert, source, voice), 2),
        )

    compact = VoiceConverter.from_pretrained(device=options.device)
    quick = seconds(partial(compact.convert, source, compact.voice(REFERENCE)), 7, warm_up=True)
    yield row("`compact` conversion of 5 s", converting, quick)
    with quiet_transformers(), torch.no_grad():
        base = transformers.AutoModel.from_pretrained(compact.features.encoder).to(compact.device)
        plain = seconds(partial(base, source[0][None].to(compact.device)), 3, warm_up=True)
    yield row("The same, against a plain pass of wav2vec2-base", plain, quick)

    if re.search(options.only, "training"):
        training = seconds(training_step(official, whole, bfloat16=False, official=True), 2, warm_up=True)
        for name, converter in ours.items():
            step = training_step(converter, converter.encoder, converter.bfloat16, official=False)
            yield row(f"`paper` training step, {name}", training, seconds(step, 2, warm_up=True))
