"""Counts that workers keep as plain numbers, and their Prometheus form.

prometheus-client's multiprocess mode can't span nodes, so each worker hands its tally to the supervisor.
"""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from prometheus_client import Metric

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Series(NamedTuple):
    name: str
    kind: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


DECODED = Series("frames_decoded_total", "counter", "Frames received and chosen by the frame rate", ("source",))
PUBLISHED = Series("frames_published_total", "counter", "Frames whose event is stored", ("source",))
REUSED = Series("frames_reused_total", "counter", "Those of them that were still, and skipped the network", ("source",))
DROPPED = Series("frames_dropped_total", "counter", "Decoded frames that got no event", ("source", "reason"))
DETECTIONS = Series("detections_total", "counter", "Detections in stored events", ("source", "label"))
SOURCE_UP = Series("source_up", "gauge", "1 while a camera delivers frames, or any file is left", ("source",))
RECONNECTS = Series("source_reconnects_total", "counter", "Attempts to reconnect to a camera", ("source",))
RESTARTS = Series("restarts_total", "counter", "Times that workers were replaced after a failure")
DEVICES = Series("devices", "gauge", "GPUs or CPU nodes at work")
FILES_LEFT = Series("files_left", "gauge", "Files that have not ended")
BATCH_SIZE = Series("batch_size", "histogram", "Frames in a batch", (), (1, 2, 4, 8, 16, 32, 64, 128))
STAGE = Series("stage_seconds", "histogram", "Time in a stage, for a frame or a batch", ("stage",), _SECONDS)
LATENCY = Series(
    "frame_latency_seconds", "histogram", "From arrival, or for a file from decoding, to stored", ("source",), _SECONDS
)
OCCUPANCY = Series("zone_occupancy", "gauge", "Objects in a zone, in the latest frame", ("source", "zone", "label"))
CROSSINGS = Series(
    "line_crossings_total", "counter", "Tracks that crossed a line", ("source", "line", "label", "direction")
)
BACKLOG = Series("group_backlog_events", "gauge", "Events that a consumer group has not acknowledged", ("group",))
BACKLOG_AGE = Series("group_backlog_seconds", "gauge", "The age of the oldest of those", ("group",))
LOST = Series("group_lost_events_total", "counter", "Events trimmed before a group acknowledged them", ("group",))
GPU_BUSY = Series("gpu_busy_seconds_total", "counter", "Time that a GPU has spent on this job's batches", ("gpu",))
GPU_MEMORY_USED = Series("gpu_memory_used_bytes", "gauge", "A GPU's memory in use, by any process", ("gpu",))
GPU_MEMORY_TOTAL = Series("gpu_memory_total_bytes", "gauge", "A GPU's memory", ("gpu",))
_ALL = [series for series in dict(globals()).values() if isinstance(series, Series)]
_BY_SOURCE = {series.name for series in _ALL if series.labels[:1] == ("source",)}
_GAUGES = {series.name for series in _ALL if series.kind == "gauge"}

_VALUE = -1  # in place of a bucket's index: a counter's or gauge's value, or a histogram's sum
Numbers = dict[tuple[str, tuple[str, ...], int], float]  # by series name, label values and bucket


class Tally:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._numbers: Numbers = {}
        self._retired: Numbers = {}
        self._lock = threading.Lock()

    def add(self, series: Series, *labels: str, amount: float = 1) -> None:
        """Add to a counter, set a gauge, or observe a value in a histogram."""
        numbers = {(series.name, labels, _VALUE): amount}
        if series.buckets:
            numbers[series.name, labels, bisect_left(series.buckets, amount)] = 1
        self.merge(numbers)

    def merge(self, numbers: Numbers) -> None:
        with self._lock:
            for key, amount in numbers.items():
                self._numbers[key] = amount if key[0] in _GAUGES else self._numbers.get(key, 0) + amount

    def drain(self) -> Numbers:
        """What was added since the last call."""
        with self._lock:
            numbers, self._numbers = self._numbers, {}
        return numbers

    def totals(self, series: Series, by: int = -1) -> Counter[str]:
        """A counter's values by one of its labels."""
        totals: Counter[str] = Counter()
        for (name, labels, _), amount in (self._numbers | self._retired).items():
            if name == series.name:
                totals[labels[by] if labels else ""] += int(amount)
        return totals

    def observed(self, series: Series) -> dict[str, tuple[float, float]]:
        """A histogram's sum and count by its first label."""
        found: dict[str, tuple[float, float]] = {}
        for (name, labels, bucket), amount in self._numbers.copy().items():
            if name == series.name:
                total, count = found.get(labels[0], (0, 0))
                found[labels[0]] = (total + amount, count) if bucket == _VALUE else (total, count + amount)
        return found

    def retire(self, source: str) -> None:
        """Stop reporting a camera that is gone. Its counts stay in the totals."""
        with self._lock:
            for key in [key for key in self._numbers if key[0] in _BY_SOURCE and key[1][0] == source]:
                (name, labels, bucket), amount = key, self._numbers.pop(key)
                if name in (PUBLISHED.name, DROPPED.name, DETECTIONS.name):
                    key = name, ("", *labels[1:]), bucket
                    self._retired[key] = self._retired.get(key, 0) + amount

    def set_all(self, series: Series, values: dict[str, float]) -> None:
        """A gauge with one label has just these values from now on."""
        with self._lock:
            self._numbers = {key: amount for key, amount in self._numbers.items() if key[0] != series.name}
            self._numbers |= {(series.name, (label,), _VALUE): value for label, value in values.items()}

    def collect(self) -> Iterator["Metric"]:
        """prometheus-client's collector protocol."""
        from prometheus_client import Metric  # only the supervisor needs it

        with self._lock:
            numbers = self._numbers.copy()
        for series in _ALL:
            name = f"lookonce_{series.name}"
            metric = Metric(name.removesuffix("_total"), series.help, series.kind)
            for values in sorted({values for owner, values, _ in numbers if owner == series.name}):
                labels, value = dict(zip(series.labels, values, strict=True)), numbers[series.name, values, _VALUE]
                metric.add_sample(f"{name}_sum" if series.buckets else name, labels, value)
                if series.buckets:
                    bounds = [*map(str, map(float, series.buckets)), "+Inf"]
                    counts = list(accumulate(numbers.get((series.name, values, at), 0) for at in range(len(bounds))))
                    for bound, count in zip(bounds, counts, strict=True):
                        metric.add_sample(f"{name}_bucket", {**labels, "le": bound}, count)
                    metric.add_sample(f"{name}_count", labels, counts[-1])
            yield metric
