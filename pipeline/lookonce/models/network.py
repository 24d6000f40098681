"""A layer list built into a torch module.

Shapes: N images, C channels, H rows, W columns; tensors are [N, C, H, W] in any memory format.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookonce.models.layers import (
    LEAKY_SLOPE,
    Activation,
    Architecture,
    Connected,
    Conv,
    Dropout,
    Local,
    MaxPool,
    Reorg,
    Route,
    Shape,
    Shortcut,
    Upsample,
    WeightedLayer,
)
from lookonce.models.weights import Weights
from lookonce.placement import LETTERBOX_GREY

BATCH_NORM_EPSILON = 1e-5  # as in the CUDA code that trained the official weights

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "leaky": partial(F.leaky_relu_, negative_slope=LEAKY_SLOPE),
    "linear": lambda values: values,
    "logistic": torch.sigmoid_,
    "relu": torch.relu_,
    "relu6": partial(F.relu6, inplace=True),
}

# Makes a convolution's module from its layer, its input's shape, its kernel and its bias.
ConvFactory = Callable[[Conv, Shape, Tensor, Tensor], nn.Module]


def weighted_sums(layer: WeightedLayer, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """A layer before its batch norm and activation."""
    match layer:
        case Conv():
            return F.conv2d(x, kernel, bias, layer.stride, layer.padding, groups=layer.groups)
        case Connected():
            return F.linear(x.flatten(1), kernel, bias)[:, :, None, None]
        case Local():
            assert bias is not None
            windows = F.unfold(x, layer.size, padding=layer.padding, stride=layer.stride)
            return torch.einsum("nkp,pck->ncp", windows, kernel).reshape(-1, *bias.shape) + bias


class PlainLayer(nn.Module):
    def __init__(self, layer: WeightedLayer, source: Shape, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self.kernel, self.bias = nn.Parameter(kernel, requires_grad=False), nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.layer.activation](weighted_sums(self.layer, x, self.kernel, self.bias))


class _TrimmedReorg(nn.Module):
    """Reorg moves values across the whole map, in a way that depends on its shape. So a trimmed map is shuffled
    in the middle of a whole one: the first that this module is given, which must be that of bare padding.
    """

    def __init__(self, stride: int, cell: int) -> None:
        """`cell` is the side, in this map, of a step in the input's size."""
        super().__init__()
        self._stride, self._cell = stride, cell
        self._padding: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self._padding is None:
            self._padding = x.clone(memory_format=torch.contiguous_format)
        stride, (count, _, height, width) = self._stride, x.shape
        spare = self._padding.shape[2] - height, self._padding.shape[3] - width
        top, left = (side // 2 // self._cell * self._cell for side in spare)
        whole = self._padding.repeat(count, 1, 1, 1)
        whole[:, :, top : top + height, left : left + width] = x
        rows, columns = slice(top // stride, (top + height) // stride), slice(left // stride, (left + width) // stride)
        return reorg(whole, stride)[:, :, rows, columns]


class Wiring(nn.Module):
    """Runs the layers in turn. `steps` has a module for each layer with weights, and may stand in for any other."""

    def __init__(self, architecture: Architecture, steps: Mapping[int, nn.Module]) -> None:
        super().__init__()
        self.layers, self.reused = architecture.layers, architecture.reused
        self.steps = nn.ModuleDict({str(index): step for index, step in steps.items()})

    def prepare_to_trim(self, architecture: Architecture, run: Callable[[Tensor], Tensor]) -> None:
        """Let a network with reorg take trimmed letterboxes. `run` passes uint8 [N, H, W, 3] through this network."""
        if architecture.can_trim or not (step := architecture.size_step):
            return
        width, height = architecture.input_size
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Reorg):
                self.steps[str(index)] = _TrimmedReorg(layer.stride, architecture.shapes[index].width * step // width)
        run(torch.full((1, height, width, 3), LETTERBOX_GREY, dtype=torch.uint8))

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run the layers from `start` up to `stop`. None among them may reach back before `start`."""
        outputs: dict[int, Tensor] = {}
        for index, layer in enumerate(self.layers[start:stop], start):
            match layer:
                case _ if str(index) in self.steps:
                    x = self.steps[str(index)](x)
                case MaxPool():
                    x = max_pool(x, layer)
                case Reorg(stride):
                    x = reorg(x, stride)
                case Route(layers):
                    x = torch.cat([outputs[routed] for routed in layers], 1) if layers[1:] else outputs[layers[0]]
                case Shortcut(other, activation):
                    x = ACTIVATIONS[activation](x + outputs[other])
                case Upsample(stride):
                    x = F.interpolate(x, scale_factor=stride).to(x.dtype)  # autocast would widen it
                case Dropout(probability):
                    x = F.dropout(x, probability, self.training)
            if index in self.reused:
                outputs[index] = x
        return x


class Network(Wiring):
    """From RGB in 0..1 to the head's raw output, with batch norm folded into the kernels."""

    def __init__(self, architecture: Architecture, weights: Weights, make_conv: ConvFactory = PlainLayer) -> None:
        steps: dict[int, nn.Module] = {}
        for index, (layer, source) in enumerate(zip(architecture.layers, architecture.shapes, strict=False)):
            if isinstance(layer, Conv):
                steps[index] = make_conv(layer, source, *folded(index, weights))
            elif isinstance(layer, WeightedLayer):
                steps[index] = PlainLayer(layer, source, *folded(index, weights))
        super().__init__(architecture, steps)
        self.eval()


def max_pool(x: Tensor, layer: MaxPool) -> Tensor:
    size, stride = layer.size, layer.stride
    before = layer.padding // 2
    height, width = ((side + layer.padding - size) // stride * stride + size - before for side in x.shape[2:])
    padding = (before, width - x.shape[3], before, height - x.shape[2])  # just what the windows reach
    if any(padding):
        x = F.pad(x, padding, value=-torch.inf)
    if size == 2 and x.is_cpu:  # max_pool2d also finds indices, which takes the CPU several times as long
        rows = torch.maximum(x[:, :, :-1:stride], x[:, :, 1::stride])
        return torch.maximum(rows[..., :-1:stride], rows[..., 1::stride])
    return F.max_pool2d(x, size, stride)


def reorg(x: Tensor, stride: int) -> Tensor:
    """Darknet's reorg, which is not pixel_unshuffle: it reads its input's memory as if it had another shape."""
    count, channels, height, width = x.shape
    blocks = x.reshape(count, channels // stride**2, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
    shuffled = blocks.reshape(count, channels * stride**2, height // stride, width // stride)
    return shuffled.contiguous(memory_format=torch.channels_last)


def folded(index: int, weights: Weights) -> tuple[Tensor, Tensor]:
    """A layer's kernel and bias in fresh arrays: the weights themselves may be read-only, shared through Ray."""
    kernel, bias = weights[f"{index}.kernel"], weights[f"{index}.bias"]
    if f"{index}.scale" not in weights:
        return torch.tensor(kernel), torch.tensor(bias)
    gain = weights[f"{index}.scale"] / (weights[f"{index}.variance"] + BATCH_NORM_EPSILON) ** 0.5
    scaled = kernel * gain.reshape(-1, *[1] * (kernel.ndim - 1))
    return torch.from_numpy(scaled), torch.from_numpy(bias - weights[f"{index}.mean"] * gain)
