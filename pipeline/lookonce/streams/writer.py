"""The one way that events get into a job's stream."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from redis.exceptions import OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from lookonce.errors import UnfinishedError
from lookonce.events import End, JobEnd, SourceEvent, encode
from lookonce.streams.connection import OUTAGES
from lookonce.streams.job import Job, Progress
from lookonce.streams.lease import LEASE_SECONDS
from lookonce.tasks import Restart

_CHECK_LEASE = """
local holder = redis.call('GET', KEYS[3])
if holder ~= ARGV[1] then return holder and 'taken' or 'lapsed' end
"""
# After the lease's token come runs of one source's events: source, epoch, first seq, count, new progress, events.
# Redis checks its memory only at a script's first write, so a run is stored whole or not at all.
_WRITE = f"""{_CHECK_LEASE}
local at = 2
while at <= #ARGV do
  local source, epoch, first, count = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
  local expected = 0
  local stored = redis.call('HGET', KEYS[2], source)
  if stored then
    stored = cjson.decode(stored)
    if stored.epoch > epoch or (stored.epoch == epoch and stored.status) then expected = math.huge
    elseif stored.epoch == epoch then expected = stored.seq end
  end
  if first > expected then return 'gap' end
  if first + count > expected then
    for seq = expected, first + count - 1 do
      redis.call('XADD', KEYS[1], '*', 'source', source, 'json', ARGV[at + 5 + seq - first])
    end
    redis.call('HSET', KEYS[2], source, ARGV[at + 4])
  end
  at = at + 5 + count
end
return 'ok'
"""
_END_JOB = f"""{_CHECK_LEASE}
if redis.call('HEXISTS', KEYS[2], 'ended') == 0 then
  redis.call('HSET', KEYS[2], 'ended', redis.call('XADD', KEYS[1], '*', 'source', '', 'json', ARGV[2]))
end
return 'ok'
"""
_RETRY_SECONDS = 0.2


class GapError(UnfinishedError):
    """Redis holds less than was written to it, so the writer must go back to what is stored."""


class Writer:
    def __init__(self, job: Job, lease_token: str) -> None:
        self._job, self._token = job, lease_token
        self._write, self._end_job = job.client.register_script(_WRITE), job.client.register_script(_END_JOB)

    def write(
        self,
        events: Sequence[SourceEvent],
        memories: Mapping[str, bytes] | None = None,
        restarts: Mapping[str, Restart] | None = None,
    ) -> None:
        """Store the events with their sources' progress, skipping any that are stored already.

        Each source's events must be consecutive and in order. This waits for as long as Redis is away or full.
        """
        arguments: list[str | int | bytes] = [self._token]
        by_source = sorted(events, key=lambda event: event.source)
        for (source, epoch), group in groupby(by_source, key=lambda event: (event.source, event.epoch)):
            run = list(group)
            if [event.seq for event in run] != list(range(run[0].seq, run[0].seq + len(run))):
                raise ValueError(f"the events of {source} are not consecutive")
            progress = Progress(epoch, run[-1].seq + 1)
            if isinstance(run[-1], End):
                progress.status, progress.error = run[-1].status, run[-1].error
            else:
                progress.memory, progress.restart = (memories or {}).get(source), (restarts or {}).get(source)
            arguments += [source, epoch, run[0].seq, len(run), encode(progress), *map(encode, run)]

        job = self._job
        while True:
            try:
                if self._stored(self._write([job.events_key, job.progress_key, job.lease_key], arguments)):
                    return
            except RedisError as error:
                if not will_pass(error):
                    raise UnfinishedError(f"Redis refused the events: {error}") from None
            time.sleep(_RETRY_SECONDS)

    def sees_lease(self, seconds: float) -> bool:
        """Whether it finds, within that time, a Redis where the job has a runner."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(RedisError):
                if self._job.client.exists(self._job.lease_key):
                    return True
            time.sleep(_RETRY_SECONDS)
        return False

    def recall(self, event: SourceEvent) -> bytes | None:
        """The memory that was stored with the event before this one."""
        while True:
            with suppress(*OUTAGES):
                stored = self._job.progress([event.source]).get(event.source)
                if not stored or stored.seq != event.seq:
                    raise GapError(f"the stored events of {event.source} changed while it was resuming")
                return stored.memory
            time.sleep(_RETRY_SECONDS)

    def end_job(self) -> None:
        """Write `job_end`, unless the job has ended already."""
        keys = [self._job.events_key, self._job.info_key, self._job.lease_key]
        deadline = time.monotonic() + LEASE_SECONDS
        while not self._stored(self._end_job(keys, [self._token, encode(JobEnd())])):
            if time.monotonic() > deadline:
                raise UnfinishedError(f"the lease on job {self._job.name} has lapsed")
            time.sleep(_RETRY_SECONDS)

    def _stored(self, reply: bytes) -> bool:
        """False while the lease has lapsed, which its holder will mend."""
        if reply == b"taken":
            raise UnfinishedError(f"another runner has taken over job {self._job.name}")
        if reply == b"gap":
            raise GapError("Redis has lost its latest events")
        return reply == b"ok"


def will_pass(error: RedisError) -> bool:
    if isinstance(error, (*OUTAGES, OutOfMemoryError, ReadOnlyError)):
        return True
    return isinstance(error, ResponseError) and any(code in str(error) for code in ("OOM ", "MISCONF", "BUSY "))
