"""A network for the GPU, in which each convolution takes one pass over memory, or two where cuDNN multiplies faster."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookonce.kernels import convolution
from lookonce.kernels.convolution import Tiling
from lookonce.models.layers import Conv, MaxPool, Shape, WeightedLayer
from lookonce.models.model import Model
from lookonce.models.network import PlainLayer, Wiring, folded

_HALVE = MaxPool(size=2, stride=2, padding=1)


class FusedNetwork(Wiring):
    """From uint8 [N, 3, H, W], channels-last, to the head's raw output."""

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        architecture, reused = model.architecture, model.architecture.reused
        steps: dict[int, nn.Module] = {}
        for index, layer in enumerate(architecture.layers):
            if not isinstance(layer, WeightedLayer):
                continue
            source, output = architecture.shapes[index : index + 2]
            kernel, bias = (array.to(device) for array in folded(index, model.weights))
            if not isinstance(layer, Conv):
                steps[index] = PlainLayer(layer, source, kernel.to(dtype), bias.to(dtype))
                continue
            halves = architecture.layers[index + 1 : index + 2] == (_HALVE,) and not (output.height | output.width) % 2
            pool = halves and index not in reused and layer.groups == 1
            steps[index] = _fastest(layer, source, kernel, bias, pool, dtype)
            if pool:
                steps[index + 1] = nn.Identity()
        super().__init__(architecture, steps)
        self._dtype, self._reads_bytes = dtype, isinstance(steps.get(0), DenseConv)
        self.eval()

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        return super().forward(x if self._reads_bytes else x.to(self._dtype).div_(255), start, stop)


def _fastest(layer: Conv, source: Shape, kernel: Tensor, bias: Tensor, pool: bool, dtype: torch.dtype) -> nn.Module:
    if layer.groups == source.channels == layer.filters and not pool:
        return DepthwiseConv(layer, kernel, bias)
    if layer.groups == 1 and (layer.size == 1 or source.channels <= 32):
        return DenseConv(layer, kernel.to(dtype), bias, pool, choose_tiling(layer, source, pool))
    return CudnnConv(layer, kernel.to(dtype), bias, pool)


def choose_tiling(layer: Conv, source: Shape, pool: bool) -> Tiling:
    """From a sweep on an H100, among those that fit the 99 KB of shared memory that smaller cards have."""
    run, filters = (layer.size + pool * layer.stride) * source.channels, layer.filters * (4 if pool else 1)
    width = 32 if filters <= 32 else 64 if filters <= 64 else 128
    if pool and filters >= 256:
        return Tiling(places=64, filters=256, depth=32, warps=4, stages=4)
    if run > 128:
        return Tiling(places=128, filters=width, depth=64, warps=4, stages=3)
    depth = 16 if run <= 16 else 32 if run < 128 else 64
    return Tiling(places=128 if width < 128 else 64, filters=width, depth=depth, warps=4, stages=2)


class DenseConv(nn.Module):
    def __init__(self, layer: Conv, kernel: Tensor, bias: Tensor, pool: bool, tiling: Tiling) -> None:
        super().__init__()
        self._arguments = convolution.pack_dense(kernel, layer.stride, pool, tiling), bias, layer, pool, tiling

    def forward(self, x: Tensor) -> Tensor:
        return convolution.dense(_channels_last(x), *self._arguments)


class DepthwiseConv(nn.Module):
    def __init__(self, layer: Conv, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._arguments = kernel[:, 0].permute(1, 2, 0).contiguous(), bias, layer

    def forward(self, x: Tensor) -> Tensor:
        return convolution.depthwise(_channels_last(x), *self._arguments)


class CudnnConv(nn.Module):
    def __init__(self, layer: Conv, kernel: Tensor, bias: Tensor, pool: bool) -> None:
        super().__init__()
        self._layer, self._kernel, self._bias, self._pool = layer, _channels_last(kernel), bias, pool

    def forward(self, x: Tensor) -> Tensor:
        layer = self._layer
        sums = F.conv2d(x, self._kernel, None, layer.stride, layer.padding, groups=layer.groups)
        return convolution.finish(_channels_last(sums), self._bias, layer, self._pool)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
