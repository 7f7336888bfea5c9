"""The configs and weights that ship with the project."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """`configs` or `checkpoints`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
