"""The actors that work on one device."""

from dataclasses import replace
from functools import partial
from typing import Any

import ray

from lookonce.config import ModelConfig
from lookonce.models.model import Model
from lookonce.placement import Canvas
from lookonce.splitting import Turn
from lookonce.tasks import NVDEC_THREADS, Hand, Task
from lookonce_workers.decoder import BATCHES_IN_FLIGHT, Decoder, GpuDecoder, Orders, Report
from lookonce_workers.inference import Device, Inference
from lookonce_workers.publisher import Publisher, Receipt
from lookonce_workers.slots import Slot

_CORES_PER_DECODER = 4
_MAX_DECODERS_PER_GPU = 8


class Station:
    """A slot's inference actor, which one or more lanes share."""

    def __init__(self, slot: Slot, model: "ray.ObjectRef[Model]", config: ModelConfig, canvas: Canvas) -> None:
        self.slot, self._canvas = slot, canvas
        self.lanes = max(1, min(_MAX_DECODERS_PER_GPU, slot.cores // _CORES_PER_DECODER)) if slot.gpu else 1
        self.file_threads = max(2, min(_CORES_PER_DECODER, slot.cores // self.lanes))
        options = {"num_gpus": int(bool(slot.gpu)), "max_concurrency": self.lanes * BATCHES_IN_FLIGHT + 1}
        config = config.model_copy(update={"decoder": "cpu"})
        self._start = partial(slot.start, Inference, model, config, slot.cores, **options)
        self._inference = self._start()
        self.generation = 0

    def start_decoder(self, publisher: Any) -> tuple[Any, Any]:
        """The actor, and the call that gives its device once it is ready."""
        decoder = self.slot.start(Decoder, self._canvas, self.file_threads, self._inference, publisher)
        return decoder, decoder.start.remote(self._inference.ready.remote(), publisher.ready.remote())

    def replace(self, failed_generation: int) -> None:
        if failed_generation == self.generation:  # else another lane has seen the same failure first
            self.close()
            self._inference, self.generation = self._start(), self.generation + 1

    def close(self) -> None:
        ray.kill(self._inference)


class NvdecStation:
    """A GPU with one lane, whose decoder runs the network too. So there is no actor here to replace or close."""

    lanes, file_threads, generation = 1, NVDEC_THREADS, 0

    def __init__(self, slot: Slot, model: "ray.ObjectRef[Model]", config: ModelConfig) -> None:
        self.slot, self._arguments = slot, (model, config, slot.cores, self.file_threads)

    def start_decoder(self, publisher: Any) -> tuple[Any, Any]:
        decoder = self.slot.start(GpuDecoder, *self._arguments, publisher, num_gpus=1)
        return decoder, decoder.start_when_ready.remote(publisher.ready.remote())

    def replace(self, failed_generation: int) -> None:
        pass

    def close(self) -> None:
        pass


class Lane:
    """A decoder and its publisher, which are replaced together."""

    def __init__(self, station: Station | NvdecStation, publisher_arguments: tuple[object, ...]) -> None:
        self.station, self.slot, self._publisher_arguments = station, station.slot, publisher_arguments
        self._far_away = self.slot.is_far_away
        self.starts = 0  # since it was last ready
        self._start()

    def _start(self) -> None:
        station, self.starts = self.station, self.starts + 1
        # On a few cores, one file keeps the network busy.
        saturated_by = station.file_threads if self.slot.gpu or self.slot.cores > _CORES_PER_DECODER else 1
        self.hand, self.drained, self._generation = Hand(station.file_threads, saturated_by), False, station.generation
        self._unsent: list[Task] = []
        self.device: Device | None = None  # known once the lane is ready
        self._publisher = station.slot.start(Publisher, *self._publisher_arguments)
        self._decoder, self.pending = station.start_decoder(self._publisher)

    @property
    def has_work(self) -> bool:
        return bool(self.hand.files or self.hand.cameras)

    def tell(self, tasks: list[Task]) -> None:
        self._unsent += [replace(task, far_away=True) for task in tasks] if self._far_away else tasks

    def send(self, orders: Orders) -> None:
        """Pass on the tasks that it was told and ask for a report, unless the last call is unanswered."""
        if not self.pending:
            tasks, self._unsent = [] if orders.stop else self._unsent, []
            self.pending = self._decoder.exchange.remote(tasks, orders)

    def store(self, turn: Turn, after: "ray.ObjectRef[Receipt] | None") -> "ray.ObjectRef[Receipt]":
        stored: ray.ObjectRef[Receipt] = self._publisher.store.remote(
            turn.key, turn.source, turn.start, turn.stop, after
        )
        return stored

    def discard(self, key: str) -> None:
        self._publisher.discard.remote(key)

    def answer(self) -> Report:
        """The reply to the pending call, which must have arrived. Raises what the call raised."""
        pending, self.pending = self.pending, None
        reply: Report | Device = ray.get(pending)
        if isinstance(reply, Device):
            self.device, self.starts = reply, 0
            return Report()
        self.drained |= reply.drained
        return reply

    def restart(self, inference_too: bool) -> None:
        self.close()
        if inference_too:
            self.station.replace(self._generation)
        self._start()

    def close(self) -> None:
        ray.kill(self._decoder)
        ray.kill(self._publisher)
