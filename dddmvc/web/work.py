"""Doing what the page asks, one job at a time, and telling it how that goes."""

import logging
from base64 import b64encode
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from dddmvc.audio.decode import load
from dddmvc.audio.encode import codec_for, save
from dddmvc.audio.frames import FRAME_RATE, HOP, SAMPLE_RATE
from dddmvc.audio.level import standardise
from dddmvc.common.errors import InputError, describe
from dddmvc.conversion.converter import VoiceConverter
from dddmvc.conversion.jobs import MARK
from dddmvc.conversion.voice import Voice
from dddmvc.features.mel import log_mel
from dddmvc.web.request import Request, Upload

log = logging.getLogger(__name__)
PICTURE_SECONDS = 20


class Cancelled(Exception):
    pass


@dataclass
class Task:
    """Attributes:
    kind: `convert`, or `voice` to make a voice file.
    request: What to do it to.
    events: For the page. The last is the file that was made, or None.
    cancelled: Set when the page stops listening.
    """

    kind: str
    request: Request
    events: SimpleQueue[dict[str, Any] | Path | None] = field(default_factory=SimpleQueue)
    cancelled: bool = False

    def step(self, stage: str, done: float | None = None) -> None:
        if self.cancelled:
            raise Cancelled
        self.events.put({"stage": stage, "done": done})

    def say(self, kind: str, message: str) -> None:
        self.events.put({kind: self.request.in_users_words(message)})

    def show(self, name: str, mel: Tensor) -> None:
        """The first seconds of a (T, M) log-mel, as a byte for each value."""
        mel = mel[: PICTURE_SECONDS * FRAME_RATE]
        levels = ((mel + 7) / 14 * 255).clamp(0, 255).to(torch.uint8).numpy().tobytes()
        picture = {"name": name, "seconds": len(mel) / FRAME_RATE, "bins": mel.shape[1]}
        self.events.put({"picture": picture | {"levels": b64encode(levels).decode()}})


class Worker:
    """It remembers the last two voices, so that trying other settings does not adapt again."""

    def __init__(self, converter: VoiceConverter) -> None:
        self.converter = converter
        self._voice = lru_cache(2)(self._analysed)

    def do(self, job: Task) -> None:
        """No failure of a job ends the server."""
        warnings, result = _Warnings(job), None
        logging.getLogger("dddmvc").addHandler(warnings)
        try:
            result = self._convert(job) if job.kind == "convert" else self._save_voice(job)
        except Cancelled:
            log.info("Cancelled")
        except (InputError, OSError) as error:
            job.say("error", describe(error))
        except Exception:
            log.exception("The page's request failed")
            job.say("error", "it failed unexpectedly; the server's terminal shows why")
        finally:
            logging.getLogger("dddmvc").removeHandler(warnings)
        job.events.put(result)

    def _convert(self, job: Task) -> Path:
        request = job.request
        controls: dict[str, Any] = {"rate": self.converter.output_rate} | request.controls
        output = request.folder / f"result.{request.format}"
        codec_for(output, controls["rate"])
        if len(request.files["source"]) != 1:
            raise InputError("give one source")
        job.step("Reading the source")
        source = load(request.files["source"][0].path)
        voice = self._voice_in(job, "reference")
        blend = self._voice_in(job, "blend") if request.files["blend"] else None
        job.step("Converting")
        wave = self.converter.convert(
            (source, SAMPLE_RATE),
            voice,
            blend=blend,
            progress=lambda done: job.step("Converting", done),
            **controls,
        )
        job.step("Writing the result")
        save(output, (wave, controls["rate"]), comment=MARK)
        job.show("Source", _mel(source))
        job.show("Reference", voice.mel)
        job.show("Result", _mel(load((wave[: PICTURE_SECONDS * controls["rate"]], controls["rate"]))))
        return output

    def _save_voice(self, job: Task) -> Path:
        output = job.request.folder / "result.voice"
        self._voice_in(job, "reference").save(output)
        return output

    def _voice_in(self, job: Task, box: str) -> Voice:
        job.step("Adapting to the voice" if job.request.adapt else "Reading the voice")
        return self._voice(job.request.files[box], job.request.adapt)

    def _analysed(self, uploads: tuple[Upload, ...], adapt: bool) -> Voice:
        return self.converter.voice([upload.path for upload in uploads], adapt)


class _Warnings(logging.Handler):
    """Passes warnings, such as those about a damaged file, on to the page."""

    def __init__(self, job: Task) -> None:
        super().__init__()
        self.job = job

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            self.job.say("warning", record.getMessage())


def _mel(wave: Tensor) -> Tensor:
    wave = wave[: PICTURE_SECONDS * SAMPLE_RATE]
    return log_mel(standardise(wave))[: -(-len(wave) // HOP)]
