"""One conversion as the metrics see it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from torch import Tensor

from dddmvc.audio.decode import load
from dddmvc.evaluation.scorers import Scorers, Vector
from dddmvc.evaluation.trials import Trial


@dataclass
class Conversion:
    """Attributes:
    trial: What was asked for.
    file: What a system made of it.
    seconds: How long that took, if it was timed.
    scorers: The models that judge it.
    read: Decodes a file.
    voice: Gives a file's speaker embedding.
    """

    trial: Trial
    file: Path
    seconds: float | None
    scorers: Scorers
    read: Callable[[Path], Tensor]
    voice: Callable[[Path], Vector]

    @classmethod
    def batch(cls, made: Sequence[tuple[Trial, Path, float | None]], scorers: Scorers) -> list[Conversion]:
        """Conversions that decode and embed each file once between them."""
        read = cache(load)
        voice = cache(lambda path: scorers.embeddings([read(path)])[0])
        return [cls(*one, scorers, read, voice) for one in made]

    @property
    def source(self) -> Tensor:
        return self.read(self.trial.source)

    @property
    def output(self) -> Tensor:
        return self.read(self.file)

    def cosines(self, others: Iterable[Path]) -> list[float]:
        return [float(self.voice(self.file) @ self.voice(other)) for other in others]

    @cached_property
    def words(self) -> tuple[str, str] | None:
        """What was said and what is heard, or None in a language that the recogniser lacks.

        Without a transcript, what was said is what the recogniser hears in the source.
        """
        if not self.scorers.knows(self.trial.language):
            return None
        said = self.trial.text or self.scorers.heard([self.source], self.trial.language)[0]
        return said, self.scorers.heard([self.output], self.trial.language)[0]

    @cached_property
    def edits(self) -> dict[str, int]:
        return self.scorers.normaliser(self.trial.language).edits(*self.words) if self.words else {}
