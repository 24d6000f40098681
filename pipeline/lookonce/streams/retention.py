"""Dropping cameras' old events, and how far behind each consumer group is."""

import time
from collections import Counter
from typing import NamedTuple

from lookonce.streams.cursors import id_parts
from lookonce.streams.job import Job

OUTPUT = "--output"  # stands among the groups that have lost events

_STEP = 2000
_STEPS_AT_ONCE = 50  # so that a long backlog doesn't hold the supervisor up
_MOST_COUNTED = 100_000

LUA_BEFORE = """
local function before(a, b)
  local a_ms, a_seq = string.match(a, '(%d+)-(%d+)')
  local b_ms, b_seq = string.match(b, '(%d+)-(%d+)')
  return tonumber(a_ms) < tonumber(b_ms) or (a_ms == b_ms and tonumber(a_seq) < tonumber(b_seq))
end
"""
# Keys: events, files, info. Arguments: the first and last id to look at, how many, and the prefix of a loss's field.
# Returns the last id that it looked at, then each group that lost events, with their number.
_TRIM = f"""{LUA_BEFORE}
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3])
if #entries == 0 then return {{}} end
local ids, reply = {{}}, {{entries[#entries][1]}}
local has_files = redis.call('EXISTS', KEYS[2]) == 1
for _, entry in ipairs(entries) do
  if not has_files or redis.call('HEXISTS', KEYS[2], entry[2][2]) == 0 then ids[#ids + 1] = entry[1] end
end
if #ids == 0 then return reply end
local last = ids[#ids]
-- Deleting comes first, since Redis refuses a script whose first write needs memory that it hasn't got.
if has_files then redis.call('XDEL', KEYS[1], unpack(ids))
else redis.call('XTRIM', KEYS[1], 'MAXLEN', math.max(0, redis.call('XLEN', KEYS[1]) - #ids)) end
redis.call('HSET', KEYS[3], 'trimmed', last)
local archived = redis.call('HGET', KEYS[3], 'archived')
if archived and before(archived, last) then
  local lost = 0
  for _, id in ipairs(ids) do if before(archived, id) then lost = lost + 1 end end
  reply[#reply + 1] = {{'{OUTPUT}', lost}}
end
for _, group in ipairs(redis.call('XINFO', 'GROUPS', KEYS[1])) do
  local name, pending, delivered = group[2], group[6], group[8]
  local lost = pending > 0 and redis.call('XACK', KEYS[1], name, unpack(ids)) or 0
  if before(delivered, last) then
    for _, id in ipairs(ids) do if before(delivered, id) then lost = lost + 1 end end
    redis.call('XGROUP', 'SETID', KEYS[1], name, delivered) -- so that Redis stops trusting its count of entries read
  end
  if lost > 0 then
    redis.call('HINCRBY', KEYS[3], ARGV[4] .. name, lost)
    reply[#reply + 1] = {{name, lost}}
  end
end
return reply
"""
_COUNT_AFTER = "return #redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])"


class Backlog(NamedTuple):
    events: int  # not yet acknowledged
    seconds: float  # the age of the oldest of those
    needed_from_ms: int | None  # and its time by Redis's clock


def backlogs(job: Job) -> dict[str, Backlog]:
    client, events = job.client, job.events_key
    found = {}
    for group in client.xinfo_groups(events) if client.exists(events) else ():
        delivered = group["last-delivered-id"]
        steps = client.pipeline(transaction=False)  # a full Redis refuses even reads in one
        steps.xpending(events, group["name"]).xrange(events, b"(" + delivered, count=1)
        pending, following, first, length, now = steps.xrange(events, count=1).xlen(events).time().execute()
        if not following:
            unread = 0
        elif following == first:
            unread = length
        elif (unread := group.get("lag")) is None:  # Redis can't tell once entries are deleted, or before 7.0
            unread = client.eval(_COUNT_AFTER, 1, events, delivered, _MOST_COUNTED)
        oldest = pending["min"] or (following[0][0] if following else None)
        name = group["name"].decode(errors="backslashreplace")
        oldest_ms = oldest and id_parts(oldest)[0]
        seconds = max(0.0, now[0] + now[1] / 1e6 - oldest_ms / 1000) if oldest_ms else 0.0
        found[name] = Backlog(pending["pending"] + unread, seconds, oldest_ms)
    return found


class Retention:
    """Cameras' events go after `seconds` if each group and any output has them, and after `limit_seconds` anyway."""

    def __init__(self, job: Job, seconds: float, limit_seconds: float) -> None:
        self._job, self._seconds, self._limit_seconds = job, seconds, limit_seconds
        self._start = b"-"  # files' events stay, so there is no use looking at those again
        self._began = time.monotonic()

    def trim(self, behind: dict[str, Backlog]) -> Counter[str]:
        """Returns how many events each group, or `OUTPUT`, has lost by it."""
        job, lost = self._job, Counter[str]()
        seconds, microseconds = job.client.time()
        now = seconds + microseconds / 1e6
        needed_from = [backlog.needed_from_ms for backlog in behind.values() if backlog.needed_from_ms]
        limit_ms = (now - self._limit_seconds) * 1000
        keep_from = max(min([(now - self._seconds) * 1000, *needed_from]), limit_ms, 1)
        last: int | bytes = int(keep_from) - 1
        archived = job.client.hget(job.info_key, "archived")
        if archived and id_parts(archived)[0] < keep_from:
            # Time in which no runner was there to archive doesn't count against the output.
            overdue = id_parts(archived)[0] < limit_ms and time.monotonic() - self._began > self._limit_seconds
            last = int(limit_ms) if overdue else archived
        for _ in range(_STEPS_AT_ONCE):
            arguments = self._start, last, _STEP, job.lost_field("")
            reply = job.client.eval(_TRIM, 3, job.events_key, job.files_key, job.info_key, *arguments)
            if not reply:
                break
            self._start = b"(" + reply[0]
            lost.update({name.decode(errors="backslashreplace"): count for name, count in reply[1:]})
        return lost
