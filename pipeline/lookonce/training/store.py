"""The training pictures, decoded once: on the GPU if they fit there, else in a file that the system caches."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lookonce.errors import UnfinishedError
from lookonce.placement import Canvas
from lookonce.training.datasets import Example
from lookonce.training.evaluation import OnProgress
from lookonce.training.pictures import read_batches


class PictureStore:
    def __init__(
        self, examples: Sequence[Example], canvas: Canvas, device: torch.device, folder: Path, on_progress: OnProgress
    ) -> None:
        self.canvas, self.device = canvas, device
        self._pixels = _allocate((len(examples), canvas.height, canvas.width, 3), device, folder)
        done = 0
        for batch in read_batches(examples, canvas):
            for run in batch.runs:
                self._pixels[done : done + len(run)] = torch.as_tensor(run)
                done += len(run)
            on_progress("Reading pictures", done, len(examples))

    def fetch(self, indices: NDArray[np.int64]) -> Tensor:
        """[N, H, W, 3] on the device."""
        chosen = self._pixels.index_select(0, torch.from_numpy(indices).to(self._pixels.device, non_blocking=True))
        return chosen.to(self.device, non_blocking=True)


def _allocate(shape: tuple[int, ...], device: torch.device, folder: Path) -> Tensor:
    size = int(np.prod(shape))
    if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4:
        return torch.empty(shape, dtype=torch.uint8, device=device)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk is an error now, and not a bus error later
            return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape))
    except OSError as error:
        raise UnfinishedError(f"cannot keep {size / 1e9:.1f} GB of pictures in {folder}: {error.strerror}") from None
