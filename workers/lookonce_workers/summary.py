"""What a job tells its user: while it runs, and when it is over."""

import logging
from collections import Counter
from dataclasses import dataclass

from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.events import End, SourceDown, SourceEvent, SourceUp

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    frames: int  # published by this run
    seconds: float
    files: int
    files_done: int
    share_done: float | None  # None with cameras


@dataclass(frozen=True)
class Summary:
    job: str
    redis: str  # less any password
    stream: str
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
        case SourceDown(error="was removed" | "was changed"):
            log.info("%s %s", event.source, event.error)
        case SourceDown():
            log.warning("%s is down and will be retried: %s", event.source, event.error)
