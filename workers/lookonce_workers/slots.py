"""Finding GPUs and processors as a cluster's nodes come and go, and asking its autoscaler for more.

We ask with placement groups, since those end with the driver. `request_resources` would outlive a killed one.
"""

from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from lookonce.errors import UsageError

_GRANT_SECONDS = 3.0  # for a GPU that is free already


@dataclass(frozen=True, eq=False)
class Slot:
    """A GPU, or a node's processors, with its share of that node's cores."""

    node_id: str
    host: str
    cores: int
    gpu: PlacementGroup | None = None  # which reserves it

    @property
    def is_far_away(self) -> bool:
        return bool(self.node_id != ray.get_runtime_context().get_node_id())

    def start(self, actor: type, *arguments: object, **options: object) -> Any:
        """All of a slot's actors are on its node, so pixels never cross the network."""
        # No CPUs are reserved: three actors that each asked for one would wait for ever on two cores.
        # Task events are off, or Ray's memory would grow with a record of every batch.
        here = (
            PlacementGroupSchedulingStrategy(self.gpu)
            if self.gpu
            else NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        )
        remote_class: Any = ray.remote(actor)
        options |= {"num_cpus": 0, "scheduling_strategy": here, "enable_task_events": False}
        return remote_class.options(**options).remote(*arguments)


class Slots:
    def __init__(self, device: str, elastic: bool) -> None:
        """Only an `elastic` cluster is waited for, or asked for more than it has."""
        self.held: list[Slot] = []
        self.gpus = device == "cuda"  # for `auto`, from the time that the cluster has one
        self._device = device
        self._nodes: dict[str, dict[str, Any]] = {}
        self._asked: dict[ray.ObjectRef[Any], PlacementGroup] = {}
        self._asked_for: dict[str, float] = {}
        self._granted_cpus: list[PlacementGroup] = []  # kept, or the next request would be granted the same ones
        self.look()
        if not elastic and not self._having("GPU" if self.gpus else "CPU"):
            raise UsageError(f"cannot use device {device}: Ray finds no {'GPU' if self.gpus else 'CPU'}")

    def look(self) -> None:
        self._nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self.gpus |= self._device == "auto" and bool(self._having("GPU"))

    def is_alive(self, slot: Slot) -> bool:
        return slot.node_id in self._nodes

    @property
    def spare(self) -> int:
        """The devices that the cluster has, and this job doesn't hold."""
        if self.gpus:
            return sum(self._having("GPU").values()) - sum(bool(slot.gpu) for slot in self.held)
        return len(self._having("CPU")) - len(self.held)

    def take(self, most: int, ask: int) -> list[Slot]:
        """Up to `most` of those that are there. The autoscaler is asked for what that leaves of `ask`."""
        taken = self._take_gpus(most, ask) if self.gpus else self._take_nodes(most, ask)
        self.held += taken
        return taken

    def release(self, slot: Slot) -> None:
        self.held.remove(slot)
        if slot.gpu:
            remove_placement_group(slot.gpu)

    def close(self) -> None:
        self._ask({}, 0)
        for slot in list(self.held):
            self.release(slot)

    def _having(self, resource: str) -> dict[str, int]:
        amounts = {node_id: int(node["Resources"].get(resource, 0)) for node_id, node in self._nodes.items()}
        return {node_id: amount for node_id, amount in amounts.items() if amount}

    def _slot(self, node_id: str, gpu: PlacementGroup | None = None) -> Slot:
        node = self._nodes[node_id]
        cores = node["Resources"].get("CPU", 0) // (node["Resources"]["GPU"] if gpu else 1)
        return Slot(node_id, node["NodeManagerAddress"], max(1, int(cores)), gpu)

    def _take_nodes(self, most: int, ask: int) -> list[Slot]:
        cores, used = self._having("CPU"), {slot.node_id for slot in self.held}
        taken = [self._slot(node_id) for node_id in cores if node_id not in used][:most]
        self._granted_cpus += self._granted()
        self._ask({"CPU": min(cores.values(), default=1)}, ask - len(taken))
        return taken

    def _take_gpus(self, most: int, ask: int) -> list[Slot]:
        granted = self._granted() if "GPU" in self._asked_for else []
        there = min(most - len(granted), int(ray.available_resources().get("GPU", 0))) if most and self.spare else 0
        self._ask({"GPU": 1}, max(there, ask - len(granted)))
        granted += self._granted(expected=max(0, there))
        places = [(placement_group_table(group)["bundles_to_node_id"][0], group) for group in granted]
        if any(node_id not in self._nodes for node_id, _ in places):
            self.look()
        taken = [self._slot(node_id, group) for node_id, group in places if node_id in self._nodes][:most]
        for group in set(granted) - {slot.gpu for slot in taken}:
            remove_placement_group(group)
        return taken

    def _granted(self, expected: int = 0) -> list[PlacementGroup]:
        if expected:
            ray.wait(list(self._asked), num_returns=expected, timeout=_GRANT_SECONDS)
        ready = ray.wait(list(self._asked), num_returns=len(self._asked), timeout=0)[0] if self._asked else []
        return [self._asked.pop(each) for each in ready]

    def _ask(self, resources: dict[str, float], count: int) -> None:
        """Have so many requests waiting."""
        kept = max(0, count) if resources == self._asked_for else 0
        while len(self._asked) > kept:
            remove_placement_group(self._asked.popitem()[1])
        while self._granted_cpus and not kept:
            remove_placement_group(self._granted_cpus.pop())
        while len(self._asked) < count:
            group = placement_group([resources])
            self._asked[group.ready()] = group
        self._asked_for = resources
