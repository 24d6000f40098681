"""Detections in columns: one picture's, and a whole batch's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from lookonce.events import Detection, Frame, SourceEvent


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one picture, highest score first."""

    boxes: NDArray[np.float32]  # [N, 4]: x1, y1, x2, y2 in the picture's pixels
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class BatchDetections:
    """The detections of several pictures, end to end. Three arrays cross between processes faster than many."""

    counts: list[int]  # for each picture
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]

    def pictures(self, start: int, stop: int) -> "BatchDetections":
        rows = slice(sum(self.counts[:start]), sum(self.counts[:stop]))
        return BatchDetections(self.counts[start:stop], self.boxes[rows], self.scores[rows], self.class_ids[rows])

    def each(self) -> list["BatchDetections"]:
        """A batch of one for each picture."""
        return [
            BatchDetections([at.stop - at.start], self.boxes[at], self.scores[at], self.class_ids[at])
            for at in self.rows()
        ]

    @classmethod
    def joined(cls, batches: Sequence["BatchDetections"]) -> "BatchDetections":
        return cls(
            [count for batch in batches for count in batch.counts],
            np.concatenate([np.empty((0, 4), np.float32), *(batch.boxes for batch in batches)]),
            np.concatenate([np.empty(0, np.float32), *(batch.scores for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.class_ids for batch in batches)]),
        )

    def where(self, kept: NDArray[np.bool_]) -> "BatchDetections":
        if kept.all():
            return self
        counts = np.bincount(np.repeat(np.arange(len(self.counts)), self.counts)[kept], minlength=len(self.counts))
        return BatchDetections(counts.tolist(), self.boxes[kept], self.scores[kept], self.class_ids[kept])

    def split(self, labels: Sequence[str]) -> list[Detections]:
        names = [labels[class_id] for class_id in self.class_ids.tolist()]
        return [Detections(self.boxes[at], self.scores[at], self.class_ids[at], names[at]) for at in self.rows()]

    def attach(self, events: Sequence[SourceEvent], labels: Sequence[str]) -> None:
        """Give each frame event its detections, rounded to what is worth storing."""
        columns = self.class_ids, self.scores.astype(float).round(4), self.boxes.astype(float).round(1)
        found = [
            Detection(labels[class_id], class_id, score, tuple(box))
            for class_id, score, box in zip(*(column.tolist() for column in columns), strict=True)
        ]
        frames = [event for event in events if isinstance(event, Frame)]
        for frame, rows in zip(frames, self.rows(), strict=True):
            frame.detections = found[rows]

    def rows(self) -> list[slice]:
        """Each picture's."""
        return [slice(start, stop) for start, stop in pairwise(accumulate(self.counts, initial=0))]
