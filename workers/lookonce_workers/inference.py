"""The inference actor: one for each device."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from lookonce import metrics
from lookonce.detections import BatchDetections
from lookonce.placement import Batch

if TYPE_CHECKING:
    from lookonce.config import ModelConfig
    from lookonce.models.model import Model
    from lookonce.predictor import Predictor

_BATCHES_ON_DEVICE = 2  # one computes while the next goes up
_USAGE_SECONDS = 1.0


class Device(NamedTuple):
    hardware: str
    batch_size: int
    decoding_gpu: int | None


class Inferred(NamedTuple):
    found: BatchDetections
    numbers: metrics.Numbers  # about the batch that it was part of. Only one part of a batch carries them.
    warnings: list[str]  # for the driver to log


class _Call(NamedTuple):
    batch: Batch
    result: Future[Inferred]


class Inference:
    """Calls that wait together, from any decoder, run as one batch."""

    def __init__(self, model: "Model", config: "ModelConfig", threads: int) -> None:
        self._device: Future[Device] = Future()
        self._waiting: SimpleQueue[_Call] = SimpleQueue()
        self._started: SimpleQueue[tuple[list[_Call], float, Callable[[], BatchDetections]]] = SimpleQueue()
        self._room_on_device = threading.Semaphore(_BATCHES_ON_DEVICE)
        self._warnings: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logging.getLogger("lookonce").addHandler(QueueHandler(self._warnings))
        # One thread does all the computing, because each would get an OpenMP pool of its own.
        threading.Thread(target=self._start_batches, args=(model, config, threads), daemon=True).start()

    def ready(self) -> Device:
        return self._device.result()

    def detect(self, batch: Batch) -> Inferred:
        return self.submit(batch).result()

    def submit(self, batch: Batch) -> Future[Inferred]:
        self.ready()
        call = _Call(batch, Future())
        self._waiting.put(call)
        return call.result

    def _start_batches(self, model: "Model", config: "ModelConfig", threads: int) -> None:
        try:
            predictor, device = _load(model, config, threads)
        except Exception as error:
            self._device.set_exception(error)
            return
        threading.Thread(target=self._finish_batches, args=(predictor,), daemon=True).start()
        self._device.set_result(device)
        held = None
        while self._room_on_device.acquire():
            calls, held = [held or self._waiting.get()], None
            while not held and not self._waiting.empty():
                calls.append(self._waiting.get())
                if sum(len(call.batch.placements) for call in calls) > predictor.batch_size:
                    held = calls.pop()
            runs = [run for call in calls for run in call.batch.runs]
            placements = [placement for call in calls for placement in call.batch.placements]
            batch = Batch(runs, placements, min(call.batch.lowest_score for call in calls))
            try:
                self._started.put((calls, time.monotonic(), predictor.submit(batch)))
            except Exception as error:
                self._fail(calls, error)

    def _finish_batches(self, predictor: "Predictor") -> None:
        tally, usage_due = metrics.Tally(), 0.0
        while True:
            calls, started, collect = self._started.get()
            try:
                found, now = collect(), time.monotonic()
                usage = predictor.engine.usage() if now > usage_due else None
            except Exception as error:
                self._fail(calls, error)
                continue
            self._room_on_device.release()
            if found.counts:
                tally.add(metrics.BATCH_SIZE, amount=len(found.counts))
                tally.add(metrics.STAGE, "inference", amount=now - started)
            if usage:
                usage_due = now + _USAGE_SECONDS
                tally.add(metrics.GPU_BUSY, usage.gpu, amount=usage.busy_seconds)
                tally.add(metrics.GPU_MEMORY_USED, usage.gpu, amount=usage.used_bytes)
                tally.add(metrics.GPU_MEMORY_TOTAL, usage.gpu, amount=usage.total_bytes)
            start = 0
            for batch, result in calls:
                warnings = [self._warnings.get().getMessage() for _ in range(self._warnings.qsize())]
                result.set_result(
                    Inferred(found.pictures(start, start + len(batch.placements)), tally.drain(), warnings)
                )
                start += len(batch.placements)

    def _fail(self, calls: list[_Call], error: Exception) -> None:
        self._room_on_device.release()
        for call in calls:
            call.result.set_exception(error)


def limit_spinning() -> None:
    """Before torch loads. Beside a decoder, OpenMP's long wait for another thread can take the core that it needs."""
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def _load(model: "Model", config: "ModelConfig", threads: int) -> tuple["Predictor", Device]:
    os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it to 1; without it, torch counts the physical cores
    limit_spinning()
    import torch

    from lookonce.nvdec import decoding_gpu
    from lookonce.predictor import Predictor

    torch.set_num_threads(min(threads, torch.get_num_threads()))
    predictor = Predictor(model, config)
    gpu = decoding_gpu(config.decoder, predictor.engine.device)
    return predictor, Device(f"{predictor.engine}{'' if gpu is None else ', with NVDEC'}", predictor.batch_size, gpu)
