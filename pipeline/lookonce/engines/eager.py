"""Ordinary torch operators, channels-last: the CUDA engine, and the CPU's where torch lacks oneDNN."""

import torch
from torch import Tensor

from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.models.network import Network


class EagerEngine:
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.batch_size = 32 if device.type == "cuda" else 4
        self._network = Network(model.architecture, model.weights)
        self._network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, pixels: Tensor) -> Tensor:
        try:
            output: Tensor = self._network(pixels.to(self.device).permute(0, 3, 1, 2).to(self.dtype).div_(255))
        except torch.OutOfMemoryError:
            raise UsageError(f"the GPU has no room for a batch of {len(pixels)}; set a smaller batch size") from None
        # The decode passes over NaN, so an overflow would otherwise look like an empty scene.
        if self.dtype == torch.float16 and not output.isfinite().all():
            raise UsageError("this model overflows in fp16; use precision bf16 or fp32")
        return output
