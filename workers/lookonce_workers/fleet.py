"""A job's lanes: more while work waits, and fewer as nodes go or the work runs out."""

import logging
import time
from collections import Counter
from math import ceil, inf

import ray

from lookonce.config import Config
from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce_workers.lanes import Lane, NvdecStation, Station
from lookonce_workers.slots import Slot, Slots

log = logging.getLogger(__name__)

IDLE_SECONDS = 30.0  # before a device is given back
_LOOK_SECONDS = 1.0
_WORTHWHILE_SECONDS = 300.0  # a new node takes minutes to start, so none is asked for that would have less to do
_MOST_ASKED = 64


def devices_to_ask(devices: int, backlog: int, seconds_left: float | None) -> int:
    """How many more the autoscaler should add, given the files and pieces that wait."""
    if not devices:
        return 1
    return max(0, min(ceil(devices * ((seconds_left or 0) / _WORTHWHILE_SECONDS - 1)), backlog, _MOST_ASKED))


class Fleet:
    def __init__(
        self, model: Model, config: Config, elastic: bool, has_video: bool, publisher_arguments: tuple[object, ...]
    ) -> None:
        self.lanes: list[Lane] = []
        self.elastic = elastic  # whether the cluster may have an autoscaler
        self._slots = Slots(config.model.device, self.elastic)
        if config.model.decoder == "nvdec" and not self._slots.gpus:
            raise UsageError("cannot use decoder nvdec: the network does not run on a GPU")
        self._model, self._canvas, self._config = ray.put(model), model.canvas, config.model
        self._nvdec, self._most = has_video and config.model.decoder != "cpu", config.ray.max_devices or inf
        self._publisher_arguments = publisher_arguments
        self._busy_at: dict[Station | NvdecStation, float] = {}
        self._shunned: list[Slot] = []  # still held, or they would be offered again
        self._next_look, self._waiting = 0.0, False

    @property
    def devices(self) -> int:
        return len(self._busy_at)

    @property
    def can_grow(self) -> bool:
        more_devices = self.devices < self._most and (self.elastic or self._slots.spare > 0)
        return more_devices or len(self.lanes) < sum(station.lanes for station in self._busy_at)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_look

    def look(self) -> list[Lane]:
        """The lanes whose node is gone."""
        self._slots.look()
        for slot in [slot for slot in self._shunned if not self._slots.is_alive(slot)]:
            self._shunned.remove(slot)
            self._slots.release(slot)
        return [lane for lane in self.lanes if not self._slots.is_alive(lane.slot)]

    def remove(self, lane: Lane, shun: bool = False) -> None:
        self.lanes.remove(lane)
        lane.close()
        if not any(other.station is lane.station for other in self.lanes):
            lane.station.close()
            del self._busy_at[lane.station]
            if shun:
                self._shunned.append(lane.slot)
            else:
                self._slots.release(lane.slot)

    def resize(self, busy: set[Lane], backlog: int, cameras: int, seconds_left: float | None) -> None:
        """A lane for each source that waits or shares one, and each device's first lane before any second one."""
        now = time.monotonic()
        self._next_look = now + _LOOK_SECONDS
        wanted = max(1, cameras, len(busy) + backlog) - len(self.lanes)
        room = int(min(self._most - self.devices, max(0, wanted)))
        ask = min(room, devices_to_ask(self.devices, backlog, seconds_left)) if self.elastic else 0
        self._busy_at |= {self._station(slot): now for slot in self._slots.take(room, ask)}
        counts = Counter(lane.station for lane in self.lanes)
        turns = sorted(
            ((turn, station) for station in self._busy_at for turn in range(counts[station], station.lanes)),
            key=lambda pair: pair[0],
        )
        self.lanes += [Lane(station, self._publisher_arguments) for _, station in turns[: max(0, wanted)]]
        if not self.lanes and not self._waiting:
            log.info("Waiting for Ray to offer a %s", "GPU" if self._slots.gpus else "node with CPUs")
        self._waiting = not self.lanes

        self._busy_at |= {lane.station: now for lane in self.lanes if lane in busy or not lane.device}
        for lane in list(self.lanes) if self.elastic and wanted < 0 else ():
            if self._busy_at[lane.station] < now - IDLE_SECONDS and self.devices > 1:
                self.remove(lane)

    def close(self) -> None:
        for lane in list(self.lanes):
            self.remove(lane)
        self._slots.close()

    def _station(self, slot: Slot) -> Station | NvdecStation:
        if slot.gpu and self._nvdec:
            return NvdecStation(slot, self._model, self._config)
        return Station(slot, self._model, self._config, self._canvas)
