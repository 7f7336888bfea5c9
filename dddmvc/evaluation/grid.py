"""Reading an experiment file into the runs that it asks for."""

import itertools
from dataclasses import dataclass
from typing import Any

from dddmvc.errors import InputError
from dddmvc.training.preset import read_config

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


def read_grid(file: str, overrides: dict[str, Any]) -> list[Variant]:
    """Each entry of `runs`, over `base` and under `overrides`. A list value is an axis of a grid."""
    experiment = read_config(file)
    if set(experiment) - {"base", "runs"}:
        raise InputError(f"{file}: an experiment has only `base` and `runs`")
    variants = []
    for entry in experiment.get("runs") or [{}]:
        settings = experiment.get("base", {}) | entry | overrides
        for key in settings:
            if key not in ("name", "seed", "system") and not key.startswith(_SECTIONS):
                raise InputError(
                    f"{file}: {key} should be name, seed or system, or start with {', '.join(_SECTIONS)}"
                )
        axes = {key: values for key, values in settings.items() if isinstance(values, list)}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            labelled = point if "name" in entry else entry | point
            labels = [f"{key.rpartition('.')[2]}={value}" for key, value in labelled.items() if key != "seed"]
            name = " ".join([str(entry["name"]), *labels] if "name" in entry else labels) or "base"
            variants.append(Variant(name, {k: v for k, v in (settings | point).items() if k != "name"}))
    names = [(variant.name, variant.seed) for variant in variants]
    if twice := [name for name, seed in names if names.count((name, seed)) > 1]:
        raise InputError(f"{file}: two runs are both called {twice[0]!r}")
    return variants
