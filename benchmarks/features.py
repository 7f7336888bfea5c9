"""Each feature as users call it, in a process of its own, with that process's peak memory."""

import csv
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

from benchmarks.common import REFERENCE, ROOT, SOURCE, seconds, speech
from dddmvc import VoiceConverter, save
from dddmvc.audio.level import standardise
from dddmvc.web.server import CONTENT_TYPE

Measured = tuple[float, float | None, str]
"""Seconds, peak gigabytes and a note."""


def run(options: Namespace) -> Iterator[list[str]]:
    yield ["Feature", "Time, s", "Peak memory, GB", "Note"]
    bench = Bench(options.scratch, options.device)
    cases: dict[str, Callable[[], Measured]] = {
        "`--help`": partial(bench.python, "-m", "dddmvc", "convert", "--help"),
        "Importing torch": partial(bench.python, "-c", "import torch"),
        "`convert`, 5 s": partial(bench.convert, 5),
        "`convert --adapt`, 5 s": partial(bench.convert, 5, 10, "--adapt"),
        "`convert`, 6 min": partial(bench.convert, 360),
        "`convert`, 60 min": partial(bench.convert, 3600),
        "`convert`, reference of 60 min": partial(bench.convert, 5, 3600),
        "`convert`, folder of 150 clips of 1 to 12 s": bench.folder,
        "API, analysing a voice": partial(bench.api, lambda c: partial(c.voice, REFERENCE)),
        "API, adapting it": partial(bench.api, lambda c: partial(c.voice, c.voice(REFERENCE), adapt=True)),
        "API, converting 5 s": partial(bench.api, lambda c: partial(c.convert, SOURCE, c.voice(REFERENCE))),
        "Web page, converting 5 s": bench.web,
        "`prepare`, 200 s of speech": bench.prepare,
        **{
            f"`train`, 30 steps of {stage}": partial(bench.train, stage)
            for stage in ("pitch", "vocoder", "dddm")
        },
        **{
            f"Baseline `{method}`, fit and convert": partial(bench.baseline, method)
            for method in ("linear", "gmm", "knn")
        },
        "`evaluate`, 2 pairs": bench.evaluate,
    }
    for name, case in cases.items():
        if re.search(options.only, name):
            elapsed, memory, note = case()
            yield [name, f"{elapsed:.2f}", f"{memory:.2f}" if memory else "", note]


class Bench:
    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch, self.device = scratch, device
        self.corpus, self.on_device = scratch / "corpus", f"--device={device}"
        for take in range(20):
            save(
                self.corpus / str(take % 2) / f"{take}.flac", speech(10, take, (SOURCE, REFERENCE)[take % 2])
            )
        self.data = ["--config=compact", f"--data.root={self.corpus}", f"--data.cache={scratch / 'cache'}"]

    def python(self, *arguments: object) -> Measured:
        command = [sys.executable, "-m", "benchmarks.peak", sys.executable, *map(str, arguments)]
        result = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"WANDB_MODE": "offline"}, capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(result.stderr)
        elapsed, memory = map(float, result.stdout.split()[-2:])
        return elapsed, memory, ""

    def clip(self, duration: float, clip: Path) -> Path:
        path = self.scratch / f"{clip.stem}-{duration}.flac"
        save(path, speech(duration, clip=clip))
        return path

    def convert(self, duration: float, reference: float = 10, *more: str) -> Measured:
        files = f"--source={self.clip(duration, SOURCE)}", f"--reference={self.clip(reference, REFERENCE)}"
        return self.python("infer.py", *files, f"--output={self.scratch / 'out.wav'}", self.on_device, *more)

    def folder(self) -> Measured:
        clips = self.scratch / "clips"
        for take in range(150):
            save(clips / f"{take}.flac", speech(1 + 11 * (take * 0.618 % 1), take))
        files = f"--source={clips}", f"--reference={REFERENCE}", f"--output={self.scratch / 'out'}"
        return self.python("infer.py", *files, self.on_device)

    def api(self, work: Callable[[VoiceConverter], Callable[[], object]]) -> Measured:
        return seconds(work(VoiceConverter.from_pretrained(device=self.device)), 2, warm_up=True), None, ""

    def web(self) -> Measured:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        command = [sys.executable, "-u", "-m", "dddmvc", "serve", f"--port={port}", self.on_device]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
            try:
                next(line for line in server.stdout or [] if "Running on" in line)
                files = {"source": SOURCE, "reference": REFERENCE}
                listed = {box: [{"name": f.name, "size": f.stat().st_size}] for box, f in files.items()}
                head = json.dumps({"settings": {}, "files": listed}).encode()
                body = b"".join([head, b"\n", *map(Path.read_bytes, files.values())])
                request = Request(f"http://127.0.0.1:{port}/convert", body, {"Content-Type": CONTENT_TYPE})
                elapsed = seconds(lambda: urlopen(request).read(), 2, warm_up=True)
            finally:
                server.terminate()
        return elapsed, None, "with upload and pictures, to a voice that it has read"

    def prepare(self) -> Measured:
        """The second run finds everything cached, so the difference is the extraction alone."""
        command = partial(self.python, "-m", "dddmvc", "prepare", *self.data, self.on_device)
        (elapsed, memory, _), (idle, _, _) = command(), command()
        encoder, wave = VoiceConverter.from_pretrained(device=self.device).encoder, standardise(speech(10))
        alone = 20 * seconds(lambda: encoder.encode(wave), 3, warm_up=True)
        return elapsed, memory, f"{idle:.1f} s is start-up; the encoder alone needs {alone:.1f} s"

    def train(self, stage: str) -> Measured:
        output = self.scratch / f"run-{time.monotonic_ns()}"
        short = [
            "--trainer.max_steps=30",
            "--trainer.log_every_n_steps=1",
            f"--trainer.accelerator={self.device}",
        ]
        command = "train.py", "fit", *self.data, f"--stage={stage}", "--parts=compact", f"--output={output}"
        elapsed, memory, _ = self.python(*command, *short, "--trainer.devices=1")
        rows = list(csv.DictReader(next(output.glob("*/csv/*/metrics.csv")).read_text().splitlines()))
        speed, wait = (
            statistics.median(float(r[f"speed/{key}"]) for r in rows)
            for key in ("speech_per_second", "data_wait")
        )
        return elapsed, memory, f"{speed:.0f} s of speech a second, {wait:.0%} waiting for data"

    def baseline(self, method: str) -> Measured:
        speakers = f"--source-speech={self.corpus / '0'}", f"--target-speech={self.corpus / '1'}"
        files = (
            f"--source={SOURCE}",
            f"--output={self.scratch / 'out.wav'}",
            f"--cache={self.scratch / 'cache'}",
        )
        return self.python(
            "-m", "linear_baselines", "convert", f"--method={method}", *speakers, *files, self.on_device
        )

    def evaluate(self) -> Measured:
        pairs = self.scratch / "pairs.csv"
        pairs.write_text(f"source,reference,output\n{SOURCE},{REFERENCE},\n{REFERENCE},{SOURCE},\n")
        places = (
            f"--pairs={pairs}",
            f"--output={self.scratch / 'scores'}",
            f"--cache={self.scratch / 'cache'}",
        )
        return self.python("-m", "dddmvc", "evaluate", "--model=compact", *places, self.on_device)
