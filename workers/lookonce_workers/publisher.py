"""The publisher actor: the one writer of its decoder's sources."""

import time
from collections import Counter
from typing import NamedTuple

from lookonce import metrics
from lookonce.events import Frame, SourceEvent
from lookonce.sources import FILES
from lookonce.streams.connection import create_client
from lookonce.streams.job import Job
from lookonce.streams.writer import Writer
from lookonce_workers.inference import Inferred


class Receipt(NamedTuple):
    numbers: metrics.Numbers
    warnings: list[str]


class Publisher:
    """Ray runs one caller's calls in order and never repeats these. The writer checks the order all the same."""

    def __init__(self, redis_url: str, job: str, lease_token: str, labels: tuple[str, ...]) -> None:
        self._writer = Writer(Job(create_client(redis_url), job), lease_token)
        self._labels = labels

    def publish(self, events: list[SourceEvent], inferred: Inferred) -> Receipt:
        started = time.monotonic()
        inferred.found.attach(events, self._labels)
        self._writer.write(events)

        tally = metrics.Tally()
        tally.add(metrics.STAGE, "publish", amount=time.monotonic() - started)
        tally.merge(inferred.numbers)
        frames = [(event.source if event.epoch else FILES, event) for event in events if isinstance(event, Frame)]
        for source, count in Counter(source for source, _ in frames).items():
            tally.add(metrics.PUBLISHED, source, amount=count)
        seen = Counter((source, found.label) for source, event in frames for found in event.detections)
        for (source, label), count in seen.items():
            tally.add(metrics.DETECTIONS, source, label, amount=count)
        return Receipt(tally.drain(), inferred.warnings)
