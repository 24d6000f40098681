"""What a job tells its user: while it runs, and when it is over."""

import logging
from collections import Counter, deque
from dataclasses import dataclass

from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.events import End, SourceDown, SourceEvent, SourceUp
from lookonce.tasks import CHANGED, MOVED, REMOVED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    frames: int  # published by this run
    seconds: float
    files: int
    files_done: int
    share_done: float | None  # None with cameras
    seconds_left: float | None


class TimeLeft:
    """By the pace of the last minute, since devices come and go. Resumed work doesn't start from nothing."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=60)

    def __call__(self, share: float, seconds: float) -> float | None:
        if share and (not self._samples or seconds >= self._samples[-1][1] + 1):
            self._samples.append((share, seconds))
        first_share, first_seconds = self._samples[0] if self._samples else (share, seconds)
        return (seconds - first_seconds) * (1 - share) / (share - first_share) if share > first_share else None


@dataclass(frozen=True)
class Summary:
    job: str
    redis: str  # less any password
    stream: str
    output: str | None
    files: int
    cameras: int
    frames: int  # stored by this run
    earlier_frames: int  # of these files, stored by earlier runs
    dropped_frames: int
    seconds: float  # not counting start-up
    detections: Counter[str]
    bad: dict[str, str]  # files that ended partial or failed, and why
    unfinished: dict[str, str]

    @property
    def exit_status(self) -> int:
        return exit_status(bool(self.unfinished), bool(self.bad))


def exit_status(any_unfinished: bool, any_bad: bool) -> int:
    return UnfinishedError.exit_status if any_unfinished else BadMediaError.exit_status if any_bad else 0


def log_notice(event: SourceEvent) -> None:
    match event:
        case End(error=str()):
            log.warning("%s %s (%s)", event.source, event.error, event.status)
        case SourceUp():
            log.info("%s is up", event.source)
        case SourceDown() if event.error in (REMOVED, CHANGED, MOVED):
            log.info("%s %s", event.source, event.error)
        case SourceDown():
            log.warning("%s is down and will be retried: %s", event.source, event.error)
