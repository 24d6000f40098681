"""The region head and exact greedy NMS, with nothing for the host to wait for.

Shapes: B images; P predictions in each, by row, column and anchor.
No candidate is ever cut off: each image's program holds all P, and has a row for each in the result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lookonce.yolo.region import MAX_LOG_SIZE, MAX_LOGIT
from lookonce.yolo.selection import Selection

MAX_PREDICTIONS = 8192  # what one program's registers hold
COLUMNS = 7  # x1, y1, x2, y2, score, class, prediction

_MAX_LOG_SIZE, _MAX_LOGIT, _COLUMNS = tl.constexpr(MAX_LOG_SIZE), tl.constexpr(MAX_LOGIT), tl.constexpr(COLUMNS)


@triton.jit
def _field(pointers: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    values = tl.load(pointers, wanted, 0).to(tl.float32)
    return tl.where(values > _MAX_LOGIT, _MAX_LOGIT, tl.where(values < -_MAX_LOGIT, -_MAX_LOGIT, values))


@triton.jit(do_not_specialize=["total", "height", "width"])
def _decode(
    output: tl.tensor, anchors: tl.tensor, table: tl.tensor,
    total: tl.tensor, height: tl.tensor, width: tl.tensor, threshold: tl.tensor,
    ANCHORS: tl.constexpr, CLASSES: tl.constexpr, THRESHOLD_ON: tl.constexpr, RANK_BY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `table` [7, B * P] with the box, score, class and rank. The rank of one that does not pass is -1."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    fields = output + at * (5 + CLASSES)
    objectness = tl.sigmoid(_field(fields + 4, at < total))
    possible = (at < total) & (objectness > threshold)
    rank = tl.full((BLOCK,), -1.0, tl.float32)
    if tl.max(possible.to(tl.int32)) > 0:
        largest = tl.full((BLOCK,), -float("inf"), tl.float32)
        best = tl.zeros((BLOCK,), tl.int32)
        for index in range(CLASSES):
            logit = _field(fields + 5 + index, possible)
            best = tl.where(logit > largest, index, best)
            largest = tl.where(logit > largest, logit, largest)
        powers = tl.zeros((BLOCK,), tl.float32)
        for index in range(CLASSES):
            powers += tl.exp(_field(fields + 5 + index, possible) - largest)
        score = objectness / powers

        for axis in tl.static_range(2):
            cells = width if axis == 0 else height
            cell = at // ANCHORS % width if axis == 0 else at // (ANCHORS * width) % height
            centre = (tl.sigmoid(_field(fields + axis, possible)) + cell) / cells
            log_size = _field(fields + 2 + axis, possible)
            size = tl.exp(tl.where(log_size > _MAX_LOG_SIZE, _MAX_LOG_SIZE, log_size))
            half = size * tl.load(anchors + at % ANCHORS * 2 + axis) / (2 * cells)
            possible &= centre + half >= 0  # false for NaN
            tl.store(table + axis * total + at, centre - half, possible)
            tl.store(table + (axis + 2) * total + at, centre + half, possible)
        possible &= score > threshold if THRESHOLD_ON == "score" else score >= 0
        tl.store(table + 4 * total + at, score, possible)
        tl.store(table + 5 * total + at, best.to(tl.float32), possible)
        rank = tl.where(possible, score if RANK_BY == "score" else objectness, rank)
    tl.store(table + 6 * total + at, rank, at < total)


@triton.jit(do_not_specialize=["images", "predictions"])
def _suppress(
    table: tl.tensor, found: tl.tensor, images: tl.tensor, predictions: tl.tensor, iou_threshold: tl.tensor,
    CLASS_AGNOSTIC: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Take an image's best box and drop its rivals, until none is left: one round for each box kept."""
    image, total = tl.program_id(0), images * predictions
    at, column = tl.arange(0, BLOCK), tl.arange(0, 8)
    own = table + image * predictions
    rank = tl.load(own + 6 * total + at, at < predictions, -1.0)
    passed = rank >= 0
    x1, y1 = tl.load(own + at, passed, 0.0), tl.load(own + total + at, passed, 0.0)
    x2, y2 = tl.load(own + 2 * total + at, passed, 0.0), tl.load(own + 3 * total + at, passed, 0.0)
    class_id = tl.load(own + 5 * total + at, passed, 0.0)

    count = 0
    best_rank, best = tl.max(rank, 0, return_indices=True, return_indices_tie_break_left=True)
    while best_rank >= 0:
        count += 1
        row = tl.where(column < 6, tl.load(own + column * total + best, column < 6, 0.0), best.to(tl.float32))
        tl.store(found + (count * images + image) * _COLUMNS + column, row, column < _COLUMNS)
        left, top = tl.load(own + best), tl.load(own + total + best)
        right, bottom = tl.load(own + 2 * total + best), tl.load(own + 3 * total + best)
        shared = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
        shared *= tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
        union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared
        rival = tl.div_rn(shared, union) > iou_threshold
        if not CLASS_AGNOSTIC:
            rival &= class_id == tl.load(own + 5 * total + best)
        rank = tl.where(rival | (at == best), -1.0, rank)
        best_rank, best = tl.max(rank, 0, return_indices=True, return_indices_tie_break_left=True)
    tl.store(found + image * _COLUMNS, count)


def suits(predictions: int, selection: Selection) -> bool:
    return predictions <= MAX_PREDICTIONS and not selection.multi_label


def detect_region(output: Tensor, anchors: Tensor, selection: Selection) -> Tensor:
    """[1 + P, B, COLUMNS]: row 0 starts with each image's count, and its boxes follow, best rank first.

    So the first few rows, which are one block of memory, nearly always hold the whole answer.
    """
    images, channels, height, width = output.shape
    total, block = images * height * width * len(anchors), 128
    table = output.new_empty((7, total), dtype=torch.float32)
    _decode[(triton.cdiv(total, block),)](
        output.permute(0, 2, 3, 1).contiguous(), anchors, table, total, height, width, float(selection.threshold),
        len(anchors), channels // len(anchors) - 5, selection.threshold_on, selection.rank_by, block,
    )  # fmt: skip
    return suppress(table.view(7, images, -1), selection)


def suppress(table: Tensor, selection: Selection) -> Tensor:
    _, images, predictions = table.shape
    found, block = table.new_empty(1 + predictions, images, COLUMNS), max(1024, triton.next_power_of_2(predictions))
    # With fused multiply-adds, an IoU right at the threshold could fall on the other side of it.
    _suppress[(images,)](
        table, found, images, predictions, float(selection.nms_iou), selection.class_agnostic, block,
        num_warps=min(16, block // 256), enable_fp_fusion=False,
    )  # fmt: skip
    return found
