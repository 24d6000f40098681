"""YOLOv1's targets and loss.

Shapes: B images; S x S cells; N boxes and C classes for each cell; T true boxes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lookonce.yolo.boxes import Truth, centres_and_sizes, iou
from lookonce.yolo.grid import GridFormat, grid_boxes, grid_fields

COORDINATE_WEIGHT = 5.0
NO_OBJECT_WEIGHT = 0.5


class GridTargets(NamedTuple):
    present: Tensor  # [B, S * S] bool; where it is false, the others are 0
    offsets: Tensor  # [B, S * S, 2] of the centre, within the cell
    sizes: Tensor  # [B, S * S, 2] as fractions of the input
    class_ids: Tensor  # [B, S * S]


class GridLoss(NamedTuple):
    """Each is a sum of squares over an image, averaged over the batch."""

    coordinates: Tensor
    confidence: Tensor
    classes: Tensor

    @property
    def total(self) -> Tensor:
        return self.coordinates + self.confidence + self.classes


def encode_grid(truth: Truth, batch: int, side: int) -> GridTargets:
    """An object belongs to the cell that holds its centre, and a cell keeps its first."""
    centres, sizes = centres_and_sizes(truth.boxes)
    places = (centres * side).floor().clamp(0, side - 1)
    columns, rows = places.long().unbind(1)
    nothing = len(truth.images)  # one past the last object, where each column below has a row of zeros
    order = torch.arange(nothing, device=places.device).masked_fill(truth.ignored, nothing)
    first = order.new_full((batch * side**2,), nothing)
    first = first.scatter_reduce(0, (truth.images * side + rows) * side + columns, order, "amin").view(batch, -1)
    offsets, sizes = (F.pad(pairs, (0, 0, 0, 1))[first] for pairs in (centres * side - places, sizes))
    return GridTargets(first < nothing, offsets, sizes, F.pad(truth.class_ids, (0, 1))[first])


def grid_loss(output: Tensor, targets: GridTargets, grid: GridFormat | None = None, spare_iou: float = 1.0) -> GridLoss:
    """A cell's box with the best IoU answers for its object. Its other boxes are spared above `spare_iou`."""
    grid = grid or GridFormat()
    fields = grid_fields(output.float(), grid)
    present, offsets, sizes = targets.present[..., None], targets.offsets[:, :, None], targets.sizes[:, :, None]
    with torch.no_grad():
        overlaps = iou(grid_boxes(fields.offsets, fields.sizes, grid.side), grid_boxes(offsets, sizes, grid.side))
        answering = present & (overlaps.argmax(dim=2, keepdim=True) == torch.arange(grid.boxes, device=output.device))
        weights = torch.where(answering, 1.0, NO_OBJECT_WEIGHT * (overlaps <= spare_iou))

    misplaced = ((fields.offsets - offsets) ** 2 + (fields.roots - sizes.sqrt()) ** 2).sum(dim=3)
    true_classes = targets.class_ids[..., None] == torch.arange(grid.classes, device=output.device)
    squares = (
        COORDINATE_WEIGHT * answering * misplaced,
        weights * (fields.confidences - answering * overlaps) ** 2,
        present * (fields.class_values - true_classes.float()) ** 2,
    )
    return GridLoss(*(part.sum() / len(output) for part in squares))
