"""Winograd's 3x3 convolution, which makes a tile of T x T outputs from (T + 2)^2 products instead of 9 T^2.

oneDNN's direct convolution already runs at the processor's peak, so only fewer products can be faster.
This is for fp32: bf16 has too few digits for it.

Shapes: N images; C input and K output channels; R x S tiles in an image; P = (T + 2)^2 points in an input tile.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookonce.models.layers import Conv, Shape
from lookonce.models.network import ACTIVATIONS

_POINTS = (0, 1, -1, 2, -0.5)  # with infinity; these keep the rounding error low


def suits(layer: Conv, source: Shape) -> bool:
    """With few channels, moving the tiles around costs more than the products saved."""
    plain_3x3 = (layer.size, layer.stride, layer.padding, layer.groups) == (3, 1, 1, 1)
    return plain_3x3 and source.channels * layer.filters >= 64 * 128


class WinogradConv(nn.Module):
    def __init__(self, layer: Conv, source: Shape, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._activation, self._bias = ACTIVATIONS[layer.activation], bias
        # A larger tile has a larger kernel. On a small map, reading that costs what its fewer products save.
        self._tile = 4 if source.height * source.width > 400 else 3
        self._from_input, from_kernel, self._to_output = _transforms(self._tile)
        self._kernel = (from_kernel @ kernel.view(-1, 9).T).view(-1, layer.filters, source.channels).mT  # [P, C, K]

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        tile, (points, _, filters) = self._tile, self._kernel.shape
        rows, columns = -(-height // tile), -(-width // tile)
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, columns * tile - width + 1, 1, rows * tile - height + 1))
        windows = padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile)  # [N, R, S, C, T + 2, T + 2]
        tiles = windows.permute(0, 1, 2, 4, 5, 3).reshape(-1, points, channels)

        transformed = torch.bmm(self._from_input.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(transformed.transpose(0, 1), self._kernel).transpose(0, 1)  # [N * R * S, P, K]
        sums = torch.bmm(self._to_output.expand(len(tiles), -1, -1), products)

        output = x.new_empty(count, rows, tile, columns, tile, filters)
        torch.add(sums.view(count, rows, columns, tile, tile, filters).transpose(2, 3), self._bias, out=output)
        output = self._activation(output).view(count, rows * tile, columns * tile, filters)
        return output[:, :height, :width].permute(0, 3, 1, 2)


@cache
def _transforms(tile: int) -> tuple[Tensor, ...]:
    """Toom-Cook's matrices for the input, the kernel and the output, each acting on a flattened square."""

    def evaluation(terms: int) -> np.ndarray:
        """Takes a polynomial's coefficients to its values at the points, the last being infinity."""
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    sides = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return tuple(torch.tensor(np.kron(side, side), dtype=torch.float32) for side in sides)
