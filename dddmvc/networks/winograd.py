"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016): a quarter of the multiplications.

cuDNN has it built in. PyTorch's CPU kernels do not, and in float32 multiplications bound them.
"""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # These round less than the usual 0, ±1 and ±2.


def _evaluation(terms: int) -> Tensor:
    """(36, terms²): a polynomial in two variables at each pair of the points and infinity."""
    values = torch.linalg.vander(torch.tensor(_POINTS, dtype=torch.float64), N=terms).contiguous()
    values = torch.cat([values, torch.eye(terms)[-1:]])
    return torch.kron(values, values)


class WinogradConv(nn.Module):
    """Stands in for a trained 3×3 convolution with a padding of 1, on channels-last planes."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        self.bias = conv.bias
        self.spread, self.gather = _evaluation(6).inverse().T.float(), _evaluation(4).T.float()
        taps = rearrange(conv.weight.detach(), "o c i j -> (i j) (c o)")
        self.kernels = (_evaluation(3).float() @ taps).view(36, conv.in_channels, -1)

    def forward(self, plane: Tensor) -> Tensor:
        _, channels, rows, columns = plane.shape
        cells = F.pad(plane.permute(0, 2, 3, 1), (0, 0, 1, 1 + -columns % 4, 1, 1 + -rows % 4))
        tiles = cells.unfold(1, 6, 4).unfold(2, 6, 4)
        spread = self.spread @ rearrange(tiles, "b m t c i j -> (i j) (b m t c)")
        products = spread.view(36, -1, channels) @ self.kernels
        squares = (self.gather @ products.flatten(1)).view(4, 4, *tiles.shape[:3], -1)
        result = rearrange(squares, "i j b m t o -> b (m i) (t j) o")[:, :rows, :columns]
        return result.contiguous().add_(self.bias).permute(0, 3, 1, 2)
