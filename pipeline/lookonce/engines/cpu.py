"""The CPU engine: the fused oneDNN kernels that `torch.compile` would call, with no compiler."""

import ctypes
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from threading import Barrier

import torch
from torch import Tensor, nn

from lookonce.engines import int8, winograd
from lookonce.engines.base import Engine, joined
from lookonce.engines.packing import PackedKernel
from lookonce.models.layers import LEAKY_SLOPE, Conv, Shape
from lookonce.models.model import Model
from lookonce.models.network import Network, Wiring
from lookonce.yolo import Boxes, Selection

_POST_OPS = {
    "leaky": ("leaky_relu", [LEAKY_SLOPE]),
    "linear": ("none", []),
    "logistic": ("sigmoid", []),
    "relu": ("relu", []),
    "relu6": ("hardtanh", [0.0, 6.0]),
}
_IMAGES_AT_ONCE = 8
_IMAGES_PER_STREAM = 4
_FEW_CORES = 4
_LARGE_MAP_VALUES = 1 << 19
_SMALL_NETWORK_PARAMETERS = 5_000_000


def has_bf16() -> bool:
    """Whether bf16 is native here. Emulated, it is slower than fp32."""
    native = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class CpuEngine(Engine):
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype, selection: Selection) -> None:
        super().__init__(model, device, dtype, selection)
        keep_freed_memory()
        architecture = model.architecture
        self._network: Wiring = (
            int8.Int8Network(model)
            if dtype == torch.int8
            else Network(architecture, model.weights, self._make_conv).to(dtype)
        )
        # Early layers have large maps and small kernels, so one image at a time stays in the cache.
        # Late layers have the reverse, so several images share each reading of a kernel.
        large = [index for index, shape in enumerate(architecture.shapes) if shape.values > _LARGE_MAP_VALUES]
        self._first_shared_layer = min([max(large, default=0) + 1, *architecture.reused])
        # Cores that share a layer wait for each other, above all beside a decoder, so each takes images of its own.
        # A large network's kernels are then read by each core, which pays only for a full share, and on a few cores.
        self._cores = torch.get_num_threads()
        small = architecture.parameter_count < _SMALL_NETWORK_PARAMETERS
        self._light = small or dtype == torch.int8
        self._share = _IMAGES_PER_STREAM if self._light else _IMAGES_AT_ONCE
        self._uses_streams = self._cores > 1 and (self._light or self._cores <= _FEW_CORES)
        self._latest: list[Future[Boxes]] = []
        self.batch_size = max(32 if small else _IMAGES_AT_ONCE, self._share * self._cores * self._uses_streams)
        if model.trim:
            self._network.prepare_to_trim(architecture, self)

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._run(share) for share in pixels.split(_IMAGES_AT_ONCE)])

    def submit(self, runs: Sequence[Tensor]) -> Callable[[], Boxes]:
        """With streams this returns at once, so that a core that is done can start on the next batch."""
        count = sum(map(len, runs))
        idle = all(share.done() for share in self._latest)
        if not self._uses_streams or (idle and count < self._cores * (1 if self._light else self._share)):
            return super().submit(runs)
        pool, size = _single_threaded_pool(self._cores, os.getpid()), max(1, min(self._share, count // self._cores))
        pixels = joined(runs)
        self._latest = shares = [pool.submit(self._find, pixels, start, size) for start in range(0, count, size)]
        return lambda: Boxes(*map(torch.cat, zip(*(share.result() for share in shares), strict=True)))

    @torch.inference_mode()
    def _find(self, pixels: Tensor, start: int, size: int) -> Boxes:
        found = self._detect(self._run(pixels[start : start + size]))
        return found._replace(images=found.images + start)

    @torch.inference_mode()
    def _run(self, pixels: Tensor) -> Tensor:
        images, shared = pixels.permute(0, 3, 1, 2), self._first_shared_layer
        maps = [self._network(self._as_input(image), stop=shared) for image in images.split(1)]
        output: Tensor = self._network(torch.cat(maps), start=shared)
        return output

    def _as_input(self, image: Tensor) -> Tensor:
        return image if self.dtype == torch.int8 else image.to(self.dtype).div_(255)

    def _make_conv(self, layer: Conv, source: Shape, kernel: Tensor, bias: Tensor) -> nn.Module:
        if self.dtype == torch.float32 and winograd.suits(layer, source):
            return winograd.WinogradConv(layer, source, kernel, bias)
        return FusedConv(layer, kernel.to(self.dtype), bias.to(self.dtype))


def keep_freed_memory() -> None:
    """Left alone, glibc hands each layer's buffers back to the kernel, and faulting them in again costs up to 25%."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


@cache
def _single_threaded_pool(size: int, pid: int) -> ThreadPoolExecutor:
    """Threads in which torch uses one core. A forked child lacks its parent's, hence the pid.

    torch's setting is each thread's own, but also the default for later threads.
    """
    pool, all_started, default = ThreadPoolExecutor(size), Barrier(size), torch.get_num_threads()

    def confine(_: int) -> None:
        torch.get_num_threads()  # takes up that default now, so that it can't undo the next line later
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(confine, range(size)))
    torch.set_num_threads(default)
    return pool


class FusedConv(nn.Module):
    """Convolution, bias and activation in one pass, on a kernel stored in the order that oneDNN reads it."""

    def __init__(self, layer: Conv, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._bias = bias
        self._geometry = ([layer.padding] * 2, [layer.stride] * 2, [1, 1], layer.groups)
        self._post_op = _POST_OPS[layer.activation]
        self._kernel = PackedKernel(partial(torch.ops.mkldnn._reorder_convolution_weight, kernel, *self._geometry))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        output: Tensor = torch.ops.mkldnn._convolution_pointwise(
            x, self._kernel.suiting(x), self._bias, *self._geometry, *self._post_op, ""
        )
        return output
