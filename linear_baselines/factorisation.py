"""LinearVC's factorisation of several speakers' frames into shared content and a matrix each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dddmvc.common.files import PathLike
from dddmvc.weights import container
from linear_baselines.linear import Affine
from linear_baselines.matching import nearest

_ROWS = 4096


@dataclass
class Factorisation:
    """Speaker k says the anchor's frames as `content @ speakers[k]`.

    Attributes:
        anchor: (N, D), the first speaker's frames.
        content: (N, rank).
        speakers: (K, rank, D).
    """

    anchor: Tensor
    content: Tensor
    speakers: Tensor

    @classmethod
    def fit(cls, speakers: Sequence[Tensor], rank: int) -> Factorisation:
        """The exact truncated SVD of every speaker's matched frames, side by side and uncentred."""
        anchor = speakers[0]
        matches = [nearest(anchor, frames)[:, 0] for frames in speakers[1:]]

        def blocks(size: int = _ROWS) -> Iterator[Tensor]:
            for own, *matched in zip(*(rows.split(size) for rows in (anchor, *matches)), strict=True):
                yield torch.cat(
                    [own, *(frames[i] for frames, i in zip(speakers[1:], matched, strict=True))], 1
                ).double()

        wide = next(blocks(len(anchor))) if len(anchor) < len(speakers) * anchor.shape[1] else None
        values, vectors = torch.linalg.eigh(
            sum(rows.T @ rows for rows in blocks()) if wide is None else wide @ wide.T
        )
        rank = max(1, min(rank, int((values > 1e-12 * values[-1]).sum())))
        values, vectors = values[-rank:].flip(0), vectors[:, -rank:].flip(1)
        basis = vectors if wide is None else wide.T @ vectors / values.clamp(min=1e-30).sqrt()
        content = torch.cat([rows @ basis for rows in blocks()])
        return cls(anchor, content, basis.T.unflatten(1, (len(speakers), -1)).transpose(0, 1))

    def add_speaker(self, frames: Tensor) -> int:
        """Fit a new speaker's matrix to the content as it stands, and return the speaker's number."""
        matrix = torch.linalg.pinv(self.content) @ frames[nearest(self.anchor, frames)[:, 0]].double()
        self.speakers = torch.cat([self.speakers, matrix[None]])
        return len(self.speakers) - 1

    def extract_content(self, frames: Tensor, speaker: int, damped: bool = True) -> Tensor:
        """(T, D) frames of one speaker -> (T, rank)."""
        return frames.double() @ self._reader(speaker, damped)

    def converter(self, source: int, target: int, damped: bool = True) -> Affine:
        weight = self._reader(source, damped) @ self.speakers[target]
        return Affine(weight, weight.new_zeros(len(weight)))

    def _reader(self, speaker: int, damped: bool) -> Tensor:
        """(D, rank): frames to content. The paper's is the pseudo-inverse of the speaker's matrix.

        That magnifies whatever the rank leaves out, wherever the speaker barely shows a dimension
        of the content. Damped, it is the best estimate with that remainder taken as noise.
        """
        matrix = self.speakers[speaker]
        reader: Tensor = torch.linalg.pinv(matrix)
        if damped:
            blocks = zip(self.anchor.split(_ROWS), self.content.split(_ROWS), strict=True)
            noise = (
                sum(float((x - c @ self.speakers[0]).square().sum()) for x, c in blocks) / self.anchor.numel()
            )
            precision = noise / self.content.square().mean(0).clamp(min=1e-30)
            reader = matrix.T @ torch.linalg.pinv(matrix @ matrix.T + precision.diag(), hermitian=True)
        return reader

    def save(self, path: PathLike) -> None:
        container.write(path, "factorisation", {}, vars(self))

    @classmethod
    def load(cls, path: PathLike) -> Factorisation:
        with container.reading(path, "factorisation") as (_, tensors):
            return cls(**tensors)
