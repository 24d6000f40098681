"""Which events are held already, so that none is kept twice."""

import sys
from collections import defaultdict
from typing import NamedTuple

import msgspec
import pyarrow as pa

_CLOSED = sys.maxsize  # a file's end is final, even if reading it again would go further


class Run(msgspec.Struct, array_like=True, gc=False):
    """One source's consecutive events, from `start` up to but not including `stop`."""

    source: str
    epoch: int
    start: int
    stop: int
    ends: bool  # the file


class Admitted(NamedTuple):
    rows: pa.Table
    runs: list[Run]
    gap: str | None  # a file whose earlier events were never seen


class Ledger:
    """A source's events come in order, so one number for each epoch says what has been seen."""

    def __init__(self) -> None:
        self._next: defaultdict[int, dict[str, int]] = defaultdict(dict)

    @property
    def has_cameras(self) -> bool:
        return any(self._next)

    def holds(self, file: str, events: int) -> bool:
        return self._next[0].get(file, 0) >= events

    def note(self, run: Run) -> None:
        of_epoch = self._next[run.epoch]
        of_epoch[run.source] = _CLOSED if run.ends else max(run.stop, of_epoch.get(run.source, 0))

    def admit(self, table: pa.Table) -> Admitted:
        """Note the rows, and give back those that are new."""
        runs: list[Run] = []
        latest: dict[tuple[str, int], Run] = {}
        kept, gap = [], None
        columns = (table[name].to_pylist() for name in ("source", "epoch", "seq", "type"))
        for at, (source, epoch, seq, kind) in enumerate(zip(*columns, strict=True)):
            of_epoch = self._next[epoch]
            expected = of_epoch.get(source, 0)
            if seq < expected:
                continue
            if seq > expected and not epoch:
                gap = source
            run = latest.get((source, epoch))
            if run is None or seq > expected:
                runs.append(run := Run(source, epoch, seq, seq, ends=False))
                latest[source, epoch] = run
            run.stop, run.ends = seq + 1, kind == "end"
            of_epoch[source] = _CLOSED if run.ends else seq + 1
            kept.append(at)
        return Admitted(table if len(kept) == len(table) else table.take(pa.array(kept, pa.int32())), runs, gap)
