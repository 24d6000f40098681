"""Many sources decoded on threads into batches of frames at network size. PyAV releases the GIL."""

import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from queue import SimpleQueue

from lookonce import metrics
from lookonce.batching import Item
from lookonce.camera import Camera
from lookonce.errors import safe_cause
from lookonce.file_reading import FileReading
from lookonce.framing import Framer
from lookonce.intake import Intake, StoppedError
from lookonce.motion import RepeatFinder
from lookonce.placement import Batch, Canvas, stack
from lookonce.tasks import CAREFUL_BATCHES, CHANGED, Task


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
        self.tally = metrics.Tally()
        self.unfinished: SimpleQueue[tuple[str, str]] = SimpleQueue()  # files that got no end, and why
        self.wants_cuts = False  # while it does, a long file is handed back at its next bookmark
        self._drop_repeats = RepeatFinder()
        self._batch_size, self._file_threads = batch_size, file_threads
        self._intake = Intake(batch_size, self.tally)
        self._make_framer = partial(Framer, canvas, gpu, keeps_picture, self.tally)
        self._waiting_files: SimpleQueue[Task | None] = SimpleQueue()
        self._cameras: dict[str, Camera] = {}
        for _ in range(file_threads):
            threading.Thread(target=self._read_files, daemon=True).start()

    def add(self, tasks: Iterable[Task]) -> None:
        """A task for a camera that is being read changes it, or with `give_up` removes it."""
        for task in tasks:
            if task.source.live:
                self._set_camera(task)
            else:
                self._intake.expect(files=1)
                self._waiting_files.put(task)

    def pause_files(self, paused: bool) -> None:
        self._intake.pause_files(paused)

    def stop(self) -> None:
        """Read no more. What is already queued can still be taken."""
        self._intake.stop()
        for _ in range(self._file_threads):
            self._waiting_files.put(None)

    @property
    def exhausted(self) -> bool:
        """Whether nothing more will come unless tasks are added."""
        return self._intake.exhausted

    def take(self, timeout: float) -> tuple[list[Item], Batch]:
        """The next events, in order for each source, and the pixels that the network must see. May be empty."""
        items = self._intake.take(timeout)
        self._drop_repeats(items)
        batch = stack([item.scaled for item in items if item.scaled])
        return items, batch._replace(
            lowest_score=min((item.rules.lowest_score for item in items if item.rules), default=1)
        )

    def _set_camera(self, task: Task) -> None:
        source, epoch, camera = task.source, task.epoch, self._cameras.pop(task.source.name, None)
        if camera and not task.give_up and camera.source.connection == source.connection:
            camera.source, self._cameras[source.name] = source, camera
            return
        self._intake.expect(cameras=(not task.give_up) - bool(camera))
        if camera:
            epoch = max(epoch, camera.close(task.give_up or CHANGED))
        if not task.give_up:
            self._cameras[source.name] = Camera(source, epoch, self._make_framer, self._intake, self.tally)

    def _read_files(self) -> None:
        own_framer = cache(self._make_framer)
        while (task := self._waiting_files.get()) and not self._intake.stopped:
            try:
                reading = FileReading(task, own_framer, self._intake, CAREFUL_BATCHES * self._batch_size)
                if task.piece:
                    reading.read_piece(task.piece)
                else:
                    reading.read_in_order(lambda: self.wants_cuts)
            except StoppedError:
                return
            except Exception as error:
                self.unfinished.put((task.key, safe_cause(error)))
            self._intake.expect(files=-1)
