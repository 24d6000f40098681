"""Following a job's events, alone or as a member of a consumer group."""

import logging
import secrets
import time
from collections import deque
from collections.abc import Collection, Generator
from contextlib import closing, suppress
from typing import Any

from redis.exceptions import RedisError, ResponseError

from lookonce.events import Event, Frame, JobEnd, decode
from lookonce.streams.connection import OUTAGES, connect
from lookonce.streams.job import Job

log = logging.getLogger(__name__)

_COUNT = 500
_BLOCK_MS = 500
_REPORT_SECONDS = 0.5
_TAKE_OVER_MS = 30_000  # a member that has been silent this long is taken for dead

_Entry = tuple[bytes, dict[bytes, bytes]]


def subscribe(
    url: str | None = None,
    *,
    job: str | None = None,
    group: str | None = None,
    from_start: bool = False,
    until_end: bool = False,
    sources: Collection[str] = (),
    labels: Collection[str] = (),
) -> Generator[Event, None, None]:
    """Yield a job's events as they come. With no URL, from the private server; with no job, the latest one's.

    In a `group`, an event is acknowledged only after the next is asked for, so a `break` or an exception
    redelivers it. `labels` leaves out the frames that show none of them.
    """
    with closing(follow(url, job, group, from_start, until_end, sources, labels)) as entries:
        for event, _ in entries:
            yield event


def follow(
    url: str | None,
    job_name: str | None,
    group: str | None,
    from_start: bool,
    until_end: bool,
    sources: Collection[str],
    labels: Collection[str],
) -> Generator[tuple[Event, bytes], None, None]:
    """As `subscribe`, but each event comes with its JSON as stored."""
    sources, labels = ({names} if isinstance(names, str) else set(names) for names in (sources, labels))
    with connect(url) as server:
        job = Job(server.client, job_name) if job_name else Job.latest(server.client)
        if not job.exists():
            log.info("Waiting for job %s to start", job.name)
        with closing(_GroupCursor(job, group) if group else _Cursor(job, from_start)) as cursor:
            while (entries := _read(job, cursor, until_end)) is not None:
                for entry_id, fields in entries:
                    event = decode(fields[b"json"]) if b"json" in fields else None  # someone else's entry
                    if event and _wanted(event, sources, labels):
                        yield event, fields[b"json"]
                    cursor.handled(entry_id)


def _wanted(event: Event, sources: Collection[str], labels: Collection[str]) -> bool:
    if sources and not isinstance(event, JobEnd) and event.source not in sources:
        return False
    return not labels or not isinstance(event, Frame) or any(found.label in labels for found in event.detections)


def _read(job: Job, cursor: "_Cursor | _GroupCursor", until_end: bool) -> list[_Entry] | None:
    """The next entries, waiting out an outage. None once an ended job has no more, if that is asked for."""
    reported = False
    while True:
        try:
            ended = until_end and job.has_ended()  # asked first, so that nothing can come between it and the read
            entries = cursor.read(None if ended else _BLOCK_MS)
        except OUTAGES as error:
            if not reported:
                log.warning("Redis is unreachable: %s. Waiting for it", str(error).rstrip("."))
            reported = True
            time.sleep(_BLOCK_MS / 1000)
        else:
            return None if ended and not entries and cursor.settled() else entries


def _entries(reply: Any) -> list[_Entry]:
    return list(reply[0][1]) if reply else []


class _Cursor:
    def __init__(self, job: Job, from_start: bool) -> None:
        self._job = job
        newest = [] if from_start else job.client.xrevrange(job.events_key, count=1)
        self._last = newest[0][0] if newest else b"0"

    def read(self, block_ms: int | None) -> list[_Entry]:
        return _entries(self._job.client.xread({self._job.events_key: self._last}, _COUNT, block_ms))

    def handled(self, entry_id: bytes) -> None:
        self._last = entry_id

    def settled(self) -> bool:
        return True

    def close(self) -> None:
        pass


class _GroupCursor:
    def __init__(self, job: Job, group: str) -> None:
        self._client, self._place, self._member = job.client, (job.events_key, group), secrets.token_hex(8)
        self._handled: list[bytes] = []
        self._claim_from = b"0-0"
        self._held: deque[bytes] = deque()
        self._last_count, self._fetched_at, self._reported_at = 1, 0.0, 0.0

    def read(self, block_ms: int | None) -> list[_Entry]:
        """Takes more while it gets through them quickly, so that a slow member leaves the rest to the others."""
        quick = time.monotonic() - self._fetched_at < _REPORT_SECONDS
        entries = self._fetch(min(_COUNT, 2 * self._last_count) if quick else max(1, self._last_count // 4), block_ms)
        self._last_count = max(1, len(entries))
        self._held = deque(entry_id for entry_id, _ in entries)
        self._fetched_at = self._reported_at = time.monotonic()
        return entries

    def _fetch(self, count: int, block_ms: int | None) -> list[_Entry]:
        key, group = self._place
        try:
            self._acknowledge()
            self._claim_from, entries, *_ = self._client.xautoclaim(
                key, group, self._member, _TAKE_OVER_MS, self._claim_from, count
            )
            if entries or self._claim_from != b"0-0":
                return [entry for entry in entries if entry[1]]
            return _entries(self._client.xreadgroup(group, self._member, {key: ">"}, count, block_ms))
        except ResponseError as error:
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise
        try:
            self._client.xgroup_create(key, group, id="0", mkstream=True)
        except ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise
        return self._fetch(count, block_ms)

    def handled(self, entry_id: bytes) -> None:
        self._handled.append(self._held.popleft())
        if self._held and time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            with suppress(RedisError):  # the next read deals with it
                self._acknowledge()
                self._client.xclaim(*self._place, self._member, 0, list(self._held), justid=True)  # still alive

    def settled(self) -> bool:
        """Whether no member, dead or alive, still holds an event."""
        if self._client.xpending(*self._place)["pending"]:
            time.sleep(_BLOCK_MS / 1000)
            return False
        return True

    def close(self) -> None:
        """Hand what was fetched but not handled to the next member at once, by making it look long abandoned."""
        with suppress(RedisError):  # then it is taken over in the ordinary way
            self._acknowledge()
            held = self._client.xpending_range(*self._place, "-", "+", 2 * _COUNT, self._member)
            if held:
                ids = [entry["message_id"] for entry in held]
                self._client.xclaim(*self._place, self._member, 0, ids, idle=_TAKE_OVER_MS, justid=True)
            else:
                self._client.xgroup_delconsumer(*self._place, self._member)

    def _acknowledge(self) -> None:
        if self._handled:
            self._client.xack(*self._place, *self._handled)
            self._handled = []
