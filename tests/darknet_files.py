"""Darknet models with made-up weights, for tests and benchmarks."""

import struct
from pathlib import Path

import numpy as np

from lookonce.models.cfg import parse_cfg
from lookonce.models.model import Model


def write_model(path, cfg, weights, version=(0, 2)):
    """Write `path` and the cfg beside it. From version 0.2 on, the header's count of images seen has 8 bytes."""
    path = Path(path)
    path.with_suffix(".cfg").write_text(cfg)
    with path.open("wb") as file:
        file.write(struct.pack("<iiiq" if version >= (0, 2) else "<iiii", *version, 0, 1234))
        for array in weights.values():
            file.write(np.asarray(array, "<f4").tobytes())
    return path


def seeded_weights(cfg, seed=0, objectness_bias=0.0):
    """Random weights, scaled so that every layer's output stays near 1."""
    architecture = parse_cfg(cfg, "cfg")
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in architecture.parameter_shapes().items():
        values = random.standard_normal(shape, np.float32)
        if name.endswith("kernel"):
            values *= np.sqrt(1.7 / (shape[2] if len(shape) == 3 else values[0].size), dtype=np.float32)
        else:
            values = values * 0.1 + name.endswith(("scale", "variance"))
        weights[name] = values
    if objectness_bias:
        weights[f"{len(architecture.layers) - 1}.bias"][4 :: 5 + architecture.head.classes] += objectness_bias
    return weights


def seeded_model(cfg, objectness_bias=0.0):
    architecture = parse_cfg(cfg, "cfg")
    labels = tuple(map(str, range(architecture.head.classes)))
    return Model(architecture, seeded_weights(cfg, 0, objectness_bias), labels, "letterbox")


MARKER_LABELS = ("red", "green", "blue")
MARKER_CFG = """[net]
width=128
height=128
channels=3

[convolutional]
filters=3
size=14
stride=2
padding=6
activation=relu

[convolutional]
filters=8
size=1
activation=linear

[region]
anchors=13,13
classes=3
num=1
softmax=1
"""


def write_marker_model(path):
    """A real network that finds the red, green and blue squares of `clips.scene`, to within a cell of 2 px."""
    taper = np.outer(*[np.bartlett(16)[1:-1]] * 2)
    purity = (np.eye(3) * 1.5 - 0.5)[:, :, None, None] * taper / taper.sum()  # 1 on a pure colour, 0 on grey
    head, bias = np.zeros((8, 3)), np.zeros(8)
    head[5:] = 20 * np.eye(3)
    head[4], bias[4] = 10, -6
    path = write_model(path, MARKER_CFG, {"0.bias": np.zeros(3), "0.kernel": purity, "1.bias": bias, "1.kernel": head})
    path.with_suffix(".names").write_text("\n".join(MARKER_LABELS))
    return path
