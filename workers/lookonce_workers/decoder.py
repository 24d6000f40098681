"""The decoder actor: hosts many sources, and sends their frames through inference to its publisher."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from lookonce import metrics
from lookonce.batching import Item, Parcel
from lookonce.events import Frame, SourceEvent
from lookonce.placement import Batch, Canvas
from lookonce.sources import FILES
from lookonce.splitting import Cut, PieceRead
from lookonce.tasks import Task, is_piece
from lookonce_workers.inference import Device, Inference
from lookonce_workers.publisher import Receipt

if TYPE_CHECKING:
    from lookonce.config import ModelConfig
    from lookonce.models.model import Model

# One batch computes while the next is on its way. More would only make a camera's frames older.
BATCHES_IN_FLIGHT = 2


class Orders(NamedTuple):
    """What holds for every decoder just now."""

    stop: bool
    pause_files: bool
    wants_cuts: bool
    watched: list[str]  # by the live view


@dataclass
class Report:
    """What has happened since the last one."""

    notices: list[SourceEvent] = field(default_factory=list)  # stored events other than frames
    reached: dict[str, tuple[int, float]] = field(default_factory=dict)  # each file's frames, and the share of it
    handovers: list[Cut | PieceRead] = field(default_factory=list)
    pictures: dict[str, bytes] = field(default_factory=dict)
    unfinished: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    numbers: metrics.Numbers = field(default_factory=dict)
    failure: BaseException | None = None  # after which nothing more is sent
    drained: bool = False


class Decoder:
    def __init__(self, canvas: Canvas, file_threads: int, inference: Any, publisher: Any) -> None:
        from lookonce.decoding import Decoding  # here, so that the supervisor never loads FFmpeg
        from lookonce.video.previews import Previews

        self._inference, self._publisher = inference, publisher
        self._report, self._lock = Report(), threading.Lock()
        self._free_slots = threading.Semaphore(BATCHES_IN_FLIGHT)
        self._in_flight: SimpleQueue[tuple[list[Item], Callable[[], Receipt]] | None] = SimpleQueue()
        self._stopping = False
        self._previews = Previews()
        self._create = partial(Decoding, canvas, file_threads=file_threads, keeps_picture=self._previews.wants)

    def start(self, device: Device, publisher_ready: None) -> Device:
        self._decoding = self._create(device.batch_size, gpu=device.decoding_gpu)
        for work in (self._send, self._collect):
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
        return device

    def exchange(self, tasks: list[Task], orders: Orders) -> Report:
        self._decoding.wants_cuts = orders.wants_cuts
        self._decoding.pause_files(orders.pause_files)
        self._decoding.add(tasks)
        if orders.stop and not self._stopping:
            self._decoding.stop()
            self._stopping = True
        with self._lock:
            report, self._report = self._report, Report()
            report.numbers = self._decoding.tally.drain()
        report.pictures = self._previews.exchange(orders.watched)
        while not self._decoding.unfinished.empty():
            report.unfinished.append(self._decoding.unfinished.get())
        return report

    def _send(self) -> None:
        """A batch is formed only once there is a slot for it, so that it holds the freshest frames."""
        while not (self._stopping and self._decoding.exhausted):
            self._free_slots.acquire()
            items, batch = self._decoding.take(timeout=0.2)
            if not items:
                self._free_slots.release()
                continue
            parcel = Parcel.of([item for item in items if not item.handover])
            self._in_flight.put((items, self._dispatch(parcel, batch)))
        self._in_flight.put(None)

    def _dispatch(self, parcel: Parcel, batch: Batch) -> Callable[[], Receipt]:
        """Send a batch on its way. The functions returned are called in order, and each waits until it is stored."""
        receipt = self._publisher.publish.remote(parcel, self._inference.detect.remote(batch))
        return lambda: ray.get(receipt)

    def _collect(self) -> None:
        while sent := self._in_flight.get():
            items, wait = sent
            receipt = wait()
            self._free_slots.release()
            with self._lock:
                self._decoding.tally.merge(receipt.numbers)
                self._report.warnings += receipt.warnings
                for item in items:
                    self._note_stored(item)
            for item, frame in zip((item for item in items if item.picture), receipt.shown, strict=True):
                assert item.picture
                assert isinstance(frame, Frame)
                self._previews.offer(frame, item.picture, item.rules)
        with self._lock:
            self._report.drained = True

    def _note_stored(self, item: Item) -> None:
        if item.handover:
            self._report.handovers.append(item.handover)
        if item.handover or is_piece(item.event.source):
            return
        if not isinstance(item.event, Frame):
            self._report.notices.append(item.event)
            return
        if item.stored:
            item.stored.set()
        source = item.event.source
        self._decoding.tally.add(
            metrics.LATENCY, source if item.live else FILES, amount=time.monotonic() - item.queued_at
        )
        if not item.live:
            self._report.reached[source] = item.event.seq + 1, item.share_read

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            with self._lock:
                self._report.failure = root_cause(error)


class GpuDecoder(Decoder):
    """A decoder that runs the network itself, since frames that NVDEC leaves on the card can't leave the process."""

    def __init__(self, model: "Model", config: "ModelConfig", threads: int, file_threads: int, publisher: Any) -> None:
        super().__init__(model.canvas, file_threads, Inference(model, config, threads), publisher)

    def start_when_ready(self, publisher_ready: None) -> Device:
        return self.start(self._inference.ready(), publisher_ready)

    def _dispatch(self, parcel: Parcel, batch: Batch) -> Callable[[], Receipt]:
        inferred = self._inference.submit(batch)
        return lambda: ray.get(self._publisher.publish.remote(parcel, inferred.result()))


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return error
