"""The publisher actor: the one writer of its decoder's sources."""

import time
from collections import Counter
from typing import NamedTuple

from lookonce import metrics
from lookonce.analytics.analyst import Analyst
from lookonce.batching import Parcel
from lookonce.detections import BatchDetections
from lookonce.events import End, Frame, SourceEvent
from lookonce.motion import Repeater
from lookonce.sources import FILES, Rules, Source
from lookonce.streams.connection import create_client
from lookonce.streams.job import Job
from lookonce.streams.writer import Writer
from lookonce.tasks import Restart, is_piece
from lookonce.urls import without_secrets
from lookonce_workers.inference import Inferred

_REACH_SECONDS = 3.0


class Receipt(NamedTuple):
    numbers: metrics.Numbers
    warnings: list[str]
    shown: list[SourceEvent]  # those that the caller wants back


class Publisher:
    """Ray runs one caller's calls in order and never repeats these. The writer checks the order all the same."""

    def __init__(
        self, redis_url: str, job: str, lease_token: str, labels: tuple[str, ...], threshold: float | None
    ) -> None:
        self._writer, self._redis = Writer(Job(create_client(redis_url), job), lease_token), without_secrets(redis_url)
        self._analyst, self._repeater = Analyst(labels, threshold, self._writer.recall), Repeater()
        self._held: dict[str, tuple[list[SourceEvent], list[BatchDetections]]] = {}  # pieces that wait for their turn
        self._occupants: dict[str, Counter[tuple[str, str]]] = {}  # for each source label, by zone and label

    def ready(self) -> None:
        """Or else a node that has no way to the driver's Redis would wait for it for ever."""
        if not self._writer.sees_lease(_REACH_SECONDS):
            raise ConnectionError(f"a worker does not reach the job's Redis at {self._redis}")

    def publish(self, parcel: Parcel, inferred: Inferred) -> Receipt:
        events, found = parcel.events, self._repeater.expand(parcel, inferred.found)
        if any(is_piece(event.source) for event in events):
            events, found = self._hold_pieces(events, found)
        tally = self._write(events, found, parcel.rules, parcel.restarts) if events else metrics.Tally()
        tally.merge(inferred.numbers)
        return Receipt(tally.drain(), inferred.warnings, [parcel.events[at] for at in parcel.shown])

    def store(self, key: str, source: Source, start: Restart, stop: Restart | None, after: object) -> Receipt:
        """A held piece, in one step, now that its place in the file is known. Ray waits for `after` first."""
        (events, pictures), name = self._held.get(key, ([], [])), source.name
        self.discard(key)
        for event in events:
            event.source, event.seq = name, start.seq + event.seq
            if isinstance(event, Frame):
                event.frame += start.bookmark.index
            elif isinstance(event, End):
                event.frames = event.seq
        rules, restarts = {name: source.rules} if source.rules else {}, {name: stop} if stop else {}
        tally = self._write(events, BatchDetections.joined(pictures), rules, restarts)
        self._analyst.forget(name)
        return Receipt(tally.drain(), [], [event for event in events[-1:] if isinstance(event, End)])

    def discard(self, key: str) -> None:
        self._held.pop(key, None)
        self._repeater.forget(key)

    def _hold_pieces(
        self, events: list[SourceEvent], found: BatchDetections
    ) -> tuple[list[SourceEvent], BatchDetections]:
        """Returns the rest."""
        rest: tuple[list[SourceEvent], list[BatchDetections]] = [], []
        pictures = iter(found.each())
        for event in events:
            own_events, own_pictures = self._held.setdefault(event.source, ([], [])) if is_piece(event.source) else rest
            own_events.append(event)
            own_pictures += [next(pictures)] if isinstance(event, Frame) else []
        return rest[0], BatchDetections.joined(rest[1])

    def _write(
        self, events: list[SourceEvent], found: BatchDetections, rules: dict[str, Rules], restarts: dict[str, Restart]
    ) -> metrics.Tally:
        started = time.monotonic()
        self._analyst.fill(events, found, rules)
        self._writer.write(events, self._analyst.memories(rules), restarts)

        tally = metrics.Tally()
        tally.add(metrics.STAGE, "publish", amount=time.monotonic() - started)
        frames = [(_metric_source(event), event) for event in events if isinstance(event, Frame)]
        for source, count in Counter(source for source, _ in frames).items():
            tally.add(metrics.PUBLISHED, source, amount=count)
        for source, count in Counter(source for source, event in frames if event.reused).items():
            tally.add(metrics.REUSED, source, amount=count)
        seen = Counter((source, each.label) for source, event in frames for each in event.detections)
        for (source, label), count in seen.items():
            tally.add(metrics.DETECTIONS, source, label, amount=count)
        for source, event in frames:
            for crossing in event.crossings:
                tally.add(metrics.CROSSINGS, source, crossing.line, crossing.label, crossing.direction)
        zoned = (event for event in events if event.source in rules and rules[event.source].zones)
        for source, latest in {_metric_source(event): event for event in zoned}.items():
            self._count_occupants(source, latest, tally)
        return tally

    def _count_occupants(self, source: str, event: SourceEvent, tally: metrics.Tally) -> None:
        detections = event.detections if isinstance(event, Frame) else []
        now = Counter((zone, found.label) for found in detections for zone in found.zones)
        for zone, label in now.keys() | self._occupants.get(source, {}).keys():
            tally.add(metrics.OCCUPANCY, source, zone, label, amount=now[zone, label])
        self._occupants[source] = now
        if not now:
            del self._occupants[source]


def _metric_source(event: SourceEvent) -> str:
    return event.source if event.epoch else FILES
