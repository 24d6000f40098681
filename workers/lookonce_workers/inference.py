"""The inference actor: one for each device."""

import os
import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lookonce.detections import BatchDetections
from lookonce.placement import Batch

if TYPE_CHECKING:
    from lookonce.config import ModelConfig
    from lookonce.models.model import Model
    from lookonce.predictor import Predictor


class Device(NamedTuple):
    hardware: str
    batch_size: int


class Inferred(NamedTuple):
    found: BatchDetections
    # The size and seconds of the batch that it was part of. Only one part of a batch carries them.
    timing: tuple[int, float] | None


class Inference:
    """Calls that wait together, from any decoder, run as one batch."""

    def __init__(self, model: "Model", config: "ModelConfig", threads: int) -> None:
        self._device: Future[Device] = Future()
        self._waiting: SimpleQueue[tuple[Batch, Future[Inferred]]] = SimpleQueue()
        # One thread does all the computing, because each would get an OpenMP pool of its own.
        threading.Thread(target=self._serve, args=(model, config, threads), daemon=True).start()

    def ready(self) -> Device:
        return self._device.result()

    def detect(self, batch: Batch) -> Inferred:
        self.ready()
        result: Future[Inferred] = Future()
        self._waiting.put((batch, result))
        return result.result()

    def _serve(self, model: "Model", config: "ModelConfig", threads: int) -> None:
        try:
            predictor = _load(model, config, threads)
        except Exception as error:
            self._device.set_exception(error)
            return
        self._device.set_result(Device(predictor.hardware, predictor.batch_size))
        held = None
        while True:
            calls, held = [held or self._waiting.get()], None
            while not held and not self._waiting.empty():
                calls.append(self._waiting.get())
                if sum(len(batch.placements) for batch, _ in calls) > predictor.batch_size:
                    held = calls.pop()
            _answer(predictor, calls)


def _load(model: "Model", config: "ModelConfig", threads: int) -> "Predictor":
    os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it to 1; without it, torch counts the physical cores
    import torch

    from lookonce.predictor import Predictor

    torch.set_num_threads(min(threads, torch.get_num_threads()))
    return Predictor(model, config)


def _answer(predictor: "Predictor", calls: list[tuple[Batch, Future[Inferred]]]) -> None:
    started = time.monotonic()
    placements = [placement for batch, _ in calls for placement in batch.placements]
    try:
        pixels = np.concatenate([batch.pixels for batch, _ in calls]) if calls[1:] else calls[0][0].pixels
        found = predictor(Batch(pixels, placements))
    except Exception as error:
        for _, result in calls:
            result.set_exception(error)
        return
    start, timing = 0, (len(placements), time.monotonic() - started) if placements else None
    for batch, result in calls:
        result.set_result(Inferred(found.pictures(start, start + len(batch.placements)), timing))
        start, timing = start + len(batch.placements), None
