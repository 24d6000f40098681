"""What the supervisor does for Redis every few seconds: trimming, and watching the consumer groups."""

import logging

from lookonce import metrics
from lookonce.config import RedisConfig
from lookonce.streams.job import Job
from lookonce.streams.retention import Retention, backlogs

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, job: Job, config: RedisConfig, tally: metrics.Tally) -> None:
        self._job, self._tally = job, tally
        self._retention = Retention(job, config.retain, config.limit_seconds)

    def __call__(self, has_cameras: bool) -> None:
        behind, tally = backlogs(self._job), self._tally
        tally.set_all(metrics.BACKLOG, {group: backlog.events for group, backlog in behind.items()})
        tally.set_all(metrics.BACKLOG_AGE, {group: backlog.seconds for group, backlog in behind.items()})
        for group, count in self._retention.trim(behind).items() if has_cameras else ():
            if not tally.totals(metrics.LOST)[group]:
                log.warning("Group %s is further behind than the retention's limit, and is losing events", group)
            tally.add(metrics.LOST, group, amount=count)
