"""What the page sends: one line of JSON that lists the settings and files, then the files' bytes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from dddmvc.audio.encode import CODECS
from dddmvc.common.errors import InputError
from dddmvc.conversion.voice import SUFFIX
from dddmvc.diffusion.sampling import OPTIONS

BOXES = ("source", "reference", "blend")
_MAX_LINE, _MAX_FILES, _BLOCK = 1 << 20, 1000, 1 << 20
_CONTROLS: dict[str, Callable[[Any], Any]] = {
    "keep_pitch": bool,
    **dict.fromkeys(["pitch_shift", "speed", "blend_weight"], float),
    **dict.fromkeys(["seed", "rate"], int),
    **{name: type(option.default) for name, option in OPTIONS.items()},
}


class TooLarge(InputError):
    pass


@dataclass(frozen=True)
class Upload:
    """Uploads with the same contents are equal. The user's `name` is only shown, and never a path."""

    digest: str
    name: str = field(compare=False)
    path: Path = field(compare=False)


@dataclass(frozen=True)
class Request:
    """Attributes:
    folder: Holds the uploads and the result, for as long as the request lasts.
    files: The uploads in each of `BOXES`.
    adapt: Whether to adapt to the voices.
    format: Of the result.
    controls: Arguments for `VoiceConverter.convert`.
    """

    folder: Path
    files: dict[str, tuple[Upload, ...]]
    adapt: bool
    format: str
    controls: dict[str, Any]

    @classmethod
    def read(cls, body: BufferedIOBase, folder: Path, limit: int) -> Request:
        """`limit` is the most bytes that one box may hold."""
        try:
            head = json.loads(body.readline(_MAX_LINE))
            settings = dict(head["settings"])
            adapt, suffix = bool(settings.pop("adapt", False)), str(settings.pop("format", "wav"))
            controls = {name: _CONTROLS[name](value) for name, value in settings.items()}
            listed = {
                box: [(str(f["name"]), int(f["size"])) for f in head["files"].get(box, [])] for box in BOXES
            }
        except AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError:
            raise InputError("the request is not one that the page sends; reload the page") from None
        if suffix not in CODECS:
            raise InputError(f"the format must be one of {', '.join(CODECS)}")
        for box, files in listed.items():
            if len(files) > _MAX_FILES or sum(abs(size) for _, size in files) > limit:
                raise TooLarge(f"the {box} is over the limit of {limit // 10**6} MB or {_MAX_FILES} files")
        uploads = {
            box: tuple(_received(body, folder / f"{box}{i:04}", *file) for i, file in enumerate(files))
            for box, files in listed.items()
        }
        return cls(folder, uploads, adapt, suffix, controls)

    def in_users_words(self, message: str) -> str:
        """The message with the names that the user knows in place of this machine's paths."""
        for upload in (upload for box in self.files.values() for upload in box):
            message = message.replace(str(upload.path), upload.name)
        return message.replace(str(self.folder / "result"), "result")


def _received(body: BufferedIOBase, path: Path, name: str, size: int) -> Upload:
    path, digest = path.with_suffix(SUFFIX if name.lower().endswith(SUFFIX) else ""), hashlib.sha256()
    with path.open("wb") as file:
        while size > 0:
            if not (block := body.read(min(size, _BLOCK))):
                raise InputError(f"{name}: the upload broke off")
            file.write(block)
            digest.update(block)
            size -= len(block)
    return Upload(digest.hexdigest(), name, path)
