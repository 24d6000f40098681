"""Where the threads that read sources hand their events to the one that makes batches."""

import threading
import time

from lookonce import metrics
from lookonce.batching import BatchLimit, FrameQueue, Item
from lookonce.sources import FILES

_BLOCKED_SECONDS = 2.0  # with no batch taken for this long, the trouble is further on, as when Redis is away


class StoppedError(Exception):
    pass


class Intake:
    def __init__(self, batch_size: int, tally: metrics.Tally) -> None:
        self.stopped = False
        self._queue, self._limit, self._tally = FrameQueue(batch_size), BatchLimit(batch_size), tally
        lock = threading.Lock()
        self._has_items, self._has_room = threading.Condition(lock), threading.Condition(lock)
        self._files = self._cameras = 0  # that may yet put something
        self._taken_at = time.monotonic()
        self._files_paused = False

    def pause_files(self, paused: bool) -> None:
        with self._has_room:
            if self._files_paused and not paused:
                self._has_room.notify_all()
            self._files_paused = paused

    def expect(self, files: int = 0, cameras: int = 0) -> None:
        with self._has_items:
            self._files, self._cameras = self._files + files, self._cameras + cameras
            if not self._files:
                self._has_items.notify()

    def stop(self) -> None:
        with self._has_items:
            self.stopped = True
            self._has_items.notify_all()
            self._has_room.notify_all()

    @property
    def exhausted(self) -> bool:
        with self._has_items:
            return not self._queue and (self.stopped or not self._files + self._cameras)

    def take(self, timeout: float) -> list[Item]:
        with self._has_items:
            size = self._limit.next_size(time.monotonic() - self._taken_at, live=self._cameras > 0)
            if not self._queue:
                self._has_items.wait(timeout)
            while self._files and not self.stopped and (wait := self._queue.wait_seconds(time.monotonic())):
                self._has_items.wait(wait)
            self._taken_at = time.monotonic()
            for camera in self._queue.drop_stale(self._taken_at):
                self._tally.add(metrics.DROPPED, camera, "overload")
            items = self._queue.take(size)
            self._limit.note_taken(sum(item.needs_network for item in items))
            self._has_room.notify_all()
        return items

    def put(self, item: Item, cancelled: threading.Event | None = None, patience: float = 0.0) -> None:
        """Wait for room. A camera's frame waits only for its `patience`, and then takes an older one's place."""
        source = item.event.source
        with self._has_items:
            if patience:
                self._has_room.wait_for(lambda: not self._queue.would_drop(source), patience)
            self._has_room.wait_for(lambda: self._admits(item) or item.last or self.stopped)
            if self.stopped or (cancelled and cancelled.is_set()):
                raise StoppedError
            first, now = not self._queue, time.monotonic()
            if item.scaled:
                self._tally.add(metrics.DECODED, source if item.live else FILES)
            if self._queue.put(item):
                reason = "blocked" if now > self._taken_at + _BLOCKED_SECONDS else "overload"
                self._tally.add(metrics.DROPPED, source, reason)
            if first or not self._queue.wait_seconds(now):
                self._has_items.notify()

    def _admits(self, item: Item) -> bool:
        return self._queue.has_room(item) and (item.live or not self._files_paused)
