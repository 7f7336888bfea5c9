"""Training, scoring and logging every run of an experiment, skipping those already done."""

import json
import logging
import multiprocessing
import os
import re
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from multiprocessing.queues import Queue
from pathlib import Path
from typing import Any

from dddmvc.data.cache import digest
from dddmvc.errors import InputError
from dddmvc.evaluation.grid import Variant
from dddmvc.evaluation.report import log_to_wandb, write_report
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.scoring import Result, reference_results, run_system
from dddmvc.evaluation.systems import build_system
from dddmvc.evaluation.trials import Protocol, Trial
from dddmvc.files import atomic
from dddmvc.training.options import add_preset
from dddmvc.training.pipeline import fit
from dddmvc.training.preset import Run, plan

log = logging.getLogger(__name__)


@dataclass
class Experiment:
    """Its folder's name is its W&B group."""

    folder: Path
    scorers: Scorers
    project: str = "dddmvc"

    def run(self, variants: Sequence[Variant], gpus: Sequence[str] = ()) -> str:
        """Finish every variant, one training at a time on each of `gpus`, and return the table."""
        pending = defaultdict(list)
        for variant in variants:
            if self._result_path(variant).exists():
                log.info("Already done: %s, seed %d", variant.name, variant.seed)
            else:
                self._trials(variant)  # Mistakes show now, not after hours of training.
                training = self.training(variant)
                pending[training.output if training else self._result_path(variant)].append(variant)
        if gpus:
            context = multiprocessing.get_context("spawn")
            free = context.Queue()
            for gpu in gpus:
                free.put(gpu)
            with ProcessPoolExecutor(len(gpus), context, _claim_gpu, (free,)) as pool:
                list(pool.map(replace(self, scorers=replace(self.scorers))._finish, pending.values()))
        else:
            for sharing in pending.values():
                self._finish(sharing)

        results: dict[str, Result] = {}
        for variant in variants:
            result = Result(**json.loads(self._result_path(variant).read_bytes()))
            results.setdefault(variant.name, Result(result.setting, [])).rows.extend(result.rows)
        results |= reference_results(self._trials(variants[0]), self.scorers)
        return write_report(results, self.folder, self._method())

    def _finish(self, sharing: list[Variant]) -> None:
        """Train the model that these variants share, if any, and score each."""
        if training := self.training(sharing[0]):
            fit(training)
        for variant in sharing:
            log.info("Scoring %s, seed %d", variant.name, variant.seed)
            settings = variant.section("system") | ({"model": str(training.model)} if training else {})
            system = build_system(variant.settings.get("system", "Diffusion"), settings)
            path = self._result_path(variant)
            result = run_system(system, self._trials(variant), self.scorers, path.parent / "audio")
            run = {
                "project": self.project,
                "group": self.folder.name,
                "name": f"{variant.name} seed={variant.seed}",
            }
            log_to_wandb({variant.name: result}, path.parent, config=variant.settings | self._method(), **run)
            with atomic(path) as partial:
                partial.write_text(json.dumps(asdict(result)))

    def _trials(self, variant: Variant) -> list[Trial]:
        settings = variant.section("protocol")
        paths: dict[str, Any] = {key: Path(settings[key]) for key in ("pairs", "corpus") if settings.get(key)}
        try:
            protocol = Protocol(**settings | paths)
        except TypeError as error:
            raise InputError(f"{variant.name}: {error}") from None
        return protocol.trials(self.scorers.cache)

    def training(self, variant: Variant) -> Run | None:
        settings = variant.section("train")
        if "config" not in settings:
            return None
        output = self.folder / "models" / digest([sorted(settings.items()), variant.seed])[:10]
        settings = {"trainer.devices": 1, "data.cache": str(self.scorers.cache)} | settings
        settings |= {
            "seed": variant.seed,
            "output": str(output),
            "wandb.project": self.project,
            "wandb.group": self.folder.name,
        }
        arguments = [f"--config={name}" for name in str(settings.pop("config")).split(",")]
        arguments += [f"--{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items()]
        parser = ArgumentParser("train", allow_abbrev=False)
        add_preset(parser)
        return plan(*parser.parse_known_args(arguments))

    def _method(self) -> dict[str, Any]:
        return {"recogniser": self.scorers.recogniser, "verifier": self.scorers.verifier}

    def _result_path(self, variant: Variant) -> Path:
        """Named after the settings too, so that a run whose settings change is done again."""
        key = digest([sorted(variant.settings.items()), self._method()])[:10]
        return (
            self.folder
            / "results"
            / f"{re.sub(r'[^A-Za-z0-9=.]+', '-', variant.name)[:80]}-{key}"
            / "result.json"
        )


def _claim_gpu(free: "Queue[str]") -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = free.get()
