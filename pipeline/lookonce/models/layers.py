"""A network as a Darknet-style list of layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

Activation = Literal["leaky", "linear", "logistic", "relu", "relu6"]
GridLayout = Literal["darknet", "cells"]
LEAKY_SLOPE = 0.1
BATCH_NORM_PARTS = ("scale", "mean", "variance")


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
class Local:
    """A convolution with another kernel at each place."""

    filters: int
    size: int
    stride: int
    padding: int
    activation: Activation


@dataclass(frozen=True)
class Connected:
    outputs: int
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
class Shortcut:
    layer: int  # the index of an earlier layer, whose output is added
    activation: Activation


@dataclass(frozen=True)
class Reorg:
    stride: int


@dataclass(frozen=True)
class Upsample:
    stride: int


@dataclass(frozen=True)
class Dropout:
    probability: float


WeightedLayer = Conv | Local | Connected
Layer = WeightedLayer | MaxPool | Route | Shortcut | Reorg | Upsample | Dropout


@dataclass(frozen=True)
class Region:
    """YOLOv2's head."""

    anchors: tuple[tuple[float, float], ...]  # width and height, in cells
    classes: int


@dataclass(frozen=True)
class Grid:
    """YOLOv1's head."""

    side: int
    boxes: int
    classes: int
    sqrt: bool
    layout: GridLayout

    @property
    def values(self) -> int:
        return self.side**2 * (self.classes + 5 * self.boxes)


Head = Region | Grid


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    shapes: tuple[Shape, ...]  # the network's input, then each layer's output
    head: Head

    @classmethod
    def of(cls, width: int, height: int, layers: Sequence[Layer], head: Head) -> "Architecture":
        """Raises ValueError if the layers don't fit that input."""
        shapes = [Shape(3, height, width)]
        for layer in layers:
            shapes.append(output_shape(layer, shapes))
        return cls(tuple(layers), tuple(shapes), head)

    @property
    def input_size(self) -> tuple[int, int]:
        """Width and height."""
        return self.shapes[0].width, self.shapes[0].height

    @property
    def reused(self) -> set[int]:
        """The layers whose output a route or a shortcut reads."""
        routed = {index for layer in self.layers if isinstance(layer, Route) for index in layer.layers}
        return routed | {layer.layer for layer in self.layers if isinstance(layer, Shortcut)}

    @property
    def size_step(self) -> int | None:
        """The input's sides may be any multiple of this. None for a network that is tied to its size."""
        step = max(self.shapes[0].width // shape.width for shape in self.shapes)
        width, height = self.input_size
        tied = any(isinstance(layer, Local | Connected) for layer in self.layers)
        if tied or isinstance(self.head, Grid) or width % step or height % step:
            return None
        try:
            smallest = Architecture.of(step, step, self.layers, self.head)
        except ValueError:
            return None
        in_proportion = all(
            (small.width * width, small.height * height) == (shape.width * step, shape.height * step)
            for small, shape in zip(smallest.shapes, self.shapes, strict=True)
        )
        return step if in_proportion else None

    @property
    def can_trim(self) -> bool:
        """Whether cutting the padding leaves the rest as it was. Otherwise it takes `Wiring.prepare_to_trim`."""
        return bool(self.size_step) and not any(isinstance(layer, Reorg) for layer in self.layers)

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every array of weights, named `LAYER.PART`, in the order of a Darknet file."""
        return {
            f"{index}.{part}": shape
            for index, layer in enumerate(self.layers)
            for part, shape in _parts(layer, *self.shapes[index : index + 2]).items()
        }

    def calibration_shapes(self) -> dict[str, tuple[int, ...]]:
        convolutions = (index for index, layer in enumerate(self.layers) if isinstance(layer, Conv))
        return {f"{index}.input": (3, self.shapes[index].channels) for index in convolutions}

    @property
    def parameter_count(self) -> int:
        return sum(map(prod, self.parameter_shapes().values()))

    @property
    def flops(self) -> int:
        """For one image, counting a multiplication and its addition as two."""
        total = 0
        for layer, source, output in zip(self.layers, self.shapes, self.shapes[1:], strict=False):
            if kernel := _parts(layer, source, output).get("kernel"):
                total += 2 * prod(kernel) * (output.height * output.width if isinstance(layer, Conv) else 1)
        return total


def _parts(layer: Layer, source: Shape, output: Shape) -> dict[str, tuple[int, ...]]:
    if not isinstance(layer, WeightedLayer):
        return {}
    if isinstance(layer, Local):
        return {
            "bias": tuple(output),
            "kernel": (output.height * output.width, layer.filters, source.channels * layer.size**2),
        }
    each = (output.channels,)
    norm = dict.fromkeys(BATCH_NORM_PARTS, each) if layer.batch_norm else {}
    if isinstance(layer, Connected):
        return {"bias": each, "kernel": (layer.outputs, source.values), **norm}
    return {"bias": each, **norm, "kernel": (layer.filters, source.channels // layer.groups, layer.size, layer.size)}


def output_shape(layer: Layer, shapes: list[Shape]) -> Shape:
    """What `layer` makes of `shapes`, the input and the outputs so far. Raises ValueError if it doesn't fit them."""
    channels, height, width = source = shapes[-1]
    match layer:
        case Conv(groups=groups) if channels % groups or layer.filters % groups:
            raise ValueError(f"groups={groups} must divide {channels} channels and {layer.filters} filters")
        case Conv() | Local():
            return _slide(source, layer.filters, layer.size, layer.stride, 2 * layer.padding)
        case Connected(outputs):
            return Shape(outputs, 1, 1)
        case MaxPool():
            return _slide(source, channels, layer.size, layer.stride, layer.padding)
        case Reorg(stride):
            if channels % stride**2 or height % stride or width % stride:
                raise ValueError(f"stride={stride} does not divide its {source} input")
            return Shape(channels * stride**2, height // stride, width // stride)
        case Upsample(stride):
            return Shape(channels, height * stride, width * stride)
        case Route(layers):
            parts = [shapes[index + 1] for index in layers]
            if len({part[1:] for part in parts}) > 1:
                raise ValueError(f"joins outputs of different sizes: {', '.join(map(str, parts))}")
            return Shape(sum(part.channels for part in parts), parts[0].height, parts[0].width)
        case Shortcut(index) if shapes[index + 1] != source:
            raise ValueError(f"adds outputs of different sizes: {source}, {shapes[index + 1]}")
        case Shortcut() | Dropout():
            return source


def _slide(source: Shape, channels: int, size: int, stride: int, padding: int) -> Shape:
    if min(source.height, source.width) + padding < size:
        raise ValueError(f"size={size} is larger than its {source} input")
    height, width = ((side + padding - size) // stride + 1 for side in source[1:])
    return Shape(channels, height, width)
