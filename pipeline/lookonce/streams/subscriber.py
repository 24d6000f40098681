"""Following a job's events, alone or as a member of a consumer group."""

import logging
import time
from collections.abc import AsyncGenerator, Collection, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime, timedelta
from typing import TypedDict, Unpack

import msgspec

from lookonce.config import seconds_of
from lookonce.errors import UsageError
from lookonce.events import Event, Frame, JobEnd, Trimmed, decode
from lookonce.streams import cursors
from lookonce.streams.connection import OUTAGES, RedisError, connect
from lookonce.streams.job import Job

log = logging.getLogger(__name__)

_BLOCK_SECONDS = 0.5

Moment = datetime | timedelta | float | str


class Options(TypedDict, total=False):
    job: str | None
    group: str | None
    from_start: bool
    since: Moment | None
    until_end: bool
    sources: Collection[str]
    labels: Collection[str]


def subscribe(url: str | None = None, **options: Unpack[Options]) -> Generator[Event, None, None]:
    """Yield a job's events as they come. With no URL, from the private server; with no `job`, the latest one's.

    In a `group`, an event is acknowledged only after the next is asked for, so a `break` or an exception
    redelivers it. `labels` leaves out the frames that show none of them.
    """
    with closing(Subscription(url, **options)) as subscription:
        while subscription.advance():
            for event, _ in subscription.in_hand():
                yield event


async def subscribe_async(url: str | None = None, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
    """`subscribe` for `async for`. Waiting for Redis happens on a thread of its own, once for each batch of events."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    subscription, thread = Subscription(url, **options), ThreadPoolExecutor(1)
    try:
        while await asyncio.wrap_future(thread.submit(subscription.advance)):
            for event, _ in subscription.in_hand():
                yield event
    finally:
        closed = thread.submit(subscription.close)  # after any `advance` that a cancellation has left running
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


class Subscription:
    """Only `advance` and `close` talk to Redis, and neither waits long."""

    def __init__(
        self,
        url: str | None,
        *,
        job: str | None = None,
        group: str | None = None,
        from_start: bool = False,
        since: Moment | None = None,
        until_end: bool = False,
        sources: Collection[str] = (),
        labels: Collection[str] = (),
    ) -> None:
        if from_start and since is not None:
            raise UsageError("begin either from the start or since a time, not both")
        self._sources, self._labels = ({names} if isinstance(names, str) else set(names) for names in (sources, labels))
        self._place = url, job, group, from_start, None if since is None else unix_time(since)
        self._until_end, self._stack = until_end, ExitStack()
        self._opened: tuple[Job, cursors.LoneCursor | cursors.GroupCursor] | None = None
        self._entries: list[cursors.Entry] = []
        self._handled = 0  # of those
        self._in_outage = False

    def advance(self) -> bool:
        """Report what was handled, and fetch more if that was all. False at the job's end, if that is asked for."""
        try:
            job, cursor = self._opened or self._open()
            try:
                self._report()
                if not self._entries:
                    ended = self._until_end and job.has_ended()  # asked first, so nothing comes between it and the read
                    self._entries = cursor.read(None if ended else int(_BLOCK_SECONDS * 1000))
                    if ended and not self._entries:
                        if cursor.settled():
                            return False
                        time.sleep(_BLOCK_SECONDS)
                self._in_outage = False
            except OUTAGES as error:
                if not self._in_outage:
                    log.warning("Redis is unreachable: %s. Waiting for it", str(error).rstrip("."))
                self._in_outage = True
                time.sleep(_BLOCK_SECONDS)
        except RedisError:
            with self._stack:  # which turns it into one line for the user
                raise
        return True

    def in_hand(self) -> Iterator[tuple[Event, bytes]]:
        """The wanted events that are fetched, each with its JSON, until it is time to `advance` again."""
        report_at, filtered = time.monotonic() + cursors.REPORT_SECONDS, bool(self._sources or self._labels)
        for _, fields in self._entries[self._handled :]:
            stored = fields.get(b"json")  # someone else's entry may have none
            if stored and (event := _decoded(stored)) and (not filtered or self._wanted(event)):
                if type(event) is Trimmed:
                    log.warning("%s events were trimmed before they were read", event.events or "Some")
                yield event, stored
            self._handled += 1
            if time.monotonic() > report_at:
                return

    def close(self) -> None:
        with self._stack, suppress(RedisError):  # then what was handled is delivered again
            self._report()

    def _open(self) -> tuple[Job, cursors.LoneCursor | cursors.GroupCursor]:
        url, name, group, from_start, since = self._place
        client = self._stack.enter_context(connect(url)).client
        job = Job(client, name) if name else Job.latest(client)
        if not job.exists():
            log.info("Waiting for job %s to start", job.name)
        cursor = cursors.GroupCursor(job, group, since) if group else cursors.LoneCursor(job, from_start, since)
        self._stack.callback(cursor.close)
        self._opened = job, cursor
        return self._opened

    def _report(self) -> None:
        if self._opened and self._entries:
            handled, held = self._entries[: self._handled], self._entries[self._handled :]
            self._opened[1].report(handled, held)
            self._entries, self._handled = held, 0

    def _wanted(self, event: Event) -> bool:
        if isinstance(event, JobEnd | Trimmed):
            return True
        if self._sources and event.source not in self._sources:
            return False
        if self._labels and isinstance(event, Frame):
            return any(found.label in self._labels for found in event.detections)
        return True


def _decoded(stored: bytes) -> Event | None:
    """Raising would stop each member of a group in turn, for ever."""
    try:
        return decode(stored)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        log.warning("Skipping an entry that is no event: %s", error)
        return None


def unix_time(moment: Moment) -> float:
    """A time with no zone is local. A duration, such as `15m`, is that long ago."""
    if isinstance(moment, str):
        try:
            moment = timedelta(seconds=seconds_of(moment)) if moment[-1:] in "smhd" else datetime.fromisoformat(moment)
        except (ValueError, OverflowError):
            raise UsageError(f"{moment!r} is no time such as 2027-01-31T09:00, and no duration such as 15m") from None
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    if not -1e11 < seconds < 1e11:
        raise UsageError(f"since={moment} is no Unix time in seconds")
    return seconds
