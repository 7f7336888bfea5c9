"""The web page: record or upload, convert, compare and download."""

import html
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from dddmvc.audio.decode import Audio, load
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import standardise
from dddmvc.converter import VoiceConverter
from dddmvc.errors import InputError
from dddmvc.features.mel import log_mel

PICTURE_SECONDS = 20


def page(converter: VoiceConverter) -> gr.Blocks:
    def convert(
        source: str | None,
        reference: str | None,
        adapt: bool,
        keep_pitch: bool,
        pitch_shift: float,
        speed: float,
    ) -> tuple[Any, ...]:
        if not source or not reference:
            raise gr.Error("Record or upload both a source and a reference.", print_exception=False)
        try:
            voice = converter.voice(reference, adapt)
            wave = converter.convert(
                source,
                voice,
                keep_pitch=keep_pitch,
                pitch_shift=pitch_shift,
                speed=speed,
                rate=converter.output_rate,
            )
        except InputError as error:
            message = str(error).replace(source, Path(source).name).replace(reference, Path(reference).name)
            raise gr.Error(html.escape(message), print_exception=False) from None
        samples = (wave * 32767).round().astype(np.int16)  # Gradio would rescale floats to full level.
        return (
            (converter.output_rate, samples),
            spectrogram(source),
            spectrogram(reference),
            spectrogram((wave, converter.output_rate)),
        )

    blocks = gr.Blocks(title="dddmvc", analytics_enabled=False, delete_cache=(3600, 86_400))
    with blocks:
        gr.Markdown("# Voice conversion\nUse only voices whose owners have agreed to it.")
        with gr.Row(equal_height=True):
            source = gr.Audio(
                label="Source: what is said", type="filepath", buttons=["download"], elem_id="source"
            )
            reference = gr.Audio(
                label="Reference: the voice, about 10 s",
                type="filepath",
                buttons=["download"],
                elem_id="reference",
            )
            output = gr.Audio(label="Result", interactive=False, buttons=["download"], elem_id="result")
        with gr.Row():
            pictures = [
                gr.Image(label=label, interactive=False, buttons=[], format="png", height=190)
                for label in ("Source", "Reference", "Result")
            ]
        with gr.Row():
            controls = [
                gr.Checkbox(label="Adapt to the reference", info="A closer voice, for a few seconds more"),
                gr.Checkbox(label="Keep the source's pitch", info="Change only the timbre"),
                gr.Slider(-12, 12, 0, step=0.5, label="Pitch shift, semitones"),
                gr.Slider(0.5, 2, 1, step=0.05, label="Speaking rate"),
            ]
        gr.Button("Convert", variant="primary").click(
            convert, [source, reference, *controls], [output, *pictures]
        )
    return blocks


def spectrogram(audio: Audio) -> NDArray[np.uint8]:
    """The log-mel of the first seconds as a 720 x 320 picture."""
    mel = log_mel(standardise(load(audio)[: PICTURE_SECONDS * SAMPLE_RATE])).numpy()
    plane = mel[np.arange(720) * len(mel) // 720].T[::-1].repeat(4, 0)
    return np.asarray(colormaps["magma"]((plane + 7) / 14, bytes=True))
