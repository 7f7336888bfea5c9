"""A file's sound track as a player plays it: past any damage, in time, and noting what was lost."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from dddmvc.audio.resample import frames_of
from dddmvc.common.errors import InputError

_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_TOLERANCES = {"aiff": 0.01, "flac": 0.01, "matroska": 0.25, "mov": 0.25, "mp3": 0.25}
"""The formats that state their length, and by how many seconds a whole file may fall short of it."""
_JITTER, _LONGEST_GAP = 0.1, 60.0
"""Seconds. A smaller jump in the timestamps is jitter, and a larger one is a clock that was reset."""
_LARGEST_OGG_PAGE = 65_307


class Track:
    """Attributes:
    seconds: The length that the file states or suggests, or 0.
    comment: Its comment tag.
    damage: Once `frames` has ended, the times at which sound is missing.
    cut_short: Once `frames` has ended, whether the file stops before its sound does.
    """

    def __init__(self, path: Path, media: InputContainer) -> None:
        stream = media.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise InputError("the file has no sound track")
        self._path, self._media, self._stream = path, media, stream
        self.seconds = (media.duration or 0) / av.time_base
        self.comment = (media.metadata | stream.metadata).get("comment")
        self.damage: list[float] = []
        self.cut_short = False
        self._others_end = 0.0
        kind = media.format.name.partition(",")[0]
        guessed = kind == "mp3" and not stream.start_time  # One header gives both its start and its length.
        self._tolerance = math.inf if guessed else _TOLERANCES.get(kind, math.inf)

    def frames(self) -> Iterator[av.AudioFrame]:
        """Silence stands in for whatever is lost before the end."""
        played, due, lost = 0.0, None, 0.0
        for packet in self._packets():
            length = _seconds(packet, packet.duration) if packet else 0.0
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                data = bytes(packet or b"")
                if data.startswith(_TAGS) or not any(data):  # Between joined files, or after the last.
                    self._tolerance = math.inf
                else:
                    lost += length or 0.01
                continue
            if not frames:
                continue
            start, rate = frames[0].time, frames[0].sample_rate
            gap = 0.0 if start is None or due is None else start - due
            if (lost or _JITTER) < gap < _LONGEST_GAP:
                lost = gap
            if lost:
                self.damage.append(played)
                yield from frames_of(np.zeros((1, round(lost * rate)), np.float32), rate)
            decoded = sum(frame.samples for frame in frames) / rate
            played, lost = played + lost + decoded, 0.0
            due = None if start is None else start + max(length, decoded)
            yield from frames
        self.cut_short |= bool(lost)
        if self.cut_short and not played:
            raise InputError("not readable as audio (none of it can be decoded)")
        self.cut_short |= self._ends_early(played)

    def _ends_early(self, played: float) -> bool:
        if self._media.format.name == "ogg":
            return _ends_mid_page(self._path)
        reached = max(_seconds(self._stream, self._stream.start_time) + played, self._others_end)
        return reached < self.seconds - self._tolerance

    def _packets(self) -> Iterator[av.Packet[Any] | None]:
        """The track's packets as far as they can be read, then None, which drains the decoder."""
        try:
            for packet in self._media.demux():
                if packet.stream_index != self._stream.index:
                    end = _seconds(packet, packet.pts) + _seconds(packet, packet.duration)
                    self._others_end = max(self._others_end, end)
                elif packet.size:
                    self.cut_short = packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            self.cut_short = True
        yield None


@contextmanager
def opened(path: Path) -> Iterator[Track]:
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    # A file object and an empty protocol list keep FFmpeg from following URLs and playlists.
    options = {"protocol_whitelist": "none"}
    with open(path, "rb") as file, av.open(file, "r", options=options) as media:
        yield Track(path, media)


def _seconds(clock: av.Packet[Any] | av.AudioStream, ticks: int | None) -> float:
    return float((ticks or 0) * (clock.time_base or 0))


def _ends_mid_page(path: Path) -> bool:
    """Ogg states no length, but each page gives its own, in a table that follows a 27-byte header."""
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - _LARGEST_OGG_PAGE))
        _, mark, rest = file.read().rpartition(b"OggS")
    page = mark + rest
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
