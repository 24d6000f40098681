"""YOLOv1's head.

Shapes: B images; S x S cells; N boxes and C classes for each cell.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lookonce.yolo.boxes import corners
from lookonce.yolo.selection import Boxes, Candidates, Selection, select

# Far outside what a trained network gives, and small enough that no area or score overflows.
_MAX_VALUE = 1e4


@dataclass(frozen=True, kw_only=True)
class GridFormat:
    """How the network's S * S * (C + 5N) values are laid out.

    `darknet`: all class values, then all confidences, then all coordinates. Sizes are fractions of the input,
    or with `sqrt` their square roots.
    `cells`, as in PyTorch ports: for each cell the classes, then each box's confidence, x, y, w, h. Sizes are in cells.
    """

    side: int = 7
    boxes: int = 2
    classes: int = 20
    layout: Literal["darknet", "cells"] = "darknet"
    sqrt: bool = True


class GridFields(NamedTuple):
    class_values: Tensor  # [B, S * S, C]
    confidences: Tensor  # [B, S * S, N]
    offsets: Tensor  # [B, S * S, N, 2] of the centre, within the cell
    sizes: Tensor  # [B, S * S, N, 2] as fractions of the input
    roots: Tensor  # of the sizes, negative where the network's output is


def detect_grid(output: Tensor, grid: GridFormat | None = None, selection: Selection | None = None) -> Boxes:
    """Decode a batch of network outputs and run NMS. Each image's values are taken in order, whatever their shape."""
    return select(decode_grid(output, grid), selection or Selection())


def decode_grid(output: Tensor, grid: GridFormat | None = None) -> Candidates:
    """Every box, in float32, by image, row, column and box. One with a NaN among its numbers is no candidate."""
    grid = grid or GridFormat()
    fields = grid_fields(output.float().clamp(-_MAX_VALUE, _MAX_VALUE), grid)
    boxes = grid_boxes(fields.offsets, fields.sizes, grid.side)
    class_scores = fields.confidences[..., None] * fields.class_values[:, :, None]
    sound = torch.nonzero(~(boxes.sum(dim=3) + class_scores.sum(dim=3)).isnan(), as_tuple=True)
    return Candidates(sound[0], boxes[sound], fields.confidences[sound], class_scores[sound])


def grid_fields(output: Tensor, grid: GridFormat) -> GridFields:
    cells, boxes, classes = grid.side**2, grid.boxes, grid.classes
    if output.ndim < 2 or output.shape[1:].numel() != cells * (classes + 5 * boxes):
        raise ValueError(f"expected {cells} * ({classes} + 5 * {boxes}) values an image, got {list(output.shape)}")
    if grid.layout == "darknet":
        blocks = output.flatten(1).split([cells * classes, cells * boxes, cells * boxes * 4], dim=1)
        class_values, confidences, coordinates = (block.unflatten(1, (cells, -1)) for block in blocks)
        offsets, sizes = coordinates.unflatten(2, (boxes, 4)).split(2, dim=3)
        if grid.sqrt:
            return GridFields(class_values, confidences, offsets, sizes**2, sizes)
    else:
        by_cell = output.flatten(1).unflatten(1, (cells, -1))
        class_values, by_box = by_cell[..., :classes], by_cell[..., classes:].unflatten(2, (boxes, 5))
        confidences, offsets, sizes = by_box[..., 0], by_box[..., 1:3], by_box[..., 3:] / grid.side
    roots = sizes.sign() * (sizes.abs() + 1e-6).sqrt()  # at 0 the root's slope is infinite
    return GridFields(class_values, confidences, offsets, sizes.clamp(min=0), roots)


def grid_boxes(offsets: Tensor, sizes: Tensor, side: int) -> Tensor:
    """From two [B, S * S, N, 2] to [B, S * S, N, 4] corners, as fractions of the input."""
    cells = torch.arange(side**2, device=offsets.device)
    return corners((offsets + torch.stack([cells % side, cells // side], dim=1)[:, None]) / side, sizes)
