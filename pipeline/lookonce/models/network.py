"""A layer list built into a torch module.

Shapes: N images, C channels, H rows, W columns; tensors are [N, C, H, W] in any memory format.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookonce.models.layers import LEAKY_SLOPE, Activation, Architecture, Conv, MaxPool, Reorg, Route, Shape
from lookonce.models.weights import Weights

BATCH_NORM_EPSILON = 1e-5  # as in the CUDA code that trained the official weights

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "leaky": partial(F.leaky_relu_, negative_slope=LEAKY_SLOPE),
    "linear": lambda values: values,
    "logistic": torch.sigmoid_,
    "relu": torch.relu_,
}

# Makes a convolution's module from its layer, its input's shape, its kernel and its bias.
ConvFactory = Callable[[Conv, Shape, Tensor, Tensor], nn.Module]


class PlainConv(nn.Module):
    def __init__(self, layer: Conv, source: Shape, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self.kernel, self.bias = nn.Parameter(kernel, requires_grad=False), nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        sums = F.conv2d(x, self.kernel, self.bias, layer.stride, layer.padding, groups=layer.groups)
        return ACTIVATIONS[layer.activation](sums)


class Network(nn.Module):
    """From RGB in 0..1 to the head's raw output, with batch norm folded into the convolutions."""

    def __init__(self, architecture: Architecture, weights: Weights, make_conv: ConvFactory = PlainConv) -> None:
        super().__init__()
        self.layers = architecture.layers
        self.routed = {index for layer in self.layers if isinstance(layer, Route) for index in layer.layers}
        self.convs = nn.ModuleDict(
            {
                str(index): make_conv(layer, architecture.shapes[index], *_folded(layer, index, weights))
                for index, layer in enumerate(self.layers)
                if isinstance(layer, Conv)
            }
        )

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run the layers from `start` up to `stop`. No route among them may reach back before `start`."""
        outputs: dict[int, Tensor] = {}
        for index, layer in enumerate(self.layers[start:stop], start):
            match layer:
                case Conv():
                    x = self.convs[str(index)](x)
                case MaxPool():
                    x = max_pool(x, layer)
                case Reorg(stride):
                    x = reorg(x, stride)
                case Route(layers):
                    x = torch.cat([outputs[routed] for routed in layers], 1) if layers[1:] else outputs[layers[0]]
            if index in self.routed:
                outputs[index] = x
        return x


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


def _folded(layer: Conv, index: int, weights: Weights) -> tuple[Tensor, Tensor]:
    """Fresh arrays: the weights themselves may be read-only, shared through Ray's object store."""
    kernel, bias = weights[f"{index}.kernel"], weights[f"{index}.bias"]
    if not layer.batch_norm:
        return torch.tensor(kernel), torch.tensor(bias)
    gain = weights[f"{index}.scale"] / (weights[f"{index}.variance"] + BATCH_NORM_EPSILON) ** 0.5
    return torch.from_numpy(kernel * gain[:, None, None, None]), torch.from_numpy(
        bias - weights[f"{index}.mean"] * gain
    )
