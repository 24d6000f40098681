"""A batch's detections made into its events: each source's tracks, zones and crossings, in order."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from lookonce.analytics.tracker import Tracker
from lookonce.analytics.zones import Lines, Stances, Zones, feet
from lookonce.detections import BatchDetections
from lookonce.events import End, Frame, SourceDown, SourceEvent
from lookonce.sources import Rules

_SPARE_STANCES = 64  # kept for tracks that may be gone, before looking which are
_NO_RULES = Rules()


class _Memory(msgspec.Struct, array_like=True):
    tracker: bytes = b""
    stances: Stances = {}


class Scene:
    """What is remembered of one epoch of one source."""

    def __init__(self, rules: Rules, memory: bytes | None = None) -> None:
        restored = msgspec.msgpack.decode(memory, type=_Memory) if memory else _Memory()
        self.rules, self._tracker, self._stances = rules, Tracker(restored.tracker), restored.stances
        self.next_seq, self._size = 0, (0, 0)
        self._zones: Zones | None = None
        self._lines: Lines | None = None

    def change(self, rules: Rules) -> None:
        """The tracks carry on, so that no id is used twice."""
        self._stances = self._stances if rules.lines == self.rules.lines else {}
        self.rules, self._size = rules, (0, 0)

    def memory(self) -> bytes:
        self._prune()
        return msgspec.msgpack.encode(_Memory(self._tracker.state(), self._stances))

    def observe(self, frame: Frame, boxes: NDArray[np.float32], class_ids: NDArray[np.int64]) -> None:
        """The arrays have the frame's detections, and then any weak ones."""
        rules, detections, size = self.rules, frame.detections, (frame.width, frame.height)
        self.next_seq = frame.seq + 1
        if rules.track:
            ids = self._tracker.update(frame.pts_s, boxes, class_ids, len(detections))
            for detection, track_id in zip(detections, ids, strict=True):
                detection.track_id = track_id
        if not detections or not (rules.zones or rules.lines):
            return
        if size != self._size:
            self._size = size
            self._zones = Zones(rules.zones, size) if rules.zones else None
            self._lines = Lines(rules.lines, size) if rules.lines else None
        boxes = boxes[: len(detections)]
        xs, ys = feet(boxes, size)
        if self._zones:
            self._zones.mark(detections, xs, ys)
        if self._lines:
            frame.crossings = self._lines.crossings(detections, xs, ys, boxes[:, 3] - boxes[:, 1], self._stances) or ()
            if len(self._stances) > len(detections) + _SPARE_STANCES:
                self._prune()

    def _prune(self) -> None:
        self._stances = {track: self._stances[track] for track in self._tracker.ids() if track in self._stances}


class Analyst:
    def __init__(
        self,
        labels: Sequence[str],
        threshold: float | None,
        recall: Callable[[SourceEvent], bytes | None] = lambda _: None,
    ) -> None:
        """`threshold` is the model's, if it goes by score. `recall` gives a resumed file's memory, up to an event."""
        self._labels, self._recall = labels, recall
        self._classes = cache(lambda wanted: np.isin(labels, wanted))
        self._threshold = -math.inf if threshold is None else threshold
        self._scenes: dict[str, tuple[int, Scene]] = {}  # each with its epoch

    def fill(self, events: Sequence[SourceEvent], found: BatchDetections, rules: Mapping[str, Rules]) -> None:
        """Give the frame events their detections. `rules` lists the sources that have any.

        The batch may hold weaker boxes than a source wants, which were found for another's sake.
        """
        if rules:
            self._fill_by_rules(events, found, rules)
        else:
            found.where(found.scores > self._threshold).attach(events, self._labels)
        for source, last in {event.source: event for event in events}.items():
            if isinstance(last, End | SourceDown):
                self.forget(source)

    def forget(self, source: str) -> None:
        self._scenes.pop(source, None)

    def _fill_by_rules(self, events: Sequence[SourceEvent], found: BatchDetections, rules: Mapping[str, Rules]) -> None:
        frames = [event for event in events if isinstance(event, Frame)]
        ruled = [rules.get(frame.source, _NO_RULES) for frame in frames]
        thresholds = [self._threshold if own.threshold is None else own.threshold for own in ruled]
        floors = [min(threshold, own.lowest_score) for threshold, own in zip(thresholds, ruled, strict=True)]
        wanted = found.scores > np.repeat(np.array(floors, np.float32), found.counts)
        for own, rows in zip(ruled, found.rows(), strict=True):
            if own.labels:
                wanted[rows] &= self._classes(own.labels)[found.class_ids[rows]]
        found = found.where(wanted)
        found.where(found.scores > np.repeat(np.array(thresholds, np.float32), found.counts)).attach(
            events, self._labels
        )

        for frame, rows in zip(frames, found.rows(), strict=True):
            if frame.source in rules:
                self._scene(frame, rules[frame.source]).observe(frame, found.boxes[rows], found.class_ids[rows])

    def memories(self, sources: Mapping[str, Rules]) -> dict[str, bytes]:
        """What to store with the progress of those that are files being tracked, so that they can resume."""
        scenes = {source: self._scenes[source] for source in sources if source in self._scenes}
        return {source: scene.memory() for source, (epoch, scene) in scenes.items() if not epoch and scene.rules.track}

    def _scene(self, frame: Frame, rules: Rules) -> Scene:
        epoch, scene = self._scenes.get(frame.source, (None, None))
        if not scene or epoch != frame.epoch or (not epoch and frame.seq != scene.next_seq):  # another lane had it
            resumed = rules.track and frame.seq and not frame.epoch
            scene = Scene(rules, self._recall(frame) if resumed else None)
            self._scenes[frame.source] = frame.epoch, scene
        elif rules != scene.rules:
            scene.change(rules)
        return scene
