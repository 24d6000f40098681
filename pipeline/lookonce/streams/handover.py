"""The archiver's dealings with Redis: reading every event, and trimming the files' events that the output holds.

Each read leaves a new random mark in `info`, and the next read or trim first looks for it. If it is there, Redis still
has all that was read. If not, it has rolled back, and ids that were read may come to stand for other events.
"""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from redis.exceptions import RedisError, ResponseError

from lookonce.errors import UnfinishedError
from lookonce.streams.job import Job
from lookonce.streams.output import BATCH, STATE_FIELDS, Batch, Output, OutputState, start_reading
from lookonce.streams.retention import LUA_BEFORE
from lookonce.streams.writer import will_pass

# Keys: lease, info, events, files. Arguments: the lease's token and the last mark, then each script's own.
# A lapsed lease will do, since a full Redis may be what keeps it from being taken again.
_FENCE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return {'taken'} end
if not holder and redis.call('HEXISTS', KEYS[2], 'format') == 0 then return {'lapsed'} end
local marked = redis.call('HGET', KEYS[2], 'reading') == ARGV[2]
"""
# Redis checks its memory only at a script's first write, and always allows deleting.
_MARK = f"""{_FENCE}
local full = type(redis.pcall('HSET', KEYS[2], 'reading', ARGV[3])) == 'table'
if full then
  redis.call('HDEL', KEYS[2], 'reading')
  redis.call('HSET', KEYS[2], 'reading', ARGV[3])
end
local state = redis.call('HMGET', KEYS[2], unpack(ARGV, 4))
return {{marked and 'ok' or 'rewind', full and 1 or 0, state}}
"""
# Its arguments: the output, the id up to which that has everything, the newest time to trim, and whether any of those
# events may be a camera's. Then they must be looked at one by one, and `swept` says how far that has got.
_RELEASE = f"""{LUA_BEFORE}{_FENCE}
if not marked then return {{'ok'}} end
redis.call('HDEL', KEYS[2], 'archived')
redis.call('HSET', KEYS[2], 'output', ARGV[3], 'archived', ARGV[4])
if redis.call('EXISTS', KEYS[3], KEYS[4]) < 2 then return {{'ok'}} end
local first, last = redis.call('XRANGE', KEYS[3], '-', '+', 'COUNT', 1)[1], ARGV[4]
if not first then return {{'ok'}} end
local function stop_at(id, exclusive)
  if last and not before(last, id) then
    -- Asked for what comes before its first entry, Redis would walk the whole stream.
    local entry = not before(id, first[1]) and redis.call('XREVRANGE', KEYS[3], exclusive .. id, '-', 'COUNT', 1)[1]
    last = entry and entry[1]
  end
end
stop_at(last, '')
stop_at(ARGV[5] .. '-0', '(')
local ended = redis.call('HGET', KEYS[2], 'ended')
if ended then stop_at(ended, '(') end
for _, group in ipairs(redis.call('XINFO', 'GROUPS', KEYS[3])) do
  stop_at(group[8], '')
  if group[6] > 0 then stop_at(redis.call('XPENDING', KEYS[3], group[2])[2], '(') end
end
if not last then return {{'ok'}} end
if ARGV[6] == '0' then
  local ms, seq = string.match(last, '(%d+)-(%d+)')
  redis.call('XTRIM', KEYS[3], 'MINID', ms .. '-' .. (seq + 1))
  redis.call('HSET', KEYS[2], 'moved', last)
  return {{'ok'}}
end
local swept = redis.call('HGET', KEYS[2], 'swept') or '0-0'
local entries, ids = redis.call('XRANGE', KEYS[3], '(' .. swept, last, 'COUNT', {BATCH}), {{}}
if #entries == 0 then return {{'ok'}} end
for _, entry in ipairs(entries) do
  if redis.call('HEXISTS', KEYS[4], entry[2][2]) == 1 then ids[#ids + 1] = entry[1] end
end
if #ids > 0 then
  redis.call('XDEL', KEYS[3], unpack(ids))
  redis.call('HSET', KEYS[2], 'moved', ids[#ids])
end
redis.call('HSET', KEYS[2], 'swept', entries[#entries][1])
return {{#entries == {BATCH} and 'more' or 'ok'}}
"""


class AwayError(UnfinishedError):
    """Redis can't be used just now."""


class Handover:
    def __init__(self, job: Job, lease_token: str) -> None:
        self.now = 0.0  # by Redis's clock, at the last read
        self._job, self._token, self._mark, self._full = job, lease_token, "none", False
        self._keys = job.lease_key, job.info_key, job.events_key, job.files_key

    def read(self, after: bytes) -> Batch | OutputState:
        """The next events. At first, and after a rollback, the state instead: reading must start again from that."""
        mark, steps = secrets.token_hex(8), start_reading(self._job, after)
        steps.eval(_MARK, 4, *self._keys, self._token, self._mark, mark, *STATE_FIELDS).time()
        entries, reply, (seconds, microseconds) = steps.execute()
        verdict, full, state = self._checked(reply)
        self._mark, self._full, self.now = mark, bool(full), int(seconds) + int(microseconds) / 1e6
        return Batch.of(entries, after) if verdict == b"ok" else OutputState.of(state)

    def rewind(self) -> None:
        """Make the next read give the state."""
        self._mark = "none"

    def release(self, output: Output, archived: bytes, among_cameras: bool, grace_seconds: float) -> None:
        """Record what the output holds, and trim the files' events in it that are older and that no group needs."""
        newest_ms = int((self.now - grace_seconds) * 1000) if grace_seconds else 2**52
        arguments = self._token, self._mark, msgspec.json.encode(output), archived, newest_ms, int(among_cameras)
        while self._checked(self._job.client.eval(_RELEASE, 4, *self._keys, *arguments)) == [b"more"]:
            pass

    def room(self) -> float:
        """The bytes that Redis may still take."""
        if self._full:
            return 0
        with suppress(ResponseError):  # a user who may not run INFO
            memory = self._job.client.info("memory")
            if memory.get("maxmemory"):
                return float(memory["maxmemory"] - memory["used_memory"])
        return math.inf

    def _checked(self, reply: list[Any]) -> list[Any]:
        if reply == [b"taken"]:
            raise UnfinishedError(f"another runner has taken over job {self._job.name}")
        if reply == [b"lapsed"]:
            raise AwayError(f"the lease on job {self._job.name} has lapsed")
        return reply


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        cause = str(error).rpartition("caused error: ")[2]  # a pipeline's error quotes the command
        raise (AwayError if will_pass(error) else UnfinishedError)(f"cannot archive from Redis: {cause}") from None
