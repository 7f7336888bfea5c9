"""Reading YAML as people type it: every config, experiment and `--set` value comes through here."""

import re
from pathlib import Path
from typing import Any

import yaml

from dddmvc.common.bundled import bundled
from dddmvc.common.errors import InputError
from dddmvc.common.files import local

MAX_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Reads `5e-1` as a number and `2027-01-04` as text, and refuses a key that is given twice."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping, seen = super().compose_mapping_node(anchor), set()
        for key, _ in mapping.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_value(text: str) -> Any:
    """A value typed on the command line. What is not YAML is text."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text


def read_mapping(path: Path) -> dict[str, Any]:
    """A file's settings. A top-level section with nothing under it is left out."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB for a config")
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            line = error.problem_mark.line + 1
            raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}: expected lines of the form `name: value`")
    return {str(name): value for name, value in (settings or {}).items() if value is not None}


def config_path(name: str) -> Path:
    """A file, or a bundled config named as `compact` or as `configs/compact.yaml`."""
    path = local(name)
    if not path.is_file() and not path.is_absolute():
        path = bundled("configs") / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not path.is_file():
        presets = ", ".join(sorted(file.stem for file in bundled("configs").glob("*.yaml")))
        raise InputError(f"{name}: no such config; the bundled ones are {presets}")
    return path
