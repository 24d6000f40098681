"""The training loss of YOLOv2's region head.

Shapes: B images; A anchors; a grid of H rows and W columns; P = H * W * A predictions in an image; T true boxes.
Lengths are in cells. Nothing here waits for the device.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lookonce.yolo.boxes import Truth, centres_and_sizes, giou, iou
from lookonce.yolo.region import boxes_in_cells, region_fields

MAX_ANCHOR_RATIO = 2.5
# A cell next to the centre's also answers for a box if it comes this close to the centre, for the box's size.
MAX_CENTRE_GAP = 0.1
SPARED_IOU = 0.6
CLASSED_IOU = 0.5
BOX_WEIGHT = 3.0
LABEL_SMOOTHING = 0.05


def region_loss(output: Tensor, anchors: Tensor, truth: Truth) -> Tensor:
    """GIoU for the predictions that answer for an object, and cross-entropy for objectness and class.

    Objectness aims at 0.5 + IoU / 2 for those, and at 0 for the rest, unless they already overlap an object well.
    """
    height, width = output.shape[2:]
    grid = region_fields(output, len(anchors)).float()
    rows, columns = (torch.arange(side, device=output.device) for side in (height, width))
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)  # [H, W, 2]
    boxes = boxes_in_cells(torch, grid, cells[:, :, None], anchors).flatten(1, 3)
    presence, logits = grid[..., 4].flatten(1), grid[..., 5:].flatten(1, 3)
    if not len(truth.images):
        return F.softplus(presence).sum()

    with torch.no_grad():
        true_boxes = (truth.boxes.view(-1, 2, 2) * (cells[-1, -1] + 1)).view(-1, 4)
        overlaps = iou(boxes[truth.images], true_boxes[:, None])  # [T, P]
        claims = _claims(true_boxes, cells, anchors) & ~truth.ignored[:, None]
        owners, strength = _best_in_each_image(overlaps + 2 * claims, truth.images, len(output))  # [B, P]
        answering = strength >= 2
        overlap = strength - 2 * answering
        judged = answering | (overlap <= SPARED_IOU)
        classed = answering | ((overlap > CLASSED_IOU) & ~truth.ignored[owners])

    box = (1 - giou(boxes, true_boxes[owners])) * answering
    objectness = F.binary_cross_entropy_with_logits(presence, answering * (1 + overlap) / 2, judged, reduction="sum")
    classes = F.cross_entropy(
        logits.flatten(0, 1), truth.class_ids[owners].flatten(), reduction="none", label_smoothing=LABEL_SMOOTHING
    )
    class_loss = (classes * classed.flatten()).sum() / classed.sum().clamp(min=1)
    return (BOX_WEIGHT * box.sum() + objectness) / answering.sum().clamp(min=1) + class_loss


def _claims(true_boxes: Tensor, cells: Tensor, anchors: Tensor) -> Tensor:
    """[T, P]: the predictions at each box's centre whose anchor is about its size, or is the closest to that."""
    centres, sizes = centres_and_sizes(true_boxes[:, None])  # [T, 1, 2]
    misfit = torch.maximum(sizes / anchors, anchors / sizes).amax(dim=2)  # [T, A]
    fitting = misfit <= misfit.amin(dim=1, keepdim=True).clamp(min=MAX_ANCHOR_RATIO)
    gaps = (cells.view(-1, 2) + 0.5 - centres).abs() - 0.5  # [T, H * W, 2]
    near = (gaps <= (sizes * MAX_CENTRE_GAP).clamp(max=0.5)).all(dim=2)
    return (near[:, :, None] & fitting[:, None]).flatten(1)


def _best_in_each_image(values: Tensor, images: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """For each image and column of the [T, P] values, the row of that image with the largest, and that value."""
    index = images[:, None].expand_as(values)
    best = values.new_zeros(batch, values.shape[1]).scatter_reduce_(0, index, values, "amax")
    rows = torch.arange(len(values), device=values.device)[:, None] * (values == best[images])
    return rows.new_zeros(best.shape).scatter_reduce_(0, index, rows, "amax"), best
