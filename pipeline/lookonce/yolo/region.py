"""YOLOv2's region head.

Shapes: B images; A anchors; C classes; a grid of H rows and W columns; K candidates in the whole batch.
The network gives [B, A * (5 + C), H, W]: for each anchor tx, ty, tw, th, objectness, then the class logits.
"""

from types import ModuleType
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lookonce.yolo.nms import Floats
from lookonce.yolo.selection import Boxes, CandidateArrays, Candidates, Selection, select_arrays

# A box e^10 times its anchor covers any picture, and its area is still far from overflowing.
MAX_LOG_SIZE = 10.0
# Infinite logits become this, so that softmax's subtraction gives a number.
MAX_LOGIT = 1e38

_Array = TypeVar("_Array", Tensor, Floats)


def detect_region(output: Tensor, anchors: Tensor, selection: Selection | None = None) -> Boxes:
    """Decode a batch of network outputs and run NMS. `anchors` is [A, 2]: width and height, in cells."""
    selection = selection or Selection()
    return select_arrays(_decode(output, anchors, selection.threshold), selection, output.device)


def decode_region(output: Tensor, anchors: Tensor, min_objectness: float = 0.0) -> Candidates:
    """The boxes whose objectness is above the minimum, in float32, by image, row, column and anchor.

    A score can't exceed the objectness, so this rules out most of the grid before any softmax.
    A box with a NaN among its numbers is no candidate.
    """
    columns = _decode(output, anchors, min_objectness)
    return Candidates(*(torch.from_numpy(column).to(output.device) for column in columns))


@np.errstate(all="ignore")
def _decode(output: Tensor, anchors: Tensor, min_objectness: float) -> CandidateArrays:
    """Only objectness and what passes it leave the device. That is so little that numpy is quicker than torch."""
    grid = region_fields(output, anchors.shape[0])
    shape, predictions = grid.shape[:4], grid.flatten(0, 3)
    objectness = 1 / (1 + np.exp(-predictions.select(1, 4).float().numpy(force=True)))
    (picked,) = (objectness > min_objectness).nonzero()
    passed = predictions.index_select(0, torch.from_numpy(picked).to(output.device)).float().numpy(force=True)
    if (unsound := np.isnan(passed)).any():
        picked, passed = (column[~unsound.any(axis=1)] for column in (picked, passed))
    objectness, fields = objectness[picked], passed.clip(-MAX_LOGIT, MAX_LOGIT).T.copy()  # [5 + C, K]

    images, rows, columns, anchor_ids = np.unravel_index(picked, shape)
    sizes = anchors.float().numpy(force=True).T.take(anchor_ids, axis=1)
    boxes = boxes_in_cells(np, fields.T, np.array([columns, rows], np.float32).T, sizes.T)
    boxes /= np.array([shape[2], shape[1]] * 2, np.float32)
    powers = np.exp(fields[5:] - fields[5:].max(axis=0))
    return images, boxes, objectness, (powers * (objectness / powers.sum(axis=0))).T


def region_fields(output: Tensor, anchors: int) -> Tensor:
    """A view of the output as [B, H, W, A, 5 + C]."""
    if output.ndim != 4 or output.shape[1] % anchors or output.shape[1] // anchors < 6:
        raise ValueError(f"expected [B, {anchors} * (5 + classes), H, W], got {list(output.shape)}")
    images, channels, height, width = output.shape
    return output.permute(0, 2, 3, 1).view(images, height, width, anchors, channels // anchors)


def boxes_in_cells(library: ModuleType, fields: _Array, cells: _Array, anchors: _Array) -> _Array:
    """The corners that [..., 5 + C] fields stand for, given each one's cell, as column and row, and its anchor.

    `library` is numpy for the decode, and torch for the loss.
    """
    centres = library.tanh(fields[..., :2] / 2) / 2 + (cells + 0.5)  # a sigmoid, which numpy lacks
    halves = library.exp(fields[..., 2:4].clip(None, MAX_LOG_SIZE)) * (anchors / 2)
    boxes: _Array = library.concatenate([centres - halves, centres + halves], -1)
    return boxes
