"""Our models beside the paper model run the official way: all 24 blocks, eager float32, NCHW.

The paper model's weights are random, which does not change its speed.
"""

import re
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from benchmarks.baseline import WholeEncoder, slow_down
from benchmarks.common import REFERENCE, seconds, speech
from benchmarks.step import step_seconds, write_corpus
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.devices import Precision, native_bfloat16
from dddmvc.conversion.converter import VoiceConverter
from dddmvc.features.content import quiet_transformers
from dddmvc.features.settings import Features
from dddmvc.vocoders import HiFiGAN
from dddmvc.weights.official import official_dddm
from dddmvc.weights.parts import Model, Part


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
    features = Features(str(folder), 12, "yaapt")
    model = Model(
        Part("backbone", official_dddm(), features), Part("vocoder", HiFiGAN(), features, frames="mel")
    )
    return model, WholeEncoder(xls_r)


def run(options: Namespace) -> Iterator[list[str]]:
    yield ["Work", "Official way, s", "Ours, s", "Ratio"]
    model, whole = random_paper_model(options.scratch / "xls-r")
    model.save(options.scratch / "paper")
    source = speech(5), SAMPLE_RATE

    def row(name: str, theirs: float, ours: float) -> list[str]:
        return [name, f"{theirs:#.3g}", f"{ours:#.3g}", f"{theirs / ours:.1f}×"]

    def paper(precision: Precision) -> VoiceConverter:
        return VoiceConverter.from_pretrained(options.scratch / "paper", options.device, precision)

    official = paper("float32")
    precisions: list[Precision] = ["float32", "bfloat16"] if native_bfloat16(official.device) else ["float32"]
    ours = {precision: paper(precision) for precision in precisions}
    voice = ours["float32"].voice(REFERENCE)
    vars(official)["encoder"] = whole.to(official.device)
    slow_down(official.backbone)
    for converter in (official, *ours.values()):
        converter.convert(source, voice, steps=1)
    converting = seconds(partial(official.convert, source, voice), 3)
    for name, converter in ours.items():
        yield row(
            f"`paper` conversion of 5 s, {name}",
            converting,
            seconds(partial(converter.convert, source, voice), 3),
        )

    for name in precisions:
        compact = VoiceConverter.from_pretrained(device=options.device, precision=name)
        quick = seconds(partial(compact.convert, source, compact.voice(REFERENCE)), 7, warm_up=True)
        yield row(f"`compact` conversion of 5 s, {name}", converting, quick)

    if re.search(options.only, "training"):
        write_corpus(options.scratch / "libritts")
        step = partial(step_seconds, options.scratch, official.device)
        training = step("32-true", whole)
        for name in ours:
            yield row(
                f"`paper` training step, {name}",
                training,
                step("32-true" if name == "float32" else "bf16-mixed"),
            )
