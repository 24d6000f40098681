"""Many sources decoded on threads into one queue of frames at network size. PyAV releases the GIL."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from queue import SimpleQueue

from lookonce import metrics
from lookonce.batching import BurstPacer, FrameQueue, Item
from lookonce.errors import BadMediaError, LookonceError
from lookonce.events import End, Frame, SourceDown, SourceUp, Status
from lookonce.placement import Batch, Canvas, stack
from lookonce.sources import FILES, Source
from lookonce.tasks import Task
from lookonce.video.clock import Sampler
from lookonce.video.pictures import Picture, Scaler
from lookonce.video.reader import read_pictures

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 4.0


class _StoppedError(Exception):
    pass


class Decoding:
    def __init__(
        self,
        canvas: Canvas,
        batch_size: int,
        file_threads: int,
        keeps_picture: Callable[[str], bool] = lambda source: False,
        gpu: int | None = None,
    ) -> None:
        """With a `gpu`, that card decodes what it can, and those frames stay on it."""
        self._gpu = gpu
        self.tally = metrics.Tally()
        self.unfinished: SimpleQueue[tuple[str, str]] = SimpleQueue()  # files that got no end, and why
        self._canvas, self._batch_size, self._keeps_picture = canvas, batch_size, keeps_picture
        self._queue = FrameQueue(batch_size)
        lock = threading.Lock()
        self._has_items, self._has_room = threading.Condition(lock), threading.Condition(lock)
        self._stopped = threading.Event()
        self._waiting_files: SimpleQueue[Task | None] = SimpleQueue()
        self._open_tasks = 0
        self._next_batch_size = 1  # so that the first result comes quickly
        self._file_threads = file_threads
        for _ in range(file_threads):
            _start(self._read_files)

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            with self._has_items:
                self._open_tasks += 1
            if task.source.live:
                _start(self._read_camera, task)
            else:
                self._waiting_files.put(task)

    def stop(self) -> None:
        """Read no more. What is already queued can still be taken."""
        with self._has_items:
            self._stopped.set()
            self._has_items.notify_all()
            self._has_room.notify_all()
        for _ in range(self._file_threads):
            self._waiting_files.put(None)

    @property
    def exhausted(self) -> bool:
        """Whether nothing more will come unless tasks are added."""
        with self._has_items:
            return not self._queue and (self._stopped.is_set() or not self._open_tasks)

    def take(self, timeout: float) -> tuple[list[Item], Batch]:
        """The next events, in order for each source, and the pixels of the frames among them. May be empty."""
        with self._has_items:
            if not self._queue:
                self._has_items.wait(timeout)
            while (
                self._open_tasks and not self._stopped.is_set() and (wait := self._queue.wait_seconds(time.monotonic()))
            ):
                self._has_items.wait(wait)
            items = self._queue.take(self._next_batch_size)
            self._has_room.notify_all()
        if items:
            self._next_batch_size = self._batch_size
        return items, stack([item.scaled for item in items if item.scaled])

    def _scaler(self) -> Scaler:
        if self._gpu is None:
            return Scaler(self._canvas)
        from lookonce.video.gpu_scaler import GpuScaler  # with torch, which a CPU decoder does without

        return GpuScaler(self._canvas, self._gpu)

    def _put(self, item: Item, patience: float = 0.0) -> None:
        with self._has_items:
            if patience:
                self._has_room.wait_for(lambda: not self._queue.would_drop(item.event.source), patience)
            self._has_room.wait_for(lambda: self._queue.has_room(item) or self._stopped.is_set())
            if self._stopped.is_set():
                raise _StoppedError
            first = not self._queue
            dropped = self._queue.put(item)
            if first or not self._queue.wait_seconds(time.monotonic()):
                self._has_items.notify()
        if item.scaled:
            self.tally.add(metrics.DECODED, item.event.source if item.live else FILES)
        if dropped:
            self.tally.add(metrics.DROPPED, item.event.source, "overload")

    def _frames(self, source: Source, scale: Scaler, skip: int = 0) -> Iterator[tuple[Frame, Item]]:
        started = time.monotonic()
        for picture in islice(self._sampled(source), skip, None):
            decoded_at, (width, height) = time.monotonic(), picture.size
            event = Frame(
                source=source.name,
                frame=picture.index,
                pts_s=round(picture.pts_s, 6),
                received_at=round(time.time(), 3) if source.live else None,
                width=width,
                height=height,
            )
            kept = picture if self._keeps_picture(source.name) else None
            item = Item(event, source.live, decoded_at, scale(picture), picture.share_read, kept, source.rules)
            if not source.live:  # a camera's would be mostly the wait for its next frame
                self.tally.add(metrics.STAGE, "decode", amount=decoded_at - started)
            self.tally.add(metrics.STAGE, "scale", amount=time.monotonic() - decoded_at)
            yield event, item
            started = time.monotonic()

    def _sampled(self, source: Source) -> Iterator[Picture]:
        sampler = Sampler(source.fps)
        for picture in read_pictures(source, self._gpu):
            if self._stopped.is_set():
                raise _StoppedError
            if sampler.takes(picture.pts_s):
                yield picture

    def _read_files(self) -> None:
        scale = self._scaler()
        while (task := self._waiting_files.get()) and not self._stopped.is_set():
            try:
                self._read_file(task, scale)
            except _StoppedError:
                return
            except Exception as error:
                self.unfinished.put((task.source.name, _cause(error)))
            with self._has_items:
                self._open_tasks -= 1
                if not self._open_tasks:
                    self._has_items.notify()

    def _read_file(self, task: Task, scale: Scaler) -> None:
        seq, problem = task.seq, task.give_up
        try:
            for event, item in () if problem else self._frames(task.source, scale, skip=task.seq):
                event.seq = seq
                # The last crash came within the few batches that can be on their way at once.
                if task.careful and seq < task.seq + 4 * self._batch_size:
                    item.stored = threading.Event()
                self._put(item)
                if item.stored:
                    item.stored.wait()
                seq += 1
        except BadMediaError as error:
            problem = str(error)
        status: Status = "ok" if not problem else "partial" if seq else "failed"
        end = End(source=task.source.name, seq=seq, frames=seq, status=status, error=problem)
        self._put(Item(end, False, time.monotonic(), rules=task.source.rules))

    def _read_camera(self, task: Task) -> None:
        """Each connection is an epoch, from `source_up` to `source_down`. For a camera, every end means reconnect."""
        name, epoch, scale = task.source.name, task.epoch, self._scaler()
        delay, reported_down = _FIRST_RETRY_SECONDS, False
        self.tally.add(metrics.RECONNECTS, name, amount=0)
        self.tally.add(metrics.DROPPED, name, "overload", amount=0)
        try:
            while True:
                epoch, up, cause = max(epoch + 1, int(time.time() * 1000)), False, "closed its stream"
                pacer = BurstPacer()
                try:
                    for event, item in self._frames(task.source, scale):
                        if not up:
                            up, delay, reported_down = True, _FIRST_RETRY_SECONDS, False
                            self.tally.add(metrics.SOURCE_UP, name, amount=1)
                            self._put(Item(SourceUp(source=name, epoch=epoch), True, time.monotonic()))
                        event.epoch = epoch
                        self._put(item, pacer.wait_seconds(event.pts_s, time.monotonic()))
                except _StoppedError:
                    return
                except Exception as error:
                    cause = _cause(error)
                if not reported_down:
                    reported_down = True
                    self.tally.add(metrics.SOURCE_UP, name, amount=0)
                    self._put(
                        Item(
                            SourceDown(source=name, epoch=epoch, error=cause),
                            True,
                            time.monotonic(),
                            rules=task.source.rules,
                        )
                    )
                if self._stopped.wait(delay * random.uniform(0.5, 1)):
                    return
                delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
                self.tally.add(metrics.RECONNECTS, name)
        except _StoppedError:
            return


def _cause(error: Exception) -> str:
    """Only our own messages are known to hold no password."""
    return str(error) if isinstance(error, LookonceError) else f"met an unexpected {type(error).__name__}"


def _start(work: Callable[..., None], *arguments: object) -> None:
    # A daemon, because a read from a silent camera can't be interrupted.
    threading.Thread(target=work, args=arguments, daemon=True).start()
