"""A network written as a Darknet cfg."""

from collections.abc import Mapping

from lookonce.models.layers import (
    Architecture,
    Connected,
    Conv,
    Dropout,
    Grid,
    Head,
    Layer,
    Local,
    MaxPool,
    Region,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)

_Keys = dict[str, object]


def format_cfg(architecture: Architecture, net_keys: Mapping[str, object] | None = None) -> str:
    width, height = architecture.input_size
    sections: list[tuple[str, _Keys]] = [
        ("net", {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3, **(net_keys or {})}),
        *(_layer(layer, index) for index, layer in enumerate(architecture.layers)),
        _head(architecture.head),
    ]
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={_text(value)}\n" for key, value in keys.items()) for name, keys in sections
    )


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value)


def _layer(layer: Layer, index: int) -> tuple[str, _Keys]:
    keys: _Keys = dict(vars(layer))
    if "batch_norm" in keys:
        keys["batch_normalize"] = keys.pop("batch_norm")
    match layer:
        case Conv():
            if layer.padding == layer.size // 2:  # the usual spelling, and the only one that every reader knows
                del keys["padding"]
                keys["pad"] = 1
            return "convolutional", keys
        case Local():
            keys["pad"] = keys.pop("padding")
            return "local", keys
        case Connected():
            keys["output"] = keys.pop("outputs")
            return "connected", keys
        case Route(layers):
            return "route", {"layers": tuple(layer - index for layer in layers)}
        case Shortcut(other, activation):
            return "shortcut", {"from": other - index, "activation": activation}
        case MaxPool() | Reorg() | Upsample() | Dropout():
            return type(layer).__name__.lower(), keys


def _head(head: Head) -> tuple[str, _Keys]:
    keys: _Keys = {"classes": head.classes, "coords": 4}
    match head:
        case Region(anchors):
            return "region", keys | {"anchors": anchors, "num": len(anchors), "softmax": 1}
        case Grid():
            keys |= {"side": head.side, "num": head.boxes, "sqrt": head.sqrt}
            return "detection", keys | ({} if head.layout == "darknet" else {"layout": head.layout})
