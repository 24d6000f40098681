"""From a head's candidate boxes to detections: labels, thresholds and NMS.

Shapes: K candidates and D detections in the whole batch; C classes.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookonce.yolo.nms import Floats, Indices, greedy_nms, order_within_groups


@dataclass(frozen=True, kw_only=True)
class Selection:
    threshold: float = 0.25
    nms_iou: float = 0.45
    threshold_on: Literal["score", "objectness"] = "score"
    rank_by: Literal["score", "objectness"] = "score"
    class_agnostic: bool = False
    multi_label: bool = False

    @property
    def by_score(self) -> bool:
        """Whether objectness matters only as a factor of the score."""
        return self.threshold_on == self.rank_by == "score"


class Candidates(NamedTuple):
    images: Tensor  # [K] index in the batch, rising
    boxes: Tensor  # [K, 4] x1, y1, x2, y2 as fractions of the network's input
    objectness: Tensor  # [K]
    class_scores: Tensor  # [K, C] objectness times class probability


CandidateArrays = tuple[Indices, Floats, Floats, Floats]  # the same, in numpy


class Boxes(NamedTuple):
    """A batch's detections, by image and then by falling score."""

    images: Tensor  # [D]
    boxes: Tensor  # [D, 4]
    scores: Tensor  # [D]
    class_ids: Tensor  # [D]


def select(candidates: Candidates, selection: Selection) -> Boxes:
    images, *numbers = candidates
    boxes, objectness, class_scores = (column.float().numpy(force=True) for column in numbers)
    return select_arrays((images.long().numpy(force=True), boxes, objectness, class_scores), selection, images.device)


def select_arrays(candidates: CandidateArrays, selection: Selection, device: torch.device) -> Boxes:
    images, boxes, objectness, class_scores = candidates
    best_classes = class_scores.argmax(axis=1)
    best_scores = class_scores[np.arange(len(images)), best_classes]
    (rows,) = ((best_scores if selection.threshold_on == "score" else objectness) > selection.threshold).nonzero()

    def survivors(rows: Indices, scores: Floats, groups: Indices) -> Indices:
        ranks = scores if selection.rank_by == "score" else objectness[rows]
        return np.sort(greedy_nms(boxes.T.take(rows, axis=1), ranks, groups, selection.nms_iou))

    # Class-agnostic NMS judges a box once, before it is given its labels, so they stay or go together.
    if selection.class_agnostic:
        rows = rows[survivors(rows, best_scores[rows], images[rows])]
    class_ids = best_classes[rows]
    if selection.multi_label:
        labelled = class_scores[rows] > selection.threshold
        labelled[np.arange(len(rows)), class_ids] = True
        repeats, class_ids = labelled.nonzero()
        rows = rows[repeats]
    scores = class_scores[rows, class_ids]
    if not selection.class_agnostic:
        kept = survivors(rows, scores, images[rows] * class_scores.shape[1] + class_ids)
        rows, scores, class_ids = rows[kept], scores[kept], class_ids[kept]

    order = order_within_groups(scores, images[rows])
    rows = rows[order]
    columns = images[rows], boxes.take(rows, axis=0), scores[order], class_ids[order]
    return Boxes(*(torch.from_numpy(column).to(device) for column in columns))
