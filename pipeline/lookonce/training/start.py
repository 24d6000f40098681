"""The model that training starts from: a head for the data's classes, and first values for whatever is new."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from lookonce.errors import UsageError
from lookonce.models.layers import Architecture, Connected, Conv, Head, Region
from lookonce.models.model import Model
from lookonce.models.weights import Weights

_OBJECTNESS_BIAS = -6.0  # nearly every prediction is background


class Start(NamedTuple):
    model: Model
    pretrained: set[int]  # the layers that take a lower learning rate


def start_from(base: Model, labels: tuple[str, ...], head: Head, backbone: Weights, seed: int) -> Start:
    """What `backbone` and `base` have weights for is kept; a changed last layer keeps the rows that still apply."""
    architecture = _with_head(base.architecture, head)
    last = len(architecture.layers) - 1
    known = base.weights | backbone
    same_head = bool(base.weights) and labels == base.labels and head == base.architecture.head
    kept = {name: array for name, array in known.items() if same_head or not name.startswith(f"{last}.")}
    weights = _random_weights(architecture, seed) | kept
    if base.weights and not same_head and isinstance(head, Region):
        _copy_rows(base, labels, np.array(head.anchors), last, weights)
    model = replace(base, architecture=architecture, weights=weights, labels=labels)
    return Start(model, {int(name.split(".")[0]) for name in kept})


def _with_head(architecture: Architecture, head: Head) -> Architecture:
    *body, last = architecture.layers
    values = architecture.shapes[-1].values // (architecture.head.classes + _box_fields(head))
    values *= head.classes + _box_fields(head)
    if isinstance(last, Conv) and last.groups == 1:
        last = replace(last, filters=values // prod(architecture.shapes[-1][1:]))
    elif isinstance(last, Connected):
        last = replace(last, outputs=values)
    elif head.classes != architecture.head.classes:
        raise UsageError("the network must end in a plain convolutional or connected layer to take other classes")
    return Architecture.of(*architecture.input_size, [*body, last], head)


def _box_fields(head: Head) -> int:
    """The values that come with each set of class values."""
    return 5 if isinstance(head, Region) else 5 * head.boxes


def _random_weights(architecture: Architecture, seed: int) -> Weights:
    random, last = np.random.default_rng(seed), len(architecture.layers) - 1
    weights: Weights = {}
    for name, shape in architecture.parameter_shapes().items():
        layer, part = name.split(".")
        if part == "kernel":
            inputs = shape[2] if len(shape) == 3 else prod(shape[1:])
            gain = 0.1 if int(layer) == last else 2**0.5  # a quiet head starts every box at its anchor
            weights[name] = random.standard_normal(shape, np.float32) * np.float32(gain / inputs**0.5)
        else:
            weights[name] = np.full(shape, part in ("scale", "variance"), np.float32)
    if isinstance(architecture.head, Region) and f"{last}.bias" in weights:
        weights[f"{last}.bias"][4 :: 5 + architecture.head.classes] = _OBJECTNESS_BIAS
    return weights


def _copy_rows(base: Model, labels: tuple[str, ...], anchors: np.ndarray, last: int, weights: Weights) -> None:
    """Each anchor takes the nearest old one's box, objectness, and classes that keep their names."""
    assert isinstance(base.architecture.head, Region)
    stretches = np.log(np.array(base.architecture.head.anchors) / anchors[:, None])  # [new, old, 2]
    nearest = np.abs(stretches).sum(axis=2).argmin(axis=1)
    shared = [label for label in labels if label in base.labels]
    new_fields, old_fields = (
        [*range(5), *(5 + names.index(label) for label in shared)] for names in (labels, base.labels)
    )
    for name, old in base.weights.items():
        if name.startswith(f"{last}."):
            new = weights[name].reshape(len(anchors), 5 + len(labels), -1)
            new[:, new_fields] = old.reshape(len(anchors), 5 + len(base.labels), -1)[nearest][:, old_fields]
            if name.endswith("bias"):  # so that its boxes start out the size that they were
                new[:, 2:4, 0] += stretches[np.arange(len(anchors)), nearest]
