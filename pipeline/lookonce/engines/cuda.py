"""The CUDA engine. A batch goes up while the one before it computes, and its whole computation is one graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookonce.engines.base import Engine, Fp16OverflowError, Usage
from lookonce.engines.fused import FusedNetwork
from lookonce.kernels import region
from lookonce.models.heads import RegionHead
from lookonce.models.model import Model
from lookonce.yolo import Boxes, Selection

# A batch is padded up to one of these, so that there are few graphs.
GRAPH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128)
ROWS_COPIED = 64  # boxes for each image that come back unasked; an image with more costs its batch a second copy


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    result: Tensor  # the rows of `region.detect_region`, or else the network's output


class CudaEngine(Engine):
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype, selection: Selection) -> None:
        super().__init__(model, device, dtype, selection)
        self.batch_size = 1
        self._canvas, self._output = model.canvas, model.architecture.shapes[-1]
        self._network = FusedNetwork(model, device, dtype)
        if model.trim:
            self._network.prepare_to_trim(model.architecture, self)
        self._upload, self._compute = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._compute.wait_stream(torch.cuda.current_stream(device))
        self._in_kernel = isinstance(self._head, RegionHead) and region.suits(
            self._output.height * self._output.width * len(self._head.anchors), selection
        )
        self._busy_seconds = 0.0
        self._forget_graphs()

    def __call__(self, pixels: Tensor) -> Tensor:
        with torch.cuda.device(self.device):
            output: Tensor = self._network(pixels.to(self.device).permute(0, 3, 1, 2))
        return output

    def warm_up(self, most: int, budget_seconds: float | None) -> None:
        """Record the usual graphs. With a budget, the batch size is the fastest within it; without, it is `most`."""
        self.batch_size = most if budget_seconds is None else min(most, GRAPH_SIZES[-1])
        while not (rates := self._measure_rates(budget_seconds)):
            self.shrink()
        if budget_seconds is not None:
            self.batch_size = min(count for count, rate in rates.items() if rate > 0.98 * max(rates.values()))
        self._busy_seconds = 0.0
        torch.cuda.empty_cache()

    def _measure_rates(self, budget_seconds: float | None) -> dict[int, float]:
        """By batch size. Empty if memory ran out."""
        usual = [self._canvas.place(*shape) for shape in ((16, 9), (4, 3), (1, 1))]
        shapes, rates = list(dict.fromkeys((at.input_height, at.input_width, 3) for at in usual)), {}
        for count in [*(size for size in GRAPH_SIZES if size < self.batch_size), self.batch_size]:
            try:
                seconds = [self._time(torch.zeros((count, *shape), dtype=torch.uint8)) for shape in shapes]
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                return {}
            if count > 1 and budget_seconds is not None and max(seconds) > budget_seconds:
                break
            rates[count] = count / sum(seconds)
        return rates

    def submit(self, runs: Sequence[Tensor]) -> Callable[[], Boxes]:
        count, shape = sum(map(len, runs)), runs[0].shape[1:]
        size = min([size for size in GRAPH_SIZES if size >= count] + [max(count, self.batch_size)])
        source = torch.cuda.current_stream(self.device)  # where frames decoded on the card were scaled
        if runs[0].is_cpu:
            runs, source = [self._send_up(runs, count)], self._upload
        started, done = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True, blocking=size > 8)
        with torch.cuda.stream(self._compute):
            pixels = self._input(size, shape)
            graph = self._graphs.get(pixels.shape) or self._record(pixels)
            self._compute.wait_stream(source)
            started.record()
            torch.cat(list(runs), out=pixels[:count])
            graph.graph.replay()
            result = graph.result.clone()  # the next replay overwrites it
            first_rows = result[: 1 + ROWS_COPIED].to("cpu", non_blocking=True) if self._in_kernel else None
            done.record()

        def collect(held_until_read: Sequence[Tensor] = runs) -> Boxes:
            done.synchronize()
            self._busy_seconds += started.elapsed_time(done) / 1000
            if first_rows is None:
                return self._detect(result[:count])
            counts, checksums = first_rows[0, :count, :2].numpy().T
            if self.dtype == torch.float16 and not np.isfinite(checksums).all():
                raise Fp16OverflowError
            most = int(counts.max())
            return unpack(first_rows[: 1 + most, :count] if most <= ROWS_COPIED else result[: 1 + most, :count].cpu())

        return collect

    def lower_threshold(self, threshold: float) -> bool:
        if lowered := super().lower_threshold(threshold):
            self._compute.synchronize()
            self._forget_graphs()
        return lowered

    def shrink(self) -> None:
        super().shrink()
        self._compute.synchronize()
        self._forget_graphs()
        torch.cuda.empty_cache()

    def usage(self) -> Usage:
        seconds, self._busy_seconds = self._busy_seconds, 0.0
        free, total = torch.cuda.mem_get_info(self.device)
        return Usage(f"GPU-{torch.cuda.get_device_properties(self.device).uuid}", seconds, total - free, total)

    def _forget_graphs(self) -> None:
        self._graphs: dict[torch.Size, _Graph] = {}
        self._pixels: Tensor | None = None
        # Graphs run one at a time and their results are copied at once, so all can work in the same memory.
        self._pool = torch.cuda.graph_pool_handle()

    def _input(self, size: int, shape: torch.Size) -> Tensor:
        """Every graph reads the start of one buffer."""
        if self._pixels is None or len(self._pixels) < size * shape.numel():
            self._compute.synchronize()
            self._forget_graphs()
            largest = max(size, self.batch_size) * self._canvas.width * self._canvas.height * 3
            self._pixels = torch.zeros(largest, dtype=torch.uint8, device=self.device)
        return self._pixels[: size * shape.numel()].view(size, *shape)

    def _send_up(self, runs: Sequence[Tensor], count: int) -> Tensor:
        pinned = torch.empty((count, *runs[0].shape[1:]), dtype=torch.uint8, pin_memory=True)
        for place, run in zip(pinned.split([len(run) for run in runs]), runs, strict=True):
            place.copy_(run)
        with torch.cuda.stream(self._upload):
            return pinned.to(self.device, non_blocking=True)

    def _record(self, pixels: Tensor) -> _Graph:
        self._compute_batch(pixels)  # compiles the kernels and lets cuDNN choose, which recording forbids
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")  # decoders use the card meanwhile
        try:
            result = self._compute_batch(pixels)
        finally:
            graph.capture_end()
        self._graphs[pixels.shape] = _Graph(graph, result)
        return self._graphs[pixels.shape]

    def _compute_batch(self, pixels: Tensor) -> Tensor:
        output = self(pixels)
        if not self._in_kernel:
            return output
        assert isinstance(self._head, RegionHead)
        found = region.detect_region(output, self._head.anchors, self._selection)
        found[0, :, 1] = output.sum(dim=(1, 2, 3), dtype=torch.float32)  # finite unless something overflowed
        return found

    def _time(self, pixels: Tensor) -> float:
        self.submit([pixels])()
        self._busy_seconds = 0.0
        for collect in [self.submit([pixels]) for _ in range(2)]:
            collect()
        return self._busy_seconds / 2


def unpack(found: Tensor) -> Boxes:
    """The rows of `region.detect_region`, on the CPU, in the order of `yolo.select`."""
    rows = found.numpy()
    images, ranks = np.nonzero(np.arange(len(rows) - 1) < rows[0, :, :1])
    kept = rows[1 + ranks, images]
    table = torch.from_numpy(kept[np.lexsort((kept[:, 6], -kept[:, 4], images))])
    return Boxes(torch.from_numpy(images), table[:, :4], table[:, 4], table[:, 5].long())
