"""A network made fast on one device. This package needs only torch and numpy."""

import logging
import os
import shutil
from importlib.util import find_spec

import torch

from lookonce.engines.base import DTYPES, Engine
from lookonce.engines.cpu import CpuEngine, has_bf16
from lookonce.engines.eager import EagerEngine
from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.yolo import Selection

log = logging.getLogger(__name__)

# In any one layer's output: by default on a CPU, and at most on a GPU, whose kernels have 32-bit offsets.
_CPU_BATCH_VALUES, _GPU_BATCH_VALUES = 1 << 28, (1 << 31) - (1 << 20)


def choose_device(device: str) -> torch.device:
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = 0 if device == "auto" else torch.device(device).index or 0
    if index >= torch.cuda.device_count():
        cause = f"sees {torch.cuda.device_count()} GPUs" if torch.version.cuda else "is built without CUDA"
        raise UsageError(f"cannot use device {device}: torch {torch.__version__} {cause}")
    return torch.device("cuda", index)


def why_no_kernels(device: torch.device) -> str | None:
    """What keeps our Triton kernels from running on this GPU."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "Triton needs an Ampere or later card"
    if not find_spec("triton"):
        return "Triton is not installed"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler, such as gcc"
    return None


def check_precision(device: torch.device, precision: str) -> None:
    on_cpu = {"fp16": False, "bf16": has_bf16(), "int8": torch.backends.mkldnn.is_available()}
    if device.type == "cpu" and not on_cpu.get(precision, True):
        raise UsageError(f"cannot use precision {precision} on this CPU; use auto or fp32")
    if precision == "int8" and device.type != "cpu":
        raise UsageError("precision int8 is for the CPU: add --device cpu, or use precision auto on the GPU")


def create_engine(
    model: Model,
    device: str = "auto",
    precision: str = "auto",
    selection: Selection | None = None,
    batch_size: int | None = None,
    budget_seconds: float = 0.01,
) -> Engine:
    """Ready to run at full speed. With no batch size, a GPU takes the fastest whose batch lasts within the budget."""
    target, selection = choose_device(device), selection or Selection(threshold=model.threshold)
    check_precision(target, precision)
    largest = max(shape.values for shape in model.architecture.shapes)
    if target.type == "cuda":
        dtype = DTYPES.get(precision, torch.float16)
        if dtype != torch.float32 and not (obstacle := why_no_kernels(target)):
            from lookonce.engines.cuda import CudaEngine

            most, fused = max(1, _GPU_BATCH_VALUES // largest), CudaEngine(model, target, dtype, selection)
            fused.warm_up(min(batch_size or most, most), None if batch_size else budget_seconds)
            return fused
        if dtype != torch.float32:
            log.warning("Using plain torch on the GPU, at about a third of the speed: %s", obstacle)
    else:
        dtype = DTYPES.get(precision, torch.bfloat16 if has_bf16() else torch.float32)
    kind = CpuEngine if target.type == "cpu" and torch.backends.mkldnn.is_available() else EagerEngine
    engine = kind(model, target, dtype, selection)
    engine.batch_size = batch_size or min(engine.batch_size, max(1, _CPU_BATCH_VALUES // largest))
    return engine
