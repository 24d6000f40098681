"""A training run's state on disk, so that the same command carries on after a kill."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save
from torch import nn

from lookonce.errors import UsageError
from lookonce.files import write_whole
from lookonce.models.own_format import read_arrays


class Checkpoint:
    """`identity` is all that decides the result. A checkpoint made with another is refused."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self._identity = path, identity
        self._arrays, metadata = read_arrays(path) if path.exists() else ({}, {})
        self.step = int(metadata.get("step", 0))
        stored = json.loads(metadata.get("identity", "{}"))
        for name, value in identity.items() if self._arrays else ():
            if stored.get(name) != value:
                raise UsageError(
                    f"{path} is from another training: {name} was {stored.get(name)}, and is now {value}. "
                    "Remove it to start afresh"
                )

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        if not self._arrays:
            return
        tensors, self._arrays = {name: torch.tensor(array) for name, array in self._arrays.items()}, {}
        network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
        state = optimiser.state_dict()
        for name, tensor in tensors.items():
            index, key = name.split(".")
            state["state"].setdefault(int(index), {})[key] = tensor
        optimiser.load_state_dict(state)
        for parameter, moments in optimiser.state.items():  # the fused step needs them laid out as their parameter is
            for key in ("exp_avg", "exp_avg_sq"):
                moments[key] = torch.empty_like(parameter).copy_(moments[key])

    def save(self, step: int, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        moments = optimiser.state_dict()["state"]
        tensors = network.state_dict() | {f"{at}.{key}": moments[at][key] for at in moments for key in moments[at]}
        arrays = {name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}
        write_whole(self.path, save(arrays, {"step": str(step), "identity": json.dumps(self._identity)}))
