"""Dropping cameras' old events."""

from lookonce.streams.job import Job

_STEP = 5000
# Trimming can only cut off a stream's start, where a file's events may be. Returns the last id that it looked at.
_DELETE_CAMERA_EVENTS = """
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3])
for _, entry in ipairs(entries) do
  if redis.call('HEXISTS', KEYS[2], entry[2][2]) == 0 then redis.call('XDEL', KEYS[1], entry[1]) end
end
return #entries > 0 and entries[#entries][1]
"""


class Retention:
    def __init__(self, job: Job, seconds: float) -> None:
        self._job, self._seconds = job, seconds
        self._start = b"-"

    def trim(self) -> None:
        """Drop the cameras' events that are old enough and that every consumer group has acknowledged."""
        client, events, files = self._job.client, self._job.events_key, self._job.files_key
        if not client.exists(events):
            return
        needed_from = [int((client.time()[0] - self._seconds) * 1000)]
        for group in client.xinfo_groups(events):
            unacknowledged = client.xpending(events, group["name"])["min"]
            needed_from.append(int((unacknowledged or group["last-delivered-id"]).partition(b"-")[0]))
        keep_from = max(1, min(needed_from))
        if not client.exists(files):
            client.xtrim(events, minid=keep_from, approximate=False)
            return
        for _ in range(20):  # so that a long backlog doesn't hold the supervisor up
            last = client.eval(_DELETE_CAMERA_EVENTS, 2, events, files, self._start, keep_from - 1, _STEP)
            if not last:
                break
            self._start = b"(" + last
