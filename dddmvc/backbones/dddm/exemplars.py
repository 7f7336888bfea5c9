"""Moving the content towards the way the reference says the same sounds."""

from torch import Tensor
from torch.nn import functional as F

NEIGHBOURS = 4


def exemplars(content: Tensor, reference: Tensor) -> Tensor:
    """For each of (B, T, D) frames, the mean of its nearest among a reference's. Neither may be padded.

    Nearness is the cosine once each side's mean, which is mostly its speaker's, is taken away.
    """
    said, known = (
        F.normalize(frames - frames.mean(1, keepdim=True), dim=-1) for frames in (content, reference)
    )
    nearness = said @ known.mT
    chosen = nearness.new_zeros(nearness.shape).scatter_(
        -1, nearness.topk(NEIGHBOURS).indices, 1 / NEIGHBOURS
    )
    return chosen @ reference
