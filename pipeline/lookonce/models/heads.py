"""A network's head, joined to the tensor functions for its kind."""

import torch
from torch import Tensor

from lookonce import yolo
from lookonce.models.layers import Grid, Head, Region


class RegionHead:
    def __init__(self, head: Region, device: torch.device) -> None:
        self.anchors = torch.tensor(head.anchors, device=device)

    def detect(self, output: Tensor, selection: yolo.Selection) -> yolo.Boxes:
        return yolo.detect_region(output, self.anchors, selection)

    def loss(self, output: Tensor, truth: yolo.Truth) -> Tensor:
        return yolo.region_loss(output, self.anchors, truth)


class GridHead:
    def __init__(self, head: Grid) -> None:
        self._grid = yolo.GridFormat(**vars(head))

    def detect(self, output: Tensor, selection: yolo.Selection) -> yolo.Boxes:
        return yolo.detect_grid(self._in_order(output), self._grid, selection)

    def loss(self, output: Tensor, truth: yolo.Truth) -> Tensor:
        targets = yolo.encode_grid(truth, len(output), self._grid.side)
        return yolo.grid_loss(self._in_order(output), targets, self._grid).total

    def _in_order(self, output: Tensor) -> Tensor:
        """A port that ends in a convolution has each cell's values in its channels."""
        return output.permute(0, 2, 3, 1) if self._grid.layout == "cells" else output


def bind_head(head: Head, device: torch.device) -> RegionHead | GridHead:
    return RegionHead(head, device) if isinstance(head, Region) else GridHead(head)
