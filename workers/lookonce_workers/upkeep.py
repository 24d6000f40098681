"""What the supervisor does in Redis every few seconds: trimming, watching groups, and noting sources' states."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from itertools import islice

from lookonce import metrics
from lookonce.config import RedisConfig
from lookonce.streams.job import Job, SourceStatus
from lookonce.streams.retention import Retention, backlogs
from lookonce_workers.web.board import Board

log = logging.getLogger(__name__)

_RATE_SAMPLES = 4
_MOST_UNFINISHED = 1000  # whose causes are kept


class Upkeep:
    def __init__(self, job: Job, config: RedisConfig, tally: metrics.Tally, board: Board) -> None:
        self._job, self._tally, self._board = job, tally, board
        self._retention = Retention(job, config.retain, config.limit_seconds)
        self._frames: dict[str, deque[tuple[float, int]]] = {}

    def __call__(self, has_cameras: bool, unfinished: Mapping[str, str]) -> None:
        behind, tally = backlogs(self._job), self._tally
        tally.set_all(metrics.BACKLOG, {group: backlog.events for group, backlog in behind.items()})
        tally.set_all(metrics.BACKLOG_AGE, {group: backlog.seconds for group, backlog in behind.items()})
        for group, count in self._retention.trim(behind).items() if has_cameras else ():
            if not tally.totals(metrics.LOST)[group]:
                log.warning("Group %s is further behind than the retention's limit, and is losing events", group)
            tally.add(metrics.LOST, group, amount=count)
        causes = islice(unfinished.items(), _MOST_UNFINISHED)
        self._job.set_statuses(
            self._statuses() | {name: SourceStatus("unfinished", 0, 0, None, None, cause) for name, cause in causes}
        )

    def _statuses(self) -> dict[str, SourceStatus]:
        now, tiles = time.monotonic(), [tile for tile in self._board.tiles() if tile.live or tile.state == "reading"]
        self._frames = {tile.name: self._frames.get(tile.name, deque(maxlen=_RATE_SAMPLES)) for tile in tiles}
        statuses = {}
        for tile in tiles:
            self._frames[tile.name].append((now, tile.frames))
            then, before = self._frames[tile.name][0]
            flowing = now > then and tile.state in ("up", "reading")
            rate = max(0, tile.frames - before) / (now - then) if flowing else 0.0
            statuses[tile.name] = SourceStatus(tile.state, rate, tile.frames, tile.dropped, tile.share, tile.error)
        return statuses
