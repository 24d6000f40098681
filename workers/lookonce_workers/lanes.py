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
from lookonce.tasks import NVDEC_THREADS, Hand, Task
from lookonce_workers.decoder import BATCHES_IN_FLIGHT, Decoder, GpuDecoder, Report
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

    def __init__(self, slot: Slot, model: "ray.ObjectRef[Model]", config: ModelConfig, canvas: Canvas) -> None:
        self.slot, self._canvas = slot, canvas
        self.lanes = max(1, min(_MAX_DECODERS_PER_GPU, slot.cores // _CORES_PER_DECODER)) if slot.gpu else 1
        self.file_threads = max(2, min(_CORES_PER_DECODER, slot.cores // self.lanes))
        options = {"num_gpus": int(slot.gpu), "max_concurrency": self.lanes * BATCHES_IN_FLIGHT + 1}
        config = config.model_copy(update={"decoder": "cpu"})
        self._start = partial(slot.start, Inference, model, config, slot.cores, **options)
        self._inference = self._start()
        self.generation = 0

    def start_decoder(self, publisher: Any) -> tuple[Any, Any]:
        """The actor, and the call that gives its device once it is ready."""
        decoder = self.slot.start(Decoder, self._canvas, self.file_threads, self._inference, publisher)
        return decoder, decoder.start.remote(self._inference.ready.remote())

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
        return decoder, decoder.start_when_ready.remote()

    def replace(self, failed_generation: int) -> None:
        pass

    def close(self) -> None:
        pass


class Lane:
    """A decoder and its publisher, which are replaced together."""

    def __init__(self, station: Station | NvdecStation, publisher_arguments: tuple[object, ...]) -> None:
        self._station, self._publisher_arguments = station, publisher_arguments
        self._start()

    def _start(self) -> None:
        station = self._station
        self.hand, self.drained, self._generation = Hand(station.file_threads), False, station.generation
        self._unsent: list[Task] = []
        self.device: Device | None = None  # known once the lane is ready
        self._publisher = station.slot.start(Publisher, *self._publisher_arguments)
        self._decoder, self.pending = station.start_decoder(self._publisher)

    def tell(self, tasks: list[Task]) -> None:
        self._unsent += tasks

    def send(self, tasks: list[Task], stop: bool, watched: list[str]) -> None:
        """Pass the tasks on and ask for a report, or keep them until the last call is answered."""
        self.tell(tasks)
        if not self.pending:
            self.pending, self._unsent = self._decoder.exchange.remote([] if stop else self._unsent, stop, watched), []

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
            self._station.replace(self._generation)
        self._start()

    def close(self) -> None:
        ray.kill(self._decoder)
        ray.kill(self._publisher)
        self._station.close()


def start_lanes(
    model: Model, config: ModelConfig, tasks: list[Task], more_may_come: bool, publisher_arguments: tuple[object, ...]
) -> list[Lane]:
    """No more lanes than sources, and each device's first lane before any second one."""
    shared_model, most = ray.put(model), None if more_may_come else len(tasks)
    slots = find_slots(ray.nodes(), config.device)
    if config.decoder == "nvdec" and not slots[0].gpu:
        raise UsageError("cannot use decoder nvdec: the network does not run on a GPU")
    nvdec = slots[0].gpu and config.decoder != "cpu" and not all(task.source.is_image for task in tasks)
    stations = [
        NvdecStation(slot, shared_model, config) if nvdec else Station(slot, shared_model, config, model.canvas)
        for slot in slots[:most]
    ]
    turns = [station for turn in range(_MAX_DECODERS_PER_GPU) for station in stations if turn < station.lanes]
    return [Lane(station, publisher_arguments) for station in turns[:most]]
