"""YOLOv2's region head.

Shapes: B images; A anchors; C classes; a grid of H rows and W columns; K candidates in the whole batch.
The network gives [B, A * (5 + C), H, W]: for each anchor tx, ty, tw, th, objectness, then the class logits.
"""

from torch import Tensor

from lookonce.yolo.boxes import corners
from lookonce.yolo.selection import Boxes, Candidates, Selection, select

# A box e^10 times its anchor covers any picture, and its area is still far from overflowing.
MAX_LOG_SIZE = 10.0
# Infinite logits become this, so that softmax's subtraction gives a number.
MAX_LOGIT = 1e38


def detect_region(output: Tensor, anchors: Tensor, selection: Selection | None = None) -> Boxes:
    """Decode a batch of network outputs and run NMS. `anchors` is [A, 2]: width and height, in cells."""
    selection = selection or Selection()
    return select(decode_region(output, anchors, selection.threshold), selection)


def decode_region(output: Tensor, anchors: Tensor, min_objectness: float = 0.0) -> Candidates:
    """The boxes whose objectness is above the minimum, in float32, by image, row, column and anchor.

    A score can't exceed the objectness, so this rules out most of the grid before any softmax.
    A box with a NaN among its numbers is no candidate.
    """
    grid = region_fields(output, len(anchors))
    _, height, width, _, _ = grid.shape
    places = (grid[..., 4].float().sigmoid() > min_objectness).nonzero()  # [K, 4]
    fields = grid[places.unbind(1)].float().clamp_(-MAX_LOGIT, MAX_LOGIT)
    sound = ~fields.amax(dim=1).isnan()
    places, fields = places[sound], fields[sound]

    boxes = boxes_in_cells(fields, places[:, 1:3].flip(1), anchors.to(fields)[places[:, 3]])
    objectness = fields[:, 4].sigmoid()
    return Candidates(
        images=places[:, 0],
        boxes=boxes / fields.new_tensor([width, height, width, height]),
        objectness=objectness,
        class_scores=fields[:, 5:].softmax(dim=1) * objectness[:, None],
    )


def region_fields(output: Tensor, anchors: int) -> Tensor:
    """A view of the output as [B, H, W, A, 5 + C]."""
    if output.ndim != 4 or output.shape[1] % anchors or output.shape[1] // anchors < 6:
        raise ValueError(f"expected [B, {anchors} * (5 + classes), H, W], got {list(output.shape)}")
    grid: Tensor = output.permute(0, 2, 3, 1).unflatten(3, (anchors, -1))
    return grid


def boxes_in_cells(fields: Tensor, cells: Tensor, anchors: Tensor) -> Tensor:
    """The corners that [..., 5 + C] fields stand for, given each one's cell, as column and row, and its anchor."""
    return corners(fields[..., :2].sigmoid() + cells, fields[..., 2:4].clamp(max=MAX_LOG_SIZE).exp() * anchors)
