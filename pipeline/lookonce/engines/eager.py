"""Ordinary torch operators, channels-last, for where neither oneDNN nor Triton can be had."""

import torch
from torch import Tensor

from lookonce.engines.base import Engine
from lookonce.models.model import Model
from lookonce.models.network import Network
from lookonce.yolo import Selection


class EagerEngine(Engine):
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype, selection: Selection) -> None:
        super().__init__(model, device, dtype, selection)
        self.batch_size = 32 if device.type == "cuda" else 4
        self._network = Network(model.architecture, model.weights)
        self._network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if model.trim:
            self._network.prepare_to_trim(model.architecture, self)

    def __call__(self, pixels: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # fp32 is asked for to get all its digits
            output: Tensor = self._network(pixels.to(self.device).permute(0, 3, 1, 2).to(self.dtype).div_(255))
        return output
