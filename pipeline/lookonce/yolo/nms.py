"""Exact greedy non-maximum suppression over many groups at once.

Shapes: N boxes in all; P pairs of boxes that share a group.
"""

import torch
from torch import Tensor

# Pairs are compared in blocks of about this many. That bounds memory and changes no result.
PAIRS_PER_BLOCK = 1 << 18


def batched_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """Indices of the boxes that greedy NMS keeps, by group and then by falling score.

    `boxes` is [N, 4] as x1, y1, x2, y2; `scores` and the integer `groups` are [N]. A kept box drops each
    lower-scoring box of its group whose IoU with it is above the threshold. Of equal scores, the earlier wins.
    """
    order = order_within_groups(scores, groups)
    if len(order) == 0:
        return order
    corners = boxes.index_select(0, order).float().T.contiguous()
    groups = groups.index_select(0, order)
    position = torch.arange(len(order), device=order.device)
    # A box's rivals are the better boxes of its group: those from the group's start up to the box itself.
    rivals = position - torch.searchsorted(groups, groups)
    _, block_sizes = torch.unique_consecutive(rivals.cumsum(0) // PAIRS_PER_BLOCK, return_counts=True)

    kept = torch.ones_like(order, dtype=torch.bool)
    for block in position.split(block_sizes.tolist()):
        better, worse = _pairs(block, rivals.index_select(0, block))
        overlapping = (_iou(corners, better, worse) > iou_threshold).nonzero().squeeze(1)
        kept = _settle(kept, better.index_select(0, overlapping), worse.index_select(0, overlapping))
    return order[kept]


def order_within_groups(scores: Tensor, groups: Tensor) -> Tensor:
    """The stable order by group, then by falling score."""
    by_score = scores.argsort(descending=True, stable=True)
    return by_score.index_select(0, groups.index_select(0, by_score).argsort(stable=True))


def _pairs(positions: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """Each position paired with the `rivals` positions just before it: two [P] tensors."""
    owner = torch.repeat_interleave(rivals)
    better = (positions - rivals.cumsum(0)).index_select(0, owner) + torch.arange(len(owner), device=owner.device)
    return better, owner + positions[0]


def _iou(corners: Tensor, first: Tensor, second: Tensor) -> Tensor:
    a, b = corners.gather(1, first.expand(4, -1)), corners.gather(1, second.expand(4, -1))
    sides = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp_(min=0)
    shared = sides[0] * sides[1]
    sides_a, sides_b = a[2:] - a[:2], b[2:] - b[:2]
    return shared / (sides_a[0] * sides_a[1] + sides_b[0] * sides_b[1] - shared)


def _settle(kept: Tensor, better: Tensor, worse: Tensor) -> Tensor:
    """Apply "a box stays unless a kept better box overlaps it" to all boxes at once, until nothing changes.

    Overlaps point only from better to worse, so the rule has one fixed point, which is greedy NMS's answer.
    Each round settles one more link of every chain, and real scenes take two to five.
    """
    settled = kept
    while True:
        attackers = torch.zeros_like(kept, dtype=torch.int32).index_add_(
            0, worse, settled.index_select(0, better).int()
        )
        previous, settled = settled, kept & (attackers == 0)
        if torch.equal(previous, settled):
            return settled
