"""Exact greedy non-maximum suppression over many groups at once.

It is many small steps on few numbers, and numpy's steps cost a fraction of torch's.
Shapes: N boxes, whose corners are [4, N] float32 so that each step runs along a row; P pairs of them.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

# Boxes are judged this many at a time. That keeps their pairs in the cache, and changes no result.
BOXES_PER_BLOCK = 1024
# Cores are cut a little too large, so that rounding can't hide a pair.
_SLACK = 0.999


def batched_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """Indices of the boxes that greedy NMS keeps, by group and then by falling score.

    `boxes` is [N, 4] as x1, y1, x2, y2; `scores` and the integer `groups` are [N]. A kept box drops each
    lower-scoring box of its group whose IoU with it is above the threshold. Of equal scores, the earlier wins.
    """
    corners, ranks = boxes.float().numpy(force=True).T, scores.double().numpy(force=True)
    _, numbered = np.unique(groups.numpy(force=True), return_inverse=True)
    return torch.from_numpy(greedy_nms(corners, ranks, numbered, iou_threshold)).to(boxes.device)


def greedy_nms(corners: Floats, scores: Floats, groups: Indices, iou_threshold: float) -> Indices:
    """`batched_nms` on arrays, with groups numbered from 0."""
    if not iou_threshold >= 0:
        raise ValueError(f"expected an IoU threshold of 0 or more, got {iou_threshold}")
    order = order_within_groups(scores, groups)
    finished, kept = [], order[:0]
    for start in range(0, len(order), BOXES_PER_BLOCK):
        # A dropped box drops nothing, so all that matters from before is what was kept of the group that goes on.
        going_on = groups[kept].searchsorted(groups[order[start]])
        finished.append(kept[:going_on])
        block = np.concatenate([kept[going_on:], order[start : start + BOXES_PER_BLOCK]])
        first, second = _overlapping(corners.take(block, axis=1), groups[block], float(iou_threshold))
        kept = block[_settle(len(block), np.minimum(first, second), np.maximum(first, second))]
    return np.concatenate([*finished, kept])


def order_within_groups(scores: Floats, groups: Indices) -> Indices:
    """The stable order by group, then by falling score."""
    order: Indices = np.lexsort((-scores, groups))
    return order


@np.errstate(all="ignore")  # an empty or endless box has an IoU of NaN, which is above nothing
def _overlapping(corners: Floats, groups: Indices, threshold: float) -> tuple[Indices, Indices]:
    """The pairs within a group whose IoU is above the threshold: two [P] arrays.

    On each axis, such a pair shares more than t / (1 + t) of its two sides' sum. So with that much cut from both ends
    of every side, the cores that are left still meet, and only those boxes need comparing.
    """
    sides = corners[2:] - corners[:2]
    cuts = sides * (_SLACK * threshold / (1 + threshold))
    lows, highs = corners[:2] + cuts, corners[2:] - cuts
    # The arctangent squeezes each group into a stretch of its own on one line, keeping the order from left to right.
    along = np.arctan([lows[0], highs[0]], dtype=np.float64) + 4.0 * groups
    (first, second), top, bottom = _meeting(along[0], along[1]), lows[1], highs[1]
    (near,) = ((top[first] <= bottom[second]) & (top[second] <= bottom[first])).nonzero()
    first, second = first[near], second[near]

    a, b, areas = corners.take(first, axis=1), corners.take(second, axis=1), sides[0] * sides[1]
    shared_sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = shared_sides[0] * shared_sides[1]
    (above,) = (shared / (areas[first] + areas[second] - shared) > threshold).nonzero()
    return first[above], second[above]


def _meeting(starts: Floats, ends: Floats) -> tuple[Indices, Indices]:
    """The pairs of intervals that meet. In order of starting, each meets those after it that start before it ends."""
    order, following = starts.argsort(), np.arange(1, len(starts) + 1)
    stops = np.maximum(starts[order].searchsorted(ends[order], "right"), following)
    counts = stops - following
    partners = (stops - counts.cumsum()).repeat(counts)
    partners += np.arange(len(partners))
    return order.repeat(counts), order[partners]


def _settle(count: int, better: Indices, worse: Indices) -> NDArray[np.bool_]:
    """Apply "a box stays unless a kept better box overlaps it" to all boxes at once, until nothing changes.

    Overlaps point only from better to worse, so the rule has one fixed point, which is greedy NMS's answer.
    Each round settles one more link of every chain, and real scenes take two to five.
    """
    attacked = worse
    while True:
        dropped = np.zeros(count, bool)
        dropped[attacked] = True
        previous, attacked = attacked, worse.compress(~dropped[better])
        if attacked.tobytes() == previous.tobytes():
            return ~dropped
