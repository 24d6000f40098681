"""A batch's detections made into its events: each source's tracks, zones and crossings, in order."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from lookonce.analytics.tracker import WEAK_SCORE, Tracker
from lookonce.analytics.zones import Lines, Stances, Zones, feet
from lookonce.config import ModelConfig
from lookonce.detections import BatchDetections
from lookonce.events import End, Frame, SourceDown, SourceEvent
from lookonce.models.model import Model
from lookonce.sources import Rules, Source

_SPARE_STANCES = 64  # kept for tracks that may be gone, before looking which are


class _Memory(msgspec.Struct, array_like=True):
    tracker: bytes = b""
    stances: Stances = {}


class Scene:
    """What is remembered of one epoch of one source."""

    def __init__(self, rules: Rules, memory: bytes | None = None) -> None:
        restored = msgspec.msgpack.decode(memory, type=_Memory) if memory else _Memory()
        self.rules, self._tracker, self._stances = rules, Tracker(restored.tracker), restored.stances
        self._size = (0, 0)
        self._zones: Zones | None = None
        self._lines: Lines | None = None

    def memory(self) -> bytes:
        self._prune()
        return msgspec.msgpack.encode(_Memory(self._tracker.state(), self._stances))

    def observe(self, frame: Frame, boxes: NDArray[np.float32], class_ids: NDArray[np.int64]) -> None:
        """The arrays have the frame's detections, and then any weak ones."""
        rules, detections, size = self.rules, frame.detections, (frame.width, frame.height)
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


def with_weak_boxes(model: Model, config: ModelConfig, sources: Iterable[Source]) -> tuple[Model, float]:
    """The model to run, and the score that a box must pass to be reported.

    Tracking also wants the weak boxes. Where NMS goes by score, they change nothing among the rest.
    """
    tracking = any(source.rules and source.rules.track for source in sources)
    if not tracking or "objectness" in (config.threshold_on, config.rank_by):
        return model, -math.inf
    return replace(model, threshold=min(model.threshold, WEAK_SCORE)), model.threshold


class Analyst:
    def __init__(
        self, labels: Sequence[str], threshold: float, recall: Callable[[SourceEvent], bytes | None] = lambda _: None
    ) -> None:
        """Boxes that don't pass `threshold` are weak. `recall` gives a resumed file's memory, up to an event."""
        self._labels, self._threshold, self._recall = labels, threshold, recall
        self._scenes: dict[str, tuple[int, Scene]] = {}  # each with its epoch

    def fill(self, events: Sequence[SourceEvent], found: BatchDetections, rules: Mapping[str, Rules]) -> None:
        """Give the frame events their detections. `rules` lists the sources that have any."""
        found.above(self._threshold).attach(events, self._labels)
        rows = iter(found.rows() if rules else ())
        for event in events if rules else ():
            if isinstance(event, Frame):
                own = next(rows)
                if event.source in rules:
                    self._scene(event, rules[event.source]).observe(event, found.boxes[own], found.class_ids[own])
            elif isinstance(event, End | SourceDown):
                self._scenes.pop(event.source, None)

    def memories(self, sources: Mapping[str, Rules]) -> dict[str, bytes]:
        """What to store with the progress of those that are files being tracked, so that they can resume."""
        scenes = {source: self._scenes[source] for source in sources if source in self._scenes}
        return {source: scene.memory() for source, (epoch, scene) in scenes.items() if not epoch and scene.rules.track}

    def _scene(self, frame: Frame, rules: Rules) -> Scene:
        epoch, scene = self._scenes.get(frame.source, (None, None))
        if not scene or epoch != frame.epoch:
            resumed = rules.track and frame.seq and not frame.epoch
            scene = Scene(rules, self._recall(frame) if resumed else None)
            self._scenes[frame.source] = frame.epoch, scene
        return scene
