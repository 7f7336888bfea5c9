"""Converting many files: what goes where, and carrying on past the ones that fail."""

import ctypes
import logging
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from dddmvc.audio.decode import audio_files, probe
from dddmvc.audio.encode import codec_for, save
from dddmvc.common.errors import InputError, SettingError, describe
from dddmvc.common.files import Guard, place
from dddmvc.conversion.pairs import read_pairs
from dddmvc.conversion.source import Wave

log = logging.getLogger(__name__)
MARK = "Voice converted by dddmvc"
"""The comment in every result, by which a later run tells it from a recording."""


@dataclass(frozen=True)
class Job:
    source: Path
    references: tuple[Path, ...]
    output: Path


@dataclass
class Worklist:
    """Jobs to do, and a line for each that cannot be done. `inputs` are more files to keep safe."""

    jobs: list[Job] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)

    @classmethod
    def of_source(
        cls, source: Path, references: Iterable[Path], output: Path, suffix: str = "wav"
    ) -> Worklist:
        """One file, or every audio file below a folder."""
        references = tuple(references)
        if not os.path.isdir(source):
            target = output / f"{source.stem}.{suffix}" if os.path.isdir(output) else output
            return cls([Job(source, references, target)])
        if output.is_file():
            raise InputError(f"{output}: the source is a folder, so the output must be one too")
        files = [file for file in audio_files(source) if not _is_result(file, output)]
        if not files:
            raise InputError(f"{source}: no audio files in it")
        stems = Counter(file.stem.casefold() for file in files)
        names = [
            f.stem if stems[f.stem.casefold()] == 1 else "_".join(f.relative_to(source).parts) for f in files
        ]
        return cls(
            [Job(f, references, output / f"{name}.{suffix}") for f, name in zip(files, names, strict=True)]
        )

    @classmethod
    def of_pairs(cls, file: Path) -> Worklist:
        batch = cls(inputs=[file])
        for row in read_pairs(file):
            batch.inputs += row.paths("source", "reference")
            try:
                batch.jobs.append(Job(row.path("source"), (row.path("reference"),), row.path("output")))
            except InputError as error:
                batch.failures.append(str(error))
        return batch

    def check(self, rate: int | None, other_inputs: Iterable[Path] = ()) -> None:
        """Fail each job whose source cannot be opened, or whose output must not or cannot be written.

        If that leaves none, raise now, before any model is loaded.
        """
        inputs = {path for job in self.jobs for path in (job.source, *job.references)}
        guard = guard_audio([*inputs, *self.inputs, *other_inputs])
        allowed = []
        for job in self.jobs:
            try:
                probe(job.source)
                codec_for(job.output, rate)
                guard.claim(job.output, job.source)
                allowed.append(job)
            except InputError as error:
                self.failures.append(str(error))
        self.jobs = allowed
        if not allowed:
            self._raise_failures(len(self.failures))

    def run(self, convert: Callable[[Job], Wave], rate: int) -> None:
        """Do the jobs, those of one voice together. `convert` gives samples at `rate`.

        Raises at the end if any failed.
        """
        total = len(self.jobs) + len(self.failures)
        ordered = sorted(self.jobs, key=lambda job: job.references)
        for job in tqdm(ordered, "Files", unit="file", disable=True if total == 1 else None):
            try:
                save(job.output, (convert(job), rate), comment=MARK)
            except SettingError:
                raise
            except (InputError, OSError) as error:
                self.failures.append(describe(error))
            except (MemoryError, RuntimeError) as error:  # PyTorch's way to run out of memory.
                self.failures.append(f"{job.source}: {str(error).partition(chr(10))[0] or 'out of memory'}")
            _return_free_memory()
        if self.failures:
            self._raise_failures(total)
        log.info("Wrote %s", ordered[0].output if total == 1 else f"{total} files")

    def _raise_failures(self, total: int) -> NoReturn:
        if total == 1:
            raise InputError(self.failures[0])
        listed = "".join(f"\n  {failure}" for failure in dict.fromkeys(self.failures))
        raise InputError(f"{len(self.failures)} of {total} conversions failed:{listed}")


def guard_audio(inputs: Iterable[Path]) -> Guard:
    """A guard for files, and for the audio in folders."""
    return Guard(
        file for path in set(inputs) for file in (audio_files(path) if os.path.isdir(path) else [path])
    )


def _return_free_memory() -> None:
    """Cached kernels split glibc's heap, so it would keep what each new length of clip has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _is_result(file: Path, folder: Path) -> bool:
    """Whether an earlier run wrote `file` into `folder`."""
    try:
        return place(file.parent) == place(folder) and probe(file) == MARK
    except InputError:
        return False
