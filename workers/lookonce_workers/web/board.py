"""What the live view shows. The supervisor writes it, and the web server's threads read it."""

import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from lookonce import metrics
from lookonce.events import End, SourceDown, SourceEvent, SourceUp
from lookonce.sources import FILES
from lookonce_workers.summary import Status

_WATCH_SECONDS = 3.0  # after the last request for its picture, a source is no longer drawn
_ENDED_FILES_SHOWN = 8


@dataclass
class Tile:
    name: str
    live: bool
    state: str
    error: str | None = None  # the last one
    frames: int = 0
    share: float | None = None
    dropped: int | None = None
    latency: tuple[float, float] = (0, 0)  # the sum, and the count


class Board:
    def __init__(self, job: str, tally: metrics.Tally) -> None:
        self.status: Status | None = None
        self._job, self._tally, self._lock = job, tally, threading.Lock()
        self._tiles: dict[str, Tile] = {}
        self._ended: dict[str, Tile] = {}
        self._watched_until: dict[str, float] = {}
        self._pictures: dict[str, tuple[int, bytes]] = {}  # each with a number that rises

    def watched(self) -> list[str]:
        with self._lock:
            now = time.monotonic()
            self._watched_until = {name: until for name, until in self._watched_until.items() if until > now}
            self._pictures = {name: self._pictures[name] for name in self._watched_until if name in self._pictures}
            return list(self._watched_until)

    def update(
        self, reached: Mapping[str, tuple[int, float]], notices: Iterable[SourceEvent], pictures: Mapping[str, bytes]
    ) -> None:
        """`reached` has the frames stored of each file, and the share of it that they are."""
        with self._lock:
            for name, (frames, share) in reached.items():
                self._tiles[name] = Tile(name, False, "reading", None, frames, share)
            for notice in notices:
                name = notice.source
                match notice:
                    case SourceUp() if name in self._tiles:
                        self._tiles[name].state = "up"
                    case SourceDown() if name in self._tiles:
                        self._tiles[name] = Tile(name, True, "down", notice.error)
                    case End():
                        self._end(Tile(name, False, notice.status, notice.error, notice.frames, 1))
            self._pictures |= {name: (time.monotonic_ns() // 1000, jpeg) for name, jpeg in pictures.items()}

    def reset_camera(self, name: str, error: str | None = None) -> None:
        with self._lock:
            self._tiles[name] = Tile(name, True, "connecting", error)

    def remove_camera(self, name: str) -> None:
        with self._lock:
            self._tiles.pop(name, None)

    def mark_unfinished(self, name: str, cause: str) -> None:
        with self._lock:
            self._end(Tile(name, False, "unfinished", cause))

    def pictures(self, seen: Mapping[str, int]) -> dict[str, tuple[int, bytes]]:
        """Those newer than the viewer has seen. Asking is what makes the workers draw them."""
        with self._lock:
            names = [name for name in seen if name in self._tiles or name in self._ended]
            self._watched_until |= dict.fromkeys(names, time.monotonic() + _WATCH_SECONDS)
            return {name: self._pictures[name] for name in names if self._pictures.get(name, (0,))[0] > seen[name]}

    def tiles(self) -> list[Tile]:
        """Counts are totals, from which a reader works out rates."""
        with self._lock:
            tiles = [replace(tile) for tile in (*self._tiles.values(), *reversed(self._ended.values()))]
        published, dropped = (self._tally.totals(series, by=0) for series in (metrics.PUBLISHED, metrics.DROPPED))
        latencies = self._tally.observed(metrics.LATENCY)
        for tile in tiles:
            if tile.live:
                tile.frames, tile.dropped = published[tile.name], dropped[tile.name]
            tile.latency = latencies.get(tile.name if tile.live else FILES, (0, 0))
        return tiles

    def state(self) -> dict[str, Any]:
        return {"job": self._job, "time": time.monotonic(), "status": self.status, "sources": self.tiles()}

    def _end(self, tile: Tile) -> None:
        self._tiles.pop(tile.name, None)
        self._ended[tile.name] = tile
        for name in list(islice(self._ended, max(0, len(self._ended) - _ENDED_FILES_SHOWN))):
            del self._ended[name]
