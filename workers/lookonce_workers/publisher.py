"""The publisher actor: the one writer of its decoder's sources."""

import time
from collections import Counter
from typing import NamedTuple

from lookonce import metrics
from lookonce.analytics.analyst import Analyst
from lookonce.events import Frame, SourceEvent
from lookonce.sources import FILES, Rules
from lookonce.streams.connection import create_client
from lookonce.streams.job import Job
from lookonce.streams.writer import Writer
from lookonce_workers.inference import Inferred


class Parcel(NamedTuple):
    """A batch's events, which have no detections yet."""

    events: list[SourceEvent]
    rules: dict[str, Rules]
    shown: list[int]  # the places of those that the live view wants back


class Receipt(NamedTuple):
    numbers: metrics.Numbers
    warnings: list[str]
    shown: list[SourceEvent]


class Publisher:
    """Ray runs one caller's calls in order and never repeats these. The writer checks the order all the same."""

    def __init__(
        self, redis_url: str, job: str, lease_token: str, labels: tuple[str, ...], threshold: float | None
    ) -> None:
        self._writer = Writer(Job(create_client(redis_url), job), lease_token)
        self._analyst = Analyst(labels, threshold, self._writer.recall)
        self._occupants: dict[str, Counter[tuple[str, str]]] = {}  # for each source label, by zone and label

    def publish(self, parcel: Parcel, inferred: Inferred) -> Receipt:
        started, (events, rules, shown) = time.monotonic(), parcel
        self._analyst.fill(events, inferred.found, rules)
        self._writer.write(events, self._analyst.memories(rules))

        tally = metrics.Tally()
        tally.add(metrics.STAGE, "publish", amount=time.monotonic() - started)
        tally.merge(inferred.numbers)
        frames = [(_metric_source(event), event) for event in events if isinstance(event, Frame)]
        for source, count in Counter(source for source, _ in frames).items():
            tally.add(metrics.PUBLISHED, source, amount=count)
        seen = Counter((source, found.label) for source, event in frames for found in event.detections)
        for (source, label), count in seen.items():
            tally.add(metrics.DETECTIONS, source, label, amount=count)
        for source, event in frames:
            for crossing in event.crossings:
                tally.add(metrics.CROSSINGS, source, crossing.line, crossing.label, crossing.direction)
        zoned = (event for event in events if event.source in rules and rules[event.source].zones)
        for source, latest in {_metric_source(event): event for event in zoned}.items():
            self._count_occupants(source, latest, tally)
        return Receipt(tally.drain(), inferred.warnings, [events[at] for at in shown])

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
