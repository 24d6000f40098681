"""Darknet's cfg format."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TypeVar, cast, get_args

from lookonce.errors import UsageError
from lookonce.models.layers import (
    Activation,
    Architecture,
    Conv,
    Layer,
    MaxPool,
    Region,
    Reorg,
    Route,
    Shape,
    output_shape,
)

MAX_CFG_BYTES = 1 << 20
MAX_LAYERS = 1000
MAX_INPUT_SIDE = 8192
MAX_WINDOW = 31
MAX_CHANNELS = 1 << 16
MAX_VALUES = 1 << 30  # in the weights, and in all layers' outputs for one image

# Keys that only training reads. Any other unknown key in a layer might change its output, so it is refused.
_TRAINING_KEYS = set(
    """absolute bias_match class_scale classfix coord_scale dontsave focal_loss jitter learning_rate log mask_scale max
    max_delta noobject_scale object_scale onlyforward probability random rescore resize smooth sqrt stopbackward thresh
    truth""".split()
)

_Number = TypeVar("_Number", int, float)


@dataclass
class _Section:
    origin: str
    name: str
    line: int
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)  # key: value and line
    read: set[str] = field(default_factory=set)

    def error(self, message: str, key: str = "") -> UsageError:
        message = re.sub(r"(\S{50})\S+", r"\1...", message)
        line = self.entries[key][1] if key in self.entries else self.line
        return UsageError(f"{self.origin}, line {line}: [{self.name}] {message}")

    def text(self, key: str, default: object = None) -> str:
        self.read.add(key)
        if key in self.entries:
            return self.entries[key][0]
        if default is None:
            near = [
                other for other in self.entries if other not in self.read and get_close_matches(other.lower(), [key])
            ][:1]
            raise self.error(f"needs {key}=" + (f"; is {near[0]!r} a misspelling?" if near else ""), *near)
        return str(default)

    def numbers(self, key: str, kind: Callable[[str], _Number], default: int | None = None) -> list[_Number]:
        text = self.text(key, default)
        try:
            return [kind(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            raise self.error(f"{key}={text} is not {'a whole' if kind is int else 'a'} number", key) from None

    def integer(self, key: str, default: int | None, low: int, high: int) -> int:
        values = self.numbers(key, int, default)
        if len(values) != 1 or not low <= values[0] <= high:
            allowed = f"must be {low} to {high}" if low < high else f"is not supported, only {key}={low}"
            raise self.error(f"{key}={self.text(key, default)} {allowed}", key)
        return values[0]

    def refuse_unread(self) -> None:
        for key in self.entries:
            if key not in self.read | _TRAINING_KEYS:
                near = get_close_matches(key.lower(), self.read, n=1, cutoff=0.8)
                raise self.error(f"has unsupported key {key!r}" + (f"; did you mean {near[0]}?" if near else ""), key)


def parse_cfg(text: str, origin: str) -> Architecture:
    """The network that a cfg describes. `origin` names the file in errors."""
    sections = _sections(text, origin)
    if not sections or sections[0].name not in ("net", "network"):
        raise UsageError(f"{origin} is not a Darknet cfg: it must start with [net]")
    _refuse_other_networks(sections)
    net, *body, last = sections

    width, height = (net.integer(key, None, 1, MAX_INPUT_SIDE) for key in ("width", "height"))
    shapes = [Shape(net.integer("channels", 3, 3, 3), height, width)]
    layers: list[Layer] = []
    for section in body:
        layers.append(_LAYERS[section.name](section, len(layers)))
        section.refuse_unread()
        try:
            shapes.append(output_shape(layers[-1], shapes))
        except ValueError as error:
            raise section.error(str(error)) from None
        if sum(shape.values for shape in shapes) > MAX_VALUES:
            raise section.error(f"brings the layers' outputs over the limit of {MAX_VALUES:,} values an image")

    architecture = Architecture(tuple(layers), tuple(shapes), _region(last, shapes[-1]))
    if architecture.parameter_count > MAX_VALUES:
        raise UsageError(f"{origin} has {architecture.parameter_count:,} weights, over the limit of {MAX_VALUES:,}")
    return architecture


def _sections(text: str, origin: str) -> list[_Section]:
    sections: list[_Section] = []
    for number, raw in enumerate(text.split("\n"), start=1):
        line = "".join(re.split("[#;]", raw, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(_Section(origin, line[1:-1][:40], number))
        elif equals and sections:
            sections[-1].entries.setdefault(key, (value, number))
        elif line:
            raise UsageError(f"{origin}, line {number}: expected a Darknet [section] or key=value, got {raw[:40]!r}")
    return sections


def _refuse_other_networks(sections: list[_Section]) -> None:
    if len(sections) > MAX_LAYERS:
        raise sections[MAX_LAYERS].error(f"is past the limit of {MAX_LAYERS} sections")
    for section in sections:
        if section.name in ("yolo", "detection"):
            version = "YOLOv3 or later" if section.name == "yolo" else "YOLOv1"
            raise section.error(f"is the head of {version}; lookonce runs YOLOv2, which ends in [region]")
    for section in sections[1:-1]:
        if section.name not in _LAYERS:
            raise section.error("is not a supported layer here; use convolutional, maxpool, route, reorg or dropout")
    if sections[-1].name != "region":
        raise sections[-1].error("is the last section, but a YOLOv2 network ends in [region]")


def _conv(section: _Section, index: int) -> Conv:
    size = section.integer("size", 1, 1, MAX_WINDOW)
    padding = section.integer("padding", 0, 0, MAX_WINDOW)
    activation = section.text("activation", "logistic")
    if activation not in get_args(Activation):
        raise section.error(f"activation={activation} is not one of {', '.join(get_args(Activation))}", "activation")
    for key in ("binary", "xnor", "flipped"):
        section.integer(key, 0, 0, 0)
    return Conv(
        filters=section.integer("filters", 1, 1, MAX_CHANNELS),
        size=size,
        stride=section.integer("stride", 1, 1, MAX_WINDOW),
        padding=size // 2 if section.integer("pad", 0, 0, MAX_WINDOW) else padding,
        groups=section.integer("groups", 1, 1, MAX_CHANNELS),
        batch_norm=bool(section.integer("batch_normalize", 0, 0, 1)),
        activation=cast(Activation, activation),
    )


def _maxpool(section: _Section, index: int) -> MaxPool:
    stride = section.integer("stride", 1, 1, MAX_WINDOW)
    size = section.integer("size", stride, 1, MAX_WINDOW)
    return MaxPool(size, stride, section.integer("padding", size - 1, 0, 2 * (size - 1)))


def _route(section: _Section, index: int) -> Route:
    layers = tuple(number + index if number < 0 else number for number in section.numbers("layers", int))
    if not all(0 <= layer < index for layer in layers):
        raise section.error(f"layers={section.text('layers')} must name earlier layers", "layers")
    return Route(layers)


def _reorg(section: _Section, index: int) -> Reorg:
    for key in ("reverse", "flatten", "extra"):
        section.integer(key, 0, 0, 0)
    return Reorg(section.integer("stride", 1, 1, MAX_WINDOW))


def _dropout(section: _Section, index: int) -> MaxPool:
    """Outside training it changes nothing, but routes count it as a layer."""
    return MaxPool(size=1, stride=1, padding=0)


def _region(section: _Section, source: Shape) -> Region:
    for key in ("tree", "map"):
        if key in section.entries:
            raise section.error(f"{key}= (YOLO9000's class hierarchy) is not supported", key)
    for key, default, only in (("background", 0, 0), ("coords", 4, 4), ("softmax", 0, 1)):
        section.integer(key, default, only, only)
    classes, count = section.integer("classes", 20, 1, MAX_CHANNELS), section.integer("num", 1, 1, MAX_CHANNELS)
    sizes = section.numbers("anchors", float)
    section.refuse_unread()
    if len(sizes) != 2 * count or not all(0 < size <= MAX_INPUT_SIDE for size in sizes):
        raise section.error(f"anchors must be {2 * count} positive numbers, since num={count}", "anchors")
    if source.channels != count * (5 + classes):
        raise section.error(
            f"with num={count} and classes={classes} needs filters={count * (5 + classes)} "
            f"in the layer before it, which has {source.channels}"
        )
    return Region(tuple(zip(sizes[::2], sizes[1::2], strict=True)), classes)


_LAYERS: dict[str, Callable[[_Section, int], Layer]] = {
    "convolutional": _conv,
    "conv": _conv,
    "maxpool": _maxpool,
    "max": _maxpool,
    "route": _route,
    "reorg": _reorg,
    "dropout": _dropout,
}
