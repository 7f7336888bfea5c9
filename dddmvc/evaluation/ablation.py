"""Training, scoring and logging every run of an experiment, skipping those already done."""

import logging
import multiprocessing
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing.queues import Queue
from pathlib import Path
from typing import Any

from dddmvc.common import plugins
from dddmvc.common.devices import choose_device, native_bfloat16
from dddmvc.common.errors import InputError
from dddmvc.common.files import Guard, local
from dddmvc.data.cache import digest, identity
from dddmvc.evaluation.grid import Variant
from dddmvc.evaluation.judges import contents
from dddmvc.evaluation.metrics import METRICS
from dddmvc.evaluation.report import WRITTEN, log_to_wandb, write_report
from dddmvc.evaluation.results import Evaluation, Result
from dddmvc.evaluation.scorers import Scorers
from dddmvc.evaluation.scoring import reference_results, run_system
from dddmvc.evaluation.trials import Trial, fingerprint
from dddmvc.training.options import Launch
from dddmvc.training.pipeline import fit
from dddmvc.training.preset import SOURCES, Run, plan
from dddmvc.training.ranks import fit_on_ranks, rank_count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    """A variant with the folders of its results and of its training, each named after all it depends on."""

    variant: Variant
    trials: list[Trial]
    results: Path
    training: Path | None

    def weights(self) -> str | None:
        """Those that were trained, unless they have been cleared away."""
        return (
            contents(self.training / "model")
            if self.training and (self.training / "model").is_dir()
            else None
        )

    def done(self) -> Result | None:
        try:
            saved = Evaluation.load(self.results)
        except InputError:
            return None
        return (
            next(iter(saved.results.values())) if self.weights() in (None, saved.method["weights"]) else None
        )


@dataclass
class Experiment:
    """Its folder's name is its W&B group. Each of `gpus`, such as `0` or `0,1`, trains one run at a time."""

    folder: Path
    scorers: Scorers
    project: str = "dddmvc"
    gpus: Sequence[str] = ()

    def run(self, variants: Sequence[Variant], file: str = "") -> str:
        """Finish every variant, and return the table."""
        if len({group.count(",") for group in self.gpus}) > 1:
            raise InputError("--gpus: the groups must be of one size, which sets each run's global batch")
        jobs = self.jobs(variants)
        pending = defaultdict(list)
        for job in jobs:
            if job.done():
                log.info("Already done: %s, seed %d", job.variant.name, job.variant.seed)
                continue
            pending[job.training or job.results].append(job)
            if not job.training:
                job.variant.system().build()
        # A fault in a model, a recording or a scorer shows by now, not after hours of training.
        references = _references(jobs, replace(self.scorers) if self.gpus else self.scorers)
        if self.gpus:
            context = multiprocessing.get_context("spawn")
            free = context.Queue()
            for group in self.gpus:
                free.put(group)
            with ProcessPoolExecutor(len(self.gpus), context, _start_worker, (free, plugins.LOADED)) as pool:
                list(pool.map(replace(self, scorers=replace(self.scorers))._finish, pending.values()))
        else:
            for sharing in pending.values():
                self._finish(sharing)

        results: dict[str, Result] = {}
        for job in jobs:
            (result,) = Evaluation.load(job.results).results.values()
            pooled = results.setdefault(
                job.variant.name, Result(result.setting, [], dict(job.variant.settings))
            )
            pooled.rows.extend(result.rows)
            if "seed" in pooled.settings:
                pooled.settings["seed"] = [v.seed for v in variants if v.name == job.variant.name]
        data = list(dict.fromkeys(str(variant.protocol().data) for variant in variants))
        method = {"experiment": file, "data": data if len(data) > 1 else data[0]} | self.scorers.method()
        return write_report(Evaluation(results | references, method), self.folder)

    def jobs(self, variants: Sequence[Variant]) -> list[Cell]:
        """Check every variant, and name its folders after the contents of what goes into them."""
        protocols = [variant.protocol() for variant in variants]
        systems = [variant.system("") for variant in variants]
        trials = {own: own.trials(self.scorers.cache, self.folder) for own in dict.fromkeys(protocols)}
        read = {protocol.pairs for protocol in trials if protocol.pairs}
        read.update(
            *(system.files() for system in systems), *(t.files for own in trials.values() for t in own)
        )
        guard = Guard(read)
        for name in WRITTEN:
            guard.claim(self.folder / name)

        scoring = [self.scorers.key(), list(METRICS), native_bfloat16(choose_device(self.scorers.device))]
        data = {protocol: fingerprint(own) for protocol, own in trials.items()}
        identify, jobs = cache(identity), []
        for variant, protocol, system in zip(variants, protocols, systems, strict=True):
            trained = _key(self.training(variant, self.folder), identify) if variant.trains else None
            own = [system.kind.__qualname__, sorted(system.settings.items()), *map(identify, system.files())]
            name = re.sub(r"[^A-Za-z0-9=.]+", "-", variant.name)[:80]
            results = (
                self.folder / "results" / f"{name}-{digest([own, trained, data[protocol], scoring])[:10]}"
            )
            training = self.folder / "models" / trained if trained else None
            jobs.append(Cell(variant, trials[protocol], results, training))
        return jobs

    def training(self, variant: Variant, output: Path) -> Run:
        devices = self.gpus[0].count(",") + 1 if self.gpus else 1
        settings: dict[str, Any] = {"trainer.devices": devices, "data.cache": str(self.scorers.cache)}
        settings |= variant.section("train")
        settings |= {"seed": variant.seed, "wandb.project": self.project, "wandb.group": self.folder.name}
        config, stage, init, parts, checkpoint = (
            settings.pop(name, None) for name in ("config", "stage", *SOURCES)
        )
        settings.pop("output", None)
        stages, checkpoint = [stage] if stage else [], checkpoint and local(checkpoint)
        return plan(Launch(str(config).split(","), stages, output, init, parts, checkpoint, settings))

    def _finish(self, sharing: list[Cell]) -> None:
        """Train the model that these jobs share, if any, and score each."""
        if training := sharing[0].training:
            planned = partial(
                replace(self, scorers=replace(self.scorers)).training, sharing[0].variant, training
            )
            if rank_count(run := planned()) > 1:
                fit_on_ranks(planned)
            else:
                fit(run)
        for job in sharing:
            variant = job.variant
            log.info("Scoring %s, seed %d", variant.name, variant.seed)
            system = variant.system(str(training / "model") if training else None)
            result = run_system(system.build(), job.trials, self.scorers, job.results / "audio")
            origin = {"seed": variant.seed, "training": training.name} if training else {}
            result = Result(result.setting, [row | origin for row in result.rows], variant.settings)
            evaluation = Evaluation(
                {variant.name: result}, self.scorers.method() | {"weights": job.weights()}
            )
            name = f"{variant.name} seed={variant.seed}"
            log_to_wandb(evaluation, job.results, project=self.project, group=self.folder.name, name=name)
            evaluation.save(job.results)


def _references(jobs: list[Cell], scorers: Scorers) -> dict[str, Result]:
    """For each corpus or pairs file. Those of all but the first are named after it."""
    trials: dict[Path, list[Trial]] = {}
    for job in jobs:
        trials.setdefault(job.variant.protocol().data, job.trials)
    return {
        f"{name} ({data.name})" if number else name: result
        for number, (data, own) in enumerate(trials.items())
        for name, result in reference_results(own, scorers).items()
    }


def _key(run: Run, identify: Callable[[Path], str]) -> str:
    """Of all that decides the trained weights: the resolved settings, the speech and the starting models."""
    stages = []
    for stage in run.stages:
        settings, data = stage.as_dict(), stage.build("data")
        speech = [[recording.speaker, identify(recording.path)] for recording in data.recordings()]
        encoder = local(data.features.encoder)
        settings["data"] |= {"root": speech, "cache": None, "workers": None}
        stages.append(settings | {"wandb": None, "encoder": encoder.is_dir() and contents(encoder)})
    return digest([stages, [start and contents(start) for start in (run.init, run.parts, run.ckpt_path)]])[
        :10
    ]


def _start_worker(free: Queue[str], loaded: list[str]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = free.get()
    plugins.load_plugins(loaded)
