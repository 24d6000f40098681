"""A network as a Darknet-style list of layers."""

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

Activation = Literal["leaky", "linear", "logistic", "relu"]
LEAKY_SLOPE = 0.1


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def values(self) -> int:
        return prod(self)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


@dataclass(frozen=True)
class Conv:
    filters: int
    size: int
    stride: int
    padding: int  # on each side
    groups: int
    batch_norm: bool
    activation: Activation


@dataclass(frozen=True)
class MaxPool:
    size: int
    stride: int
    padding: int  # both sides together, the smaller half first


@dataclass(frozen=True)
class Route:
    layers: tuple[int, ...]  # indices of earlier layers, whose outputs are joined by channel


@dataclass(frozen=True)
class Reorg:
    stride: int


Layer = Conv | MaxPool | Route | Reorg


@dataclass(frozen=True)
class Region:
    anchors: tuple[tuple[float, float], ...]  # width and height, in cells
    classes: int


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    shapes: tuple[Shape, ...]  # the network's input, then each layer's output
    head: Region

    @property
    def input_size(self) -> tuple[int, int]:
        """Width and height."""
        return self.shapes[0].width, self.shapes[0].height

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every array of weights, named `LAYER.PART`, in the order of a Darknet file."""
        shapes: dict[str, tuple[int, ...]] = {}
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Conv):
                for part in ("bias", "scale", "mean", "variance") if layer.batch_norm else ("bias",):
                    shapes[f"{index}.{part}"] = (layer.filters,)
                depth = self.shapes[index].channels // layer.groups
                shapes[f"{index}.kernel"] = (layer.filters, depth, layer.size, layer.size)
        return shapes

    @property
    def parameter_count(self) -> int:
        return sum(map(prod, self.parameter_shapes().values()))


def output_shape(layer: Layer, shapes: list[Shape]) -> Shape:
    """What `layer` makes of `shapes`, the input and the outputs so far. Raises ValueError if it doesn't fit them."""
    channels, height, width = source = shapes[-1]
    match layer:
        case Conv():
            if channels % layer.groups or layer.filters % layer.groups:
                raise ValueError(f"groups={layer.groups} must divide {channels} channels and {layer.filters} filters")
            return _slide(source, layer.filters, layer.size, layer.stride, 2 * layer.padding)
        case MaxPool():
            return _slide(source, channels, layer.size, layer.stride, layer.padding)
        case Reorg(stride):
            if channels % stride**2 or height % stride or width % stride:
                raise ValueError(f"stride={stride} does not divide its {source} input")
            return Shape(channels * stride**2, height // stride, width // stride)
        case Route(layers):
            parts = [shapes[index + 1] for index in layers]
            if len({part[1:] for part in parts}) > 1:
                raise ValueError(f"joins outputs of different sizes: {', '.join(map(str, parts))}")
            return Shape(sum(part.channels for part in parts), parts[0].height, parts[0].width)


def _slide(source: Shape, channels: int, size: int, stride: int, padding: int) -> Shape:
    if min(source.height, source.width) + padding < size:
        raise ValueError(f"size={size} is larger than its {source} input")
    height, width = ((side + padding - size) // stride + 1 for side in source[1:])
    return Shape(channels, height, width)
