"""The actors of a job, and where they run."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lookonce.config import ModelConfig
from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.placement import Canvas
from lookonce.tasks import Hand, Task
from lookonce_workers.decoder import BATCHES_IN_FLIGHT, Decoder, Report
from lookonce_workers.inference import Device, Inference
from lookonce_workers.publisher import Publisher

_CORES_PER_DECODER = 4
_MAX_DECODERS_PER_GPU = 8


@dataclass(frozen=True)
class Slot:
    """A GPU, or a node's processors, with its share of that node's cores."""

    node_id: str
    gpu: bool
    cores: int

    @property
    def decoders(self) -> int:
        return max(1, min(_MAX_DECODERS_PER_GPU, self.cores // _CORES_PER_DECODER)) if self.gpu else 1

    def start(self, actor: type, *arguments: object, **options: object) -> Any:
        # No CPUs are reserved: three actors that each asked for one would wait for ever on two cores.
        # Task events are off, or Ray's memory would grow with a record of every batch.
        here = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        remote_class: Any = ray.remote(actor)
        options |= {"num_cpus": 0, "scheduling_strategy": here, "enable_task_events": False}
        return remote_class.options(**options).remote(*arguments)


def find_slots(nodes: list[dict[str, Any]], device: str) -> list[Slot]:
    """One for each GPU; without any, one for each node that has processors."""
    gpus, cpus = [], []
    for node in filter(lambda node: node["Alive"], nodes):
        cores, cards = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        gpus += [Slot(node["NodeID"], True, max(1, cores // cards)) for _ in range(cards)]
        cpus += [Slot(node["NodeID"], False, cores)] if cores else []
    slots = {"auto": gpus or cpus, "cuda": gpus, "cpu": cpus}[device]
    if not slots:
        raise UsageError(f"cannot use device {device}: Ray finds no {'GPU' if device == 'cuda' else 'CPU'}")
    return slots


class Station:
    """A slot's inference actor, which one or more lanes share."""

    def __init__(self, slot: Slot, model: "ray.ObjectRef[Model]", config: ModelConfig) -> None:
        self.slot = slot
        options = {"num_gpus": int(slot.gpu), "max_concurrency": slot.decoders * BATCHES_IN_FLIGHT + 1}
        self._start = partial(slot.start, Inference, model, config, slot.cores, **options)
        self.inference = self._start()

    def replace(self, failed: Any) -> None:
        if failed is self.inference:  # else another lane has seen the same failure first
            ray.kill(failed)
            self.inference = self._start()


class Lane:
    """A decoder and its publisher, which are replaced together."""

    def __init__(self, station: Station, canvas: Canvas, publisher_arguments: tuple[object, ...]) -> None:
        self._station, self._canvas, self._publisher_arguments = station, canvas, publisher_arguments
        self._start()

    def _start(self) -> None:
        slot, self._inference = self._station.slot, self._station.inference
        file_threads = max(2, min(_CORES_PER_DECODER, slot.cores // slot.decoders))
        self.hand, self.drained = Hand(file_threads), False
        self._unsent: list[Task] = []
        self.device: Device | None = None  # known once the lane is ready
        self._publisher = slot.start(Publisher, *self._publisher_arguments)
        self._decoder = slot.start(Decoder, self._canvas, file_threads, self._inference, self._publisher)
        self.pending: Any = self._decoder.start.remote(self._inference.ready.remote())

    def send(self, tasks: list[Task], stop: bool) -> None:
        """Pass the tasks on and ask for a report, or keep them until the last call is answered."""
        self._unsent += tasks
        if not self.pending:
            self.pending, self._unsent = self._decoder.exchange.remote([] if stop else self._unsent, stop), []

    def answer(self) -> Report:
        """The reply to the pending call, which must have arrived. Raises what the call raised."""
        pending, self.pending = self.pending, None
        reply: Report | Device = ray.get(pending)
        if isinstance(reply, Device):
            self.device = reply
            return Report()
        self.drained |= reply.drained
        return reply

    def restart(self, inference_too: bool) -> None:
        ray.kill(self._decoder)
        ray.kill(self._publisher)
        if inference_too:
            self._station.replace(self._inference)
        self._start()

    def close(self) -> None:
        for actor in (self._decoder, self._publisher, self._station.inference):
            ray.kill(actor)


def start_lanes(model: Model, config: ModelConfig, sources: int, publisher_arguments: tuple[object, ...]) -> list[Lane]:
    """No more lanes than sources, and each device's first lane before any second one."""
    shared_model = ray.put(model)
    stations = [Station(slot, shared_model, config) for slot in find_slots(ray.nodes(), config.device)[:sources]]
    turns = [station for turn in range(_MAX_DECODERS_PER_GPU) for station in stations if turn < station.slot.decoders]
    return [Lane(station, model.canvas, publisher_arguments) for station in turns[:sources]]
