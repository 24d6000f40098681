"""A network made fast on one device."""

from typing import Protocol

import torch
from torch import Tensor

from lookonce.config import Precision
from lookonce.engines.cpu import CpuEngine, has_bf16
from lookonce.engines.eager import EagerEngine
from lookonce.errors import UsageError
from lookonce.models.model import Model

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Engine(Protocol):
    device: torch.device
    dtype: torch.dtype
    batch_size: int  # the smallest batch that runs at full speed

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 RGB [N, H, W, 3] in host memory to the head's raw output on the device."""


def create_engine(model: Model, device: str = "auto", precision: Precision = "auto") -> Engine:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    target = torch.device(device)
    if target.type == "cuda":
        if (target.index or 0) >= torch.cuda.device_count():
            cause = f"sees {torch.cuda.device_count()} GPUs" if torch.version.cuda else "is built without CUDA"
            raise UsageError(f"cannot use device {device}: torch {torch.__version__} {cause}")
        return EagerEngine(model, target, _DTYPES.get(precision, torch.float16))

    dtype = _DTYPES.get(precision, torch.bfloat16 if has_bf16() else torch.float32)
    if precision == "fp16" or (precision == "bf16" and not has_bf16()):
        raise UsageError(f"cannot use precision {precision} on this CPU; use auto or fp32")
    return CpuEngine(model, dtype) if torch.backends.mkldnn.is_available() else EagerEngine(model, target, dtype)


def describe(engine: Engine) -> str:
    precision = next(name for name, dtype in _DTYPES.items() if dtype == engine.dtype)
    return f"{engine.device.type} in {precision}"
