"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lookonce.errors import UsageError
from lookonce.models.heads import bind_head
from lookonce.models.model import Model
from lookonce.yolo import Boxes, Selection

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}


class Fp16OverflowError(UsageError):
    def __init__(self, message: str = "this model overflows in fp16; use precision auto, bf16 or fp32") -> None:
        super().__init__(message)


class Usage(NamedTuple):
    gpu: str
    busy_seconds: float  # since it was last asked
    used_bytes: int
    total_bytes: int


def joined(runs: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(runs)) if runs[1:] else runs[0]


class Engine(ABC):
    batch_size: int  # the most that `submit` should be given

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype, selection: Selection) -> None:
        self.device, self.dtype = device, dtype
        self._head, self._selection = bind_head(model.architecture.head, device), selection

    def __str__(self) -> str:
        return f"{self.device.type} in {next(name for name, dtype in DTYPES.items() if dtype == self.dtype)}"

    @abstractmethod
    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 RGB [N, H, W, 3] to the head's raw output on the device."""

    def submit(self, runs: Sequence[Tensor]) -> Callable[[], Boxes]:
        """Start on pictures of one size and in one memory. The function returned waits for their boxes, on the CPU."""
        found = self._detect(self(joined(runs)))
        return lambda: found

    def lower_threshold(self, threshold: float) -> bool:
        """Also find the boxes down to this score, if that changes nothing among the rest. Returns whether it does."""
        if lowered := self._selection.by_score and threshold < self._selection.threshold:
            self._selection = replace(self._selection, threshold=threshold)
        return lowered

    def shrink(self) -> None:
        """After running out of memory."""
        self.batch_size = max(1, self.batch_size // 2)

    def usage(self) -> Usage | None:
        return None

    def _detect(self, output: Tensor) -> Boxes:
        # The decode passes over NaN, so an overflow would otherwise look like an empty scene.
        if self.dtype == torch.float16 and not output.isfinite().all():
            raise Fp16OverflowError
        return Boxes(*(column.cpu() for column in self._head.detect(output, self._selection)))
