"""The page's sounds and spectrograms: all of them in a folder beside it, and as many as fit inside it."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib.image import imsave
from tqdm import tqdm

from dddmvc.audio.decode import load
from dddmvc.audio.encode import save
from dddmvc.audio.level import standardise
from dddmvc.common.files import atomic
from dddmvc.evaluation.metrics import METRICS, value
from dddmvc.evaluation.results import Evaluation, Row
from dddmvc.features.mel import log_mel

FOLDER = "report_clips"
PLAYED = ("output", "source", "reference")
EMBEDDED_BYTES = 15_000_000
"""What the page may hold of them and still pass as an attachment."""
_KINDS = {".mp3": "audio/mpeg", ".jpg": "image/jpeg"}
_WIDEST = 600


def write_clips(evaluation: Evaluation, folder: Path) -> dict[str, list[str] | None]:
    """Each clip's sound and picture as data URLs, by its digest, or None if the page has no room."""
    files = {row["digests"][role]: row[role] for row in _worst_first(evaluation) for role in PLAYED}
    clips: dict[str, list[str] | None] = {}
    room = EMBEDDED_BYTES
    for key, file in tqdm(files.items(), "Preparing the page's audio", disable=None, leave=False):
        sound, picture = paths = [folder / FOLDER / f"{key}{suffix}" for suffix in _KINDS]
        if not (sound.exists() and picture.exists()):
            _write(Path(file), sound, picture)
        size = sum(path.stat().st_size for path in paths) * 4 // 3
        clips[key] = list(map(_data_url, paths)) if size <= room else None
        room -= size if clips[key] else 0
    for old in (folder / FOLDER).iterdir():
        if old.stem not in files and old.suffix in _KINDS and re.fullmatch("[0-9a-f]{16,}", old.stem):
            old.unlink()
    return clips


def _worst_first(evaluation: Evaluation) -> Iterator[Row]:
    """Every system's worst by each metric, then its second worst, and so on. Reference rows go last."""
    ranked: list[tuple[bool, int, Row]] = []
    for result in evaluation.results.values():
        last = result.setting == "reference"
        ranked += [(last, len(result.rows), row) for row in result.rows]
        for name, metric in METRICS.items():
            scored = [(score, row) for row in result.rows if (score := value(name, row)) is not None]
            scored.sort(key=lambda pair: pair[0], reverse=metric.better == "lower")
            ranked += [(last, rank, row) for rank, (_, row) in enumerate(scored)]
    return (row for _, _, row in sorted(ranked, key=lambda entry: entry[:2]))


def _write(file: Path, sound: Path, picture: Path) -> None:
    wave = load(file)
    save(sound, wave)
    mel = log_mel(standardise(wave))
    with atomic(picture) as partial:
        imsave(partial, mel[:: len(mel) // _WIDEST + 1].T.numpy(), -7, 7, "magma", "jpeg", "lower")


def _data_url(path: Path) -> str:
    return f"data:{_KINDS[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"
