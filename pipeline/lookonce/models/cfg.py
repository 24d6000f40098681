"""The network that a Darknet cfg describes."""

from collections.abc import Callable
from typing import cast, get_args

from lookonce.errors import UsageError
from lookonce.models.cfg_sections import Section, split_sections
from lookonce.models.layers import (
    Activation,
    Architecture,
    Connected,
    Conv,
    Dropout,
    Grid,
    GridLayout,
    Head,
    Layer,
    Local,
    MaxPool,
    Region,
    Reorg,
    Route,
    Shape,
    Shortcut,
    Upsample,
    output_shape,
)

MAX_CFG_BYTES = 1 << 20
MAX_LAYERS = 1000
MAX_INPUT_SIDE = 8192
MAX_WINDOW = 31
MAX_CHANNELS = 1 << 16
MAX_VALUES = 1 << 30  # in the weights, and in all layers' outputs for one image


def parse_cfg(text: str, origin: str) -> Architecture:
    """The network that a cfg describes. `origin` names the file in errors."""
    sections = split_sections(text, origin)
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

    architecture = Architecture(tuple(layers), tuple(shapes), _HEADS[last.name](last, shapes[-1]))
    if architecture.parameter_count > MAX_VALUES:
        raise UsageError(f"{origin} has {architecture.parameter_count:,} weights, over the limit of {MAX_VALUES:,}")
    return architecture


def _refuse_other_networks(sections: list[Section]) -> None:
    if len(sections) > MAX_LAYERS:
        raise sections[MAX_LAYERS].error(f"is past the limit of {MAX_LAYERS} sections")
    for section in sections:
        if section.name == "yolo":
            raise section.error("is the head of YOLOv3 or later; lookonce runs YOLOv2 and YOLOv1")
    for section in sections[1:-1]:
        if section.name not in _LAYERS:
            raise section.error("is not a supported layer here; use " + ", ".join(sorted(_LAYERS.keys() - _ALIASES)))
    if sections[-1].name not in _HEADS:
        raise sections[-1].error("is the last section, but YOLOv2 ends in [region] and YOLOv1 in [detection]")


def _activation(section: Section, default: str = "logistic") -> Activation:
    return cast(Activation, section.choice("activation", default, get_args(Activation)))


def _earlier_layers(section: Section, key: str, index: int) -> tuple[int, ...]:
    layers = tuple(number + index if number < 0 else number for number in section.numbers(key, int))
    if not all(0 <= layer < index for layer in layers):
        raise section.error(f"{key}={section.text(key)} must name earlier layers", key)
    return layers


def _conv(section: Section, index: int) -> Conv:
    size = section.integer("size", 1, 1, MAX_WINDOW)
    padding = section.integer("padding", 0, 0, MAX_WINDOW)
    for key in ("binary", "xnor", "flipped"):
        section.integer(key, 0, 0, 0)
    return Conv(
        filters=section.integer("filters", 1, 1, MAX_CHANNELS),
        size=size,
        stride=section.integer("stride", 1, 1, MAX_WINDOW),
        padding=size // 2 if section.integer("pad", 0, 0, MAX_WINDOW) else padding,
        groups=section.integer("groups", 1, 1, MAX_CHANNELS),
        batch_norm=bool(section.integer("batch_normalize", 0, 0, 1)),
        activation=_activation(section),
    )


def _local(section: Section, index: int) -> Local:
    size = section.integer("size", 1, 1, MAX_WINDOW)
    return Local(
        filters=section.integer("filters", 1, 1, MAX_CHANNELS),
        size=size,
        stride=section.integer("stride", 1, 1, MAX_WINDOW),
        padding=section.integer("pad", 0, 0, int(size == 3)),  # at other sizes, Darknet disagrees with itself
        activation=_activation(section),
    )


def _connected(section: Section, index: int) -> Connected:
    outputs = section.integer("output", 1, 1, MAX_VALUES)
    return Connected(outputs, bool(section.integer("batch_normalize", 0, 0, 1)), _activation(section))


def _maxpool(section: Section, index: int) -> MaxPool:
    stride = section.integer("stride", 1, 1, MAX_WINDOW)
    size = section.integer("size", stride, 1, MAX_WINDOW)
    return MaxPool(size, stride, section.integer("padding", size - 1, 0, 2 * (size - 1)))


def _route(section: Section, index: int) -> Route:
    return Route(_earlier_layers(section, "layers", index))


def _shortcut(section: Section, index: int) -> Shortcut:
    layer, *others = _earlier_layers(section, "from", index)
    if others:
        raise section.error("from= must name one layer", "from")
    return Shortcut(layer, _activation(section, "linear"))


def _upsample(section: Section, index: int) -> Upsample:
    return Upsample(section.integer("stride", 2, 1, MAX_WINDOW))


def _reorg(section: Section, index: int) -> Reorg:
    for key in ("reverse", "flatten", "extra"):
        section.integer(key, 0, 0, 0)
    return Reorg(section.integer("stride", 1, 1, MAX_WINDOW))


def _dropout(section: Section, index: int) -> Dropout:
    return Dropout(section.fraction("probability", 0.5))


def _region(section: Section, source: Shape) -> Region:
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


def _detection(section: Section, source: Shape) -> Grid:
    for key, default, only in (("coords", 1, 4), ("softmax", 0, 0)):
        section.integer(key, default, only, only)
    layout = section.choice("layout", "darknet", get_args(GridLayout))
    head = Grid(
        side=section.integer("side", 7, 1, MAX_INPUT_SIDE),
        boxes=section.integer("num", 1, 1, MAX_CHANNELS),
        classes=section.integer("classes", 1, 1, MAX_CHANNELS),
        sqrt=bool(section.integer("sqrt", 0, 0, int(layout == "darknet"))),
        layout=layout,
    )
    section.refuse_unread()
    if source.values != head.values:
        raise section.error(
            f"with side={head.side}, num={head.boxes} and classes={head.classes} needs {head.values} values "
            f"from the layer before it, which gives {source.values}"
        )
    return head


_HEADS: dict[str, Callable[[Section, Shape], Head]] = {"region": _region, "detection": _detection}
_ALIASES = {"conv": "convolutional", "max": "maxpool", "conn": "connected"}
_LAYERS: dict[str, Callable[[Section, int], Layer]] = {
    "convolutional": _conv,
    "local": _local,
    "connected": _connected,
    "maxpool": _maxpool,
    "route": _route,
    "shortcut": _shortcut,
    "reorg": _reorg,
    "upsample": _upsample,
    "dropout": _dropout,
}
_LAYERS |= {alias: _LAYERS[name] for alias, name in _ALIASES.items()}
