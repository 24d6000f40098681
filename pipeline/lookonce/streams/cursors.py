"""A reader's place in a job's stream: its own, or its consumer group's."""

import logging
import secrets
import time
from contextlib import suppress
from typing import Any

from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from lookonce.events import Trimmed, encode
from lookonce.streams.job import Job
from lookonce.streams.output import output_state

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
TAKE_OVER_MS = 30_000  # a member that has been silent this long is taken for dead
_COUNT = 1000
_TRIM_MARKS = "trimmed", "moved"  # in `info`: the last id trimmed of a camera, and of a file
_NOT_STORED = b""  # the id of a `trimmed` event
# Two members may both have been told of the same loss. Deleting first lets it run on a full Redis.
_FORGET_LOSS = """
local left = (redis.call('HGET', KEYS[1], ARGV[1]) or 0) - ARGV[2]
redis.call('HDEL', KEYS[1], ARGV[1])
if left > 0 then redis.call('HSET', KEYS[1], ARGV[1], left) end
"""

Entry = tuple[bytes, dict[bytes, bytes]]


def id_parts(entry_id: bytes) -> tuple[int, int]:
    milliseconds, _, sequence = entry_id.partition(b"-")
    return int(milliseconds), int(sequence or 0)


def _id_before(unix_time: float) -> bytes:
    return b"%d-%d" % (unix_time * 1000 - 1, 2**64 - 1) if unix_time >= 1 else b"0"


def _entries(reply: Any) -> list[Entry]:
    return reply[0][1] if reply else []


def _trimmed(events: int | None) -> Entry:
    return _NOT_STORED, {b"json": encode(Trimmed(events=events))}


def _warn_of_output(job: Job) -> None:
    """For a reader who starts at the oldest event kept, and may take that for the job's first."""
    state = output_state(job)
    if state.output and (state.moved or state.trimmed):
        log.warning("Job %s's earlier events are only in %s; `lookonce export` gives all", job.name, state.output.place)


class LoneCursor:
    def __init__(self, job: Job, from_start: bool, since: float | None) -> None:
        self._job = job
        newest = [] if from_start or since is not None else job.client.xrevrange(job.events_key, count=1)
        self._last = _id_before(since) if since is not None else newest[0][0] if newest else b"0"
        # What was trimmed before now is no loss to a reader who asks only for what is kept.
        self._known_trims = job.client.hmget(job.info_key, _TRIM_MARKS) if since is None else []
        if from_start:
            _warn_of_output(job)

    def read(self, block_ms: int | None) -> list[Entry]:
        client, place = self._job.client, {self._job.events_key: self._last}
        marks = self._job.info_key, _TRIM_MARKS  # read on both sides, since a full Redis refuses a transaction
        before, reply, trimmed_to = client.pipeline(False).hmget(*marks).xread(place, _COUNT).hmget(*marks).execute()
        if before != trimmed_to:
            return []
        entries = _entries(reply)
        known, self._known_trims = self._known_trims, trimmed_to
        if any(mark and mark not in known and id_parts(mark) > id_parts(self._last) for mark in trimmed_to):
            return [_trimmed(None), *entries]
        if not entries and block_ms:
            return _entries(client.xread(place, _COUNT, block_ms))
        return entries

    def report(self, handled: list[Entry], held: list[Entry]) -> None:
        self._last = handled[-1][0] or self._last if handled else self._last

    def settled(self) -> bool:
        return True

    def close(self) -> None:
        pass


class GroupCursor:
    def __init__(self, job: Job, group: str, since: float | None) -> None:
        self._job, self._client, self._place = job, job.client, (job.events_key, group)
        self._member, self._start = secrets.token_hex(8), _id_before(since or 0)
        self._claim_from, self._lost = b"0-0", 0
        self._last_count, self._fetched_at = 1, 0.0
        groups = (
            job.client.xinfo_groups(job.events_key) if since is not None and job.client.exists(job.events_key) else []
        )
        if any(existing["name"] == group.encode() for existing in groups):
            log.info("Group %s exists, so it carries on from its own place and not from the time given", group)

    def read(self, block_ms: int | None) -> list[Entry]:
        """Takes more while it gets through them quickly, so that a slow member leaves the rest to the others."""
        quick = time.monotonic() - self._fetched_at < REPORT_SECONDS
        count = min(_COUNT, 2 * self._last_count) if quick else max(1, self._last_count // 4)
        try:
            entries = self._fetch(count, block_ms)
        except ResponseError as error:
            if "NOGROUP" not in str(error) and not str(error).startswith("UNBLOCKED"):
                raise
            if self._create():  # it is new, or Redis has lost it
                return self.read(block_ms)
            time.sleep(REPORT_SECONDS)
            return []
        self._last_count, self._fetched_at = max(1, len(entries)), time.monotonic()
        return entries

    def _fetch(self, count: int, block_ms: int | None) -> list[Entry]:
        key, group = self._place
        steps = self._client.pipeline(transaction=False).hget(self._job.info_key, self._job.lost_field(group))
        steps.xautoclaim(key, group, self._member, TAKE_OVER_MS, self._claim_from, count)
        lost, (self._claim_from, abandoned, *_) = steps.execute()
        self._lost = int(lost or 0)
        entries = [_trimmed(self._lost)] * bool(self._lost) + [entry for entry in abandoned if entry[1]]
        if entries or self._claim_from != b"0-0":
            return entries
        return _entries(self._client.xreadgroup(group, self._member, {key: ">"}, count, block_ms))

    def _create(self) -> bool:
        """False while there is no such job, or Redis is full."""
        if not self._job.exists():
            return False
        try:
            self._client.xgroup_create(*self._place, id=self._start, mkstream=True)
            _warn_of_output(self._job)
        except OutOfMemoryError:
            return False
        except ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise
        return True

    def report(self, handled: list[Entry], held: list[Entry]) -> None:
        """Acknowledge what was handled, and show that the rest is in the hands of a member who is alive."""
        if ids := [entry_id for entry_id, _ in handled if entry_id]:
            self._client.xack(*self._place, *ids)
        if handled and not handled[0][0]:
            self._client.eval(_FORGET_LOSS, 1, self._job.info_key, self._job.lost_field(self._place[1]), self._lost)
        if ids := [entry_id for entry_id, _ in held if entry_id]:
            with suppress(ResponseError):  # the group is gone, which the next read mends
                self._client.xclaim(*self._place, self._member, 0, ids, justid=True)

    def settled(self) -> bool:
        """Whether no member, dead or alive, still holds an event."""
        with suppress(ResponseError):  # the group is yet to be made
            return not self._client.xpending(*self._place)["pending"]
        return False

    def close(self) -> None:
        """Hand what was fetched but not handled to the next member at once, by making it look long abandoned."""
        with suppress(RedisError):  # then it is taken over in the ordinary way
            held = self._client.xpending_range(*self._place, "-", "+", 2 * _COUNT, self._member)
            if held:
                ids = [entry["message_id"] for entry in held]
                self._client.xclaim(*self._place, self._member, 0, ids, idle=TAKE_OVER_MS, justid=True)
            else:
                self._client.xgroup_delconsumer(*self._place, self._member)
