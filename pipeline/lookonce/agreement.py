"""How far one set of detections is from another in the same pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from lookonce.detections import Detections
from lookonce.yolo.boxes import iou

_SAME_OBJECT_IOU = 0.5


class Agreement(NamedTuple):
    lost: int
    added: int
    ious: list[float]  # of each detection that was kept
    score_changes: list[float]


def compare(before: Sequence[Detections], after: Sequence[Detections]) -> Agreement:
    """Each detection, best first, is paired with the free one of its class that overlaps it most."""
    ious, changes = [], []
    for old, new in zip(before, after, strict=True):
        overlaps = iou(torch.tensor(old.boxes)[:, None], torch.tensor(new.boxes)).numpy()
        overlaps *= old.class_ids[:, None] == new.class_ids
        for row, score in zip(overlaps, old.scores, strict=True):
            if row.max(initial=0) >= _SAME_OBJECT_IOU:
                match = np.argmax(row)
                ious.append(float(row[match]))
                changes.append(float(new.scores[match] - score))
                overlaps[:, match] = 0
    return Agreement(sum(map(len, before)) - len(ious), sum(map(len, after)) - len(ious), ious, changes)
