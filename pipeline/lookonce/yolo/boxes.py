"""Box geometry. A box is x1, y1, x2, y2 along the last axis; the other axes broadcast."""

from typing import NamedTuple

import torch
from torch import Tensor

_TINY = 1e-12


class Truth(NamedTuple):
    """The T objects in a batch of training pictures."""

    images: Tensor  # [T] index in the batch
    boxes: Tensor  # [T, 4] as fractions of the network's input
    class_ids: Tensor  # [T]
    ignored: Tensor  # [T] bool: too little of it shows either to demand it or to call it background


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    return shared / union


def giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that neither covers, so that boxes apart still have a gradient."""
    shared, union = _shared_and_union(a, b)
    enclosing = _area(torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2]))
    return shared / union + union / enclosing.clamp(min=_TINY) - 1


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area((torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0))
    return shared, (_area(a[..., 2:] - a[..., :2]) + _area(b[..., 2:] - b[..., :2]) - shared).clamp(min=_TINY)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
