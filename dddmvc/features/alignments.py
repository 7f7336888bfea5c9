"""Phone alignments, from the TextGrid files that the Montreal Forced Aligner writes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dddmvc.audio.frames import FRAME_RATE
from dddmvc.common.errors import InputError

MAX_PHONES, MAX_BYTES = 1024, 50_000_000
_SILENCE, _UNKNOWN = ("", "sil", "sp"), "spn"
# Praat reads only the quoted texts and the free-standing numbers, so its long and short forms are alike.
_VALUE = re.compile(r'"(?:[^"]|"")*"|(?<!\S)-?\d[\d.]*(?:[eE][-+]?\d+)?(?!\S)')


def read_phones(path: Path) -> list[tuple[float, float, str]]:
    """The start, end and label of each interval in the tier called `phones`."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB for an alignment")
    try:
        values = _VALUE.findall(path.read_text(encoding="utf-8-sig"))
        tiers = (i for i, value in enumerate(values[:-1]) if value == '"IntervalTier"')
        first = next(i + 5 for i in tiers if values[i + 1].lower().endswith('phones"'))
        rows = range(first, first + 3 * int(values[first - 1]), 3)
        return [(float(values[i]), float(values[i + 1]), values[i + 2][1:-1].strip()) for i in rows]
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    except StopIteration, IndexError, ValueError:
        raise InputError(f"{path}: not a TextGrid with a whole tier called phones") from None


def frame_phones(folder: Path, recordings: Sequence[tuple[Path, int]]) -> list[NDArray[np.int16]]:
    """A number for the phone in each frame of each (recording, frames), and 0 where it is unknown.

    A recording's alignment has its name and, where that name recurs, its folder's name too.
    """
    grids: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*.[Tt]ext[Gg]rid")):
        grids.setdefault(path.stem, []).append(path)
    numbers, labelled = {_UNKNOWN: 0} | dict.fromkeys(_SILENCE, 1), []
    uses = Counter(recording.stem for recording, _ in recordings)
    for recording, frames in recordings:
        labelled.append(labels := np.zeros(frames, np.int16))
        grid = _nearest(recording, grids.get(recording.stem, []), uses[recording.stem] > 1)
        for start, end, phone in read_phones(grid) if grid else ():
            if (number := numbers.setdefault(phone, len(numbers))) >= MAX_PHONES:
                raise InputError(f"{folder}: its alignments have over {MAX_PHONES} different phones")
            labels[int(start * FRAME_RATE) : int(end * FRAME_RATE) + 1] = number
    if not any(labels.any() for labels in labelled):
        raise InputError(f"{folder}: it holds no TextGrid that is named after a recording")
    return labelled


def _nearest(recording: Path, grids: list[Path], recurs: bool) -> Path | None:
    for depth in range(1, len(recording.parts)):
        if len(grids) < 2 and not (recurs and depth == 1):
            break
        grids = [grid for grid in grids if grid.parent.parts[-depth:] == recording.parent.parts[-depth:]]
    return grids[0] if grids else None
