"""PASCAL VOC's average precision, and the threshold at which precision and recall balance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce.training.datasets import Example
from lookonce.yolo.boxes import iou

MATCH_IOU = 0.5


class ClassScore(NamedTuple):
    objects: int  # not counting the difficult ones
    ap_11_point: float
    ap_all_point: float


class OperatingPoint(NamedTuple):
    """Over all classes together."""

    threshold: float
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


@dataclass(frozen=True)
class Scores:
    pictures: int
    classes: dict[str, ClassScore]  # those with an object to find
    map_11_point: float
    map_all_point: float
    at_threshold: OperatingPoint
    best_f1: OperatingPoint


def score(examples: Sequence[Example], found: Sequence[Detections], labels: Sequence[str], threshold: float) -> Scores:
    """Detections of classes other than `labels` are passed over, since the data does not say where those are."""
    matches = [_match(example, detections) for example, detections in zip(examples, found, strict=True)]
    hits, counted = (np.concatenate(column) for column in zip(*matches, strict=True))
    scores = np.concatenate([detections.scores for detections in found])
    names = np.array([label for detections in found for label in detections.labels], str)
    order = np.argsort(-scores, kind="stable")
    order = order[(counted & np.isin(names, labels))[order]]
    hits, scores, names = hits[order], scores[order], names[order]

    wanted = [each.label for example in examples for each in example.objects if not each.difficult]
    counts = {label: count for label in labels if (count := wanted.count(label))}
    classes = {label: average_precision(hits[names == label], count) for label, count in counts.items()}

    def point(threshold: float) -> OperatingPoint:
        taken = hits[scores > threshold]
        return OperatingPoint(threshold, int(taken.sum()) / max(len(taken), 1), int(taken.sum()) / max(len(wanted), 1))

    _, mean_11, mean_all = np.mean([*classes.values()] or [ClassScore(0, 0, 0)], axis=0).tolist()
    best = max((point(percent / 100) for percent in range(5, 100, 5)), key=lambda point: point.f1)
    return Scores(len(examples), classes, mean_11, mean_all, point(threshold), best)


def average_precision(hits: NDArray[np.bool_], objects: int) -> ClassScore:
    """`hits` says whether each detection, best first, found an object."""
    found = hits.cumsum()
    best_from_here = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    reaching_each_tenth = np.searchsorted(10 * found, objects * np.arange(11))  # whole numbers, so that 0.3 is exact
    eleven_point = np.append(best_from_here, 0)[reaching_each_tenth].mean()
    return ClassScore(objects, float(eleven_point), float(best_from_here[hits].sum() / objects))


def _match(example: Example, found: Detections) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which detections are the first on their object, and which count: one on a difficult object does not."""
    hits = np.zeros(len(found), bool)
    if not example.objects or not len(found):
        return hits, ~hits
    labels, boxes, difficult = map(np.array, zip(*example.objects, strict=True))
    overlaps = iou(torch.tensor(found.boxes)[:, None], torch.tensor(boxes * (example.size * 2))).numpy()
    overlaps *= np.array(found.labels)[:, None] == labels
    nearest, on_object = overlaps.argmax(axis=1), overlaps.max(axis=1) >= MATCH_IOU
    _, firsts = np.unique(nearest[on_object], return_index=True)
    hits[np.flatnonzero(on_object)[firsts]] = True
    return hits, ~(on_object & difficult[nearest])
