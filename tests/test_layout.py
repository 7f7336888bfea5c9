"""The packages' order, and what each command has to import."""

import ast
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

ORDER = [
    *("common", "audio", "features", "diffusion", "networks", "backbones", "vocoders", "weights"),
    *("conversion", "data", "training", "evaluation", "web", "cli"),
]
SOURCES = sorted((ROOT / "dddmvc").rglob("*.py"))


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_package_imports_only_those_before_it():
    assert {path.parent.name for path in (ROOT / "dddmvc").glob("*/__init__.py")} == set(ORDER)
    assert {path.stem for path in (ROOT / "dddmvc").glob("*.py")} == {"__init__", "__main__"}
    for place, package in enumerate(ORDER):
        for file in (ROOT / "dddmvc" / package).rglob("*.py"):
            for top, *below in (name.split(".") for name in imported(file)):
                assert top != "linear_baselines", file
                assert top != "dddmvc" or below[0] in ORDER[: place + 1], f"{file} imports {below[0]}"


def test_only_the_backbones_the_importers_and_the_migration_name_a_backbone():
    named = re.compile(r"\bDDDM\b|[\"'._]dddm\b|DiffVC|diffvc|DiffHierVC|diff.hiervc|PitchVQVAE")
    for file in [*SOURCES, *(ROOT / "linear_baselines").glob("*.py")]:
        if "backbones" not in file.relative_to(ROOT).parts and not file.stem.startswith(
            ("official", "migration")
        ):
            assert not named.search(re.sub("DDDM-VC", "", file.read_text())), file


@pytest.mark.parametrize(
    ("modules", "spared"),
    [
        ("dddmvc.conversion.converter, dddmvc.conversion.jobs, dddmvc.web.server", ["lightning", "wandb"]),
        ("dddmvc.evaluation.comparison, dddmvc.evaluation.report, linear_baselines.converter", ["lightning"]),
        ("dddmvc.cli.convert, dddmvc.cli.train, dddmvc.cli.evaluate, linear_baselines.cli", ["torch"]),
    ],
)
def test_slow_imports_are_spared(modules, spared):
    code = f"import sys, {modules}; sys.exit(' '.join(sys.modules.keys() & {spared}) or 0)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stderr == ""
