"""The block through which DiffVC's U-Net reads the reference's mel at every step."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.networks.layers import masked_mean
from dddmvc.networks.registry import storable
from dddmvc.networks.unet import group_norm


class Gate(nn.Module):
    """Convolution, instance norm and a gated linear unit, on a (B, C, M, T) plane."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, 2 * outputs, 3, padding=1)
        self.norm = nn.GroupNorm(2 * outputs, 2 * outputs)

    def forward(self, plane: Tensor, mask: Tensor) -> Tensor:
        return F.glu(group_norm(self.norm, self.conv(plane * mask), mask), 1)


@storable
class ReferenceBlock(nn.Module):
    """Args:
    width: The size of its result ρ. The U-Net's `style_width` is this plus the size of S.
    time_width: The U-Net's `width`.
    """

    def __init__(self, width: int = 128, time_width: int = 256) -> None:
        super().__init__()
        widths = [width // 4, width // 2, width]
        self.gates = nn.ModuleList(Gate(a, b) for a, b in pairwise([1, *sorted(2 * widths)]))
        self.times = nn.ModuleList(nn.Linear(time_width, size) for size in widths[:2])
        self.out = nn.Linear(width, width)

    def forward(self, mel: Tensor, mask: Tensor, time: Tensor) -> Tensor:
        """The (B, T, M) reference at a time whose vector is (B, time_width) -> (B, width)."""
        plane = mel.mT[:, None]
        for i, gate in enumerate(self.gates):
            plane = gate(plane, mask[:, None, None])
            if i in (1, 3):
                plane = plane + self.times[i // 2](F.mish(time))[..., None, None]
        vector: Tensor = self.out(masked_mean(plane.mean(2).mT, mask))
        return vector
