"""Finding what is said in a corpus's recording."""

import re
from functools import lru_cache
from pathlib import Path

_LISTED = re.compile(r'^\(?\s*(\S+)\s+"?(.*?)(?:"\s*\))?\s*$', re.MULTILINE)


def transcript(path: Path) -> str | None:
    """From a text file of the same name (LibriTTS, VCTK) or a list (LibriSpeech, CMU ARCTIC)."""
    take = re.sub(r"_mic\d$", "", path.stem)
    vctk = path.absolute().parent.parent.parent / "txt" / path.parent.name / f"{take}.txt"
    for file in (path.with_suffix(".normalized.txt"), path.with_suffix(".txt"), vctk):
        if file.is_file():
            return _text(file).strip()
    return _listed(path.absolute().parent).get(path.stem)


@lru_cache(maxsize=256)
def _listed(folder: Path) -> dict[str, str]:
    files = [*folder.glob("*.trans.txt"), *folder.parent.glob("etc/txt.done.data")]
    return {name: text for file in files for name, text in _LISTED.findall(_text(file))}


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")
