"""Reading an experiment file into the runs that it asks for."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dddmvc.common.errors import InputError
from dddmvc.common.files import local
from dddmvc.common.yaml_files import config_path, read_mapping
from dddmvc.evaluation.results import RESERVED
from dddmvc.evaluation.settings import check, takes
from dddmvc.evaluation.systems import System, system_class
from dddmvc.evaluation.trials import Protocol

TRAINING_DATA = "train.data.root"
_DATA = ("protocol.pairs", "protocol.corpus")
_SECTIONS = ("train.", "system.", "protocol.")


@dataclass(frozen=True)
class Variant:
    """One run. Its seeds share its `name`, and are pooled in the table."""

    name: str
    settings: dict[str, Any]

    def section(self, name: str) -> dict[str, Any]:
        return {
            key.removeprefix(f"{name}."): v for key, v in self.settings.items() if key.startswith(f"{name}.")
        }

    @property
    def seed(self) -> int:
        return int(self.settings.get("seed", 0))

    @property
    def trains(self) -> bool:
        return bool(self.settings.get("train.config"))

    @property
    def kind(self) -> type:
        return system_class(str(self.settings.get("system", "Diffusion")))

    def uses(self, key: str) -> bool:
        if key.startswith("system."):
            return takes(self.kind, key.removeprefix("system.")) and not (
                self.trains and key == "system.model"
            )
        if key == "seed":
            return self.trains or takes(self.kind, key)
        return self.trains or not key.startswith("train.") or key == "train.config"

    def system(self, trained: str | None = None) -> System:
        """With the model that the run `trained`. If it trains none, its seed is the converter's."""
        own = {"model": trained} if self.trains else {"seed": self.seed} if "seed" in self.settings else {}
        return System(self.kind, own | self.section("system"))

    def protocol(self) -> Protocol:
        settings = self.section("protocol")
        paths: dict[str, Any] = {k: local(str(settings[k])) for k in ("pairs", "corpus") if settings.get(k)}
        check(Protocol, settings)
        return Protocol(**settings | paths)


def read_grid(file: str, overrides: dict[str, Any]) -> list[Variant]:
    """Each entry of `runs`, over `base` and under `overrides`. A list value is an axis of a grid.

    A run takes from `base` and `overrides` what it has a use for. A setting that none uses is refused.
    """
    experiment = read_mapping(config_path(file))
    try:
        return _variants(experiment, overrides)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _variants(experiment: dict[str, Any], overrides: dict[str, Any]) -> list[Variant]:
    base, runs = experiment.get("base", {}), experiment.get("runs") or [{}]
    if set(experiment) - {"base", "runs"}:
        raise InputError("an experiment has only `base` and `runs`")
    if not isinstance(runs, list) or not all(isinstance(entry, dict) for entry in (base, *runs)):
        raise InputError("`base` should hold `name: value` lines, and `runs` a list of such")
    variants: dict[tuple[str, int], Variant] = {}
    whole = []
    for entry in runs:
        for variant in _points(entry, base | entry | overrides):
            whole.append(variant)
            _require_used(entry.keys() - overrides.keys(), [variant])
            kept = Variant(variant.name, {k: v for k, v in variant.settings.items() if variant.uses(k)})
            if variant.name in RESERVED:
                raise InputError(f"{variant.name!r} is the name of a reference row; give the run another")
            if variants.setdefault((kept.name, kept.seed), kept) != kept:
                raise InputError(f"two runs are both called {kept.name!r}")
    _require_used((base | overrides).keys() - {TRAINING_DATA}, whole)
    return list(variants.values())


def _points(entry: dict[str, Any], settings: dict[str, Any]) -> Iterator[Variant]:
    axes = {key: values for key, values in settings.items() if isinstance(values, list)}
    for key, value in settings.items():
        if key not in ("name", "seed", "system") and not str(key).startswith(_SECTIONS):
            raise InputError(f"{key} should be name, seed or system, or start with {', '.join(_SECTIONS)}")
        if value == []:
            raise InputError(f"{key} is an empty list, which leaves no runs")
        if key == "seed" and not all(isinstance(seed, int) for seed in axes.get(key, [value])):
            raise InputError(f"a seed must be a whole number, not {value!r}")
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        variant = Variant("", {k: v for k, v in (settings | point).items() if k != "name"})
        labelled = point if "name" in entry else entry | point
        labels = [
            f"{key.rpartition('.')[2]}={Path(str(value)).name if key in _DATA else value}"
            for key, value in labelled.items()
            if key != "seed" and (key in entry or variant.uses(key))
        ]
        name = " ".join([str(entry["name"]), *labels] if "name" in entry else labels) or "base"
        yield Variant(name, variant.settings)


def _require_used(keys: set[str], variants: list[Variant]) -> None:
    for key in sorted(keys):
        if not any(variant.uses(key) for variant in variants):
            if key.startswith("system."):
                check(variants[0].kind, {key.removeprefix("system."): variants[0].settings[key]})
            reason = "converts with what it trains" if key == "system.model" else "has no train.config"
            raise InputError(f"nothing uses {key}: the run {variants[0].name!r} {reason}")
