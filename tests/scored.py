"""Small inputs for the tests of evaluating, ablating, reporting and listening."""

import csv
import json

import numpy as np

from dddmvc import save
from dddmvc.audio.decode import load
from dddmvc.data.cache import identity
from dddmvc.evaluation.results import Evaluation, Result
from tests.helpers import dddmvc, hum


class Scaled:
    """A converter that takes its one weight from a file."""

    setting = "zero-shot"
    training_speakers = ()

    def __init__(self, weights: str, backwards: bool = False):
        self.gain, self.step = np.loadtxt(weights, np.float32), -1 if backwards else 1

    def prepare(self, references, source_speech):
        return lambda source: self.gain * load(source).numpy()[:: self.step]


def write_pairs(path, *rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    return path


def scored(command, folder, scorers, *arguments):
    """Run `evaluate` or `ablate` with the tests' shared cache, and return its metrics."""
    dddmvc(command, *arguments, "--output", folder, "--cache", scorers.cache)
    return json.loads((folder / "metrics.json").read_text())


def made_up(folder, systems=("alpha", "beta"), trials=6, files=6):
    """An evaluation of hums with random scores. Trials come in twos that share a source and a speaker."""
    random = np.random.default_rng(0)

    def clip(kind, number, hz, gain=1.0):
        path = folder / kind / f"{kind}-{number % files}.flac"
        if not path.exists():
            save(path, gain * hum(0.6, hz + 3 * number))
        return path

    def row(system, rank, n):
        source, reference = clip("source", n // 2, 100), clip("reference", n, 200)
        output = source if system == "source" else clip(system, n, 130 + 30 * rank, 0.3**rank)
        paths = {"source": source, "reference": reference, "target": reference, "output": output}
        return {role: str(path) for role, path in paths.items()} | {
            "digests": {role: identity(path) for role, path in paths.items()},
            "trial": str(n),
            "source_speaker": str(source),
            "target_speaker": f"speaker {n // 2}",
            "text": "Zoë said <b>hi</b>",
            "heard": "Joe said b hi b",
            "marked": [["", "Zoë", " said <b>hi</b></script>"], ["", "Joe", " said b hi b"]],
            "guessed": n == 0,
            "word_edits": n,
            "words": trials,
            "similarity": random.uniform(),
        }

    results = {
        system: Result(
            "reference" if system == "source" else "zero-shot", [row(system, rank, n) for n in range(trials)]
        )
        for rank, system in enumerate([*systems, "source"])
    }
    return Evaluation(results, {"data": str(folder / "pairs.csv")})
