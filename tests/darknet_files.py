"""Darknet models with made-up weights, for tests and benchmarks."""

import struct
from pathlib import Path

import numpy as np

from lookonce.models.cfg import parse_cfg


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
            values *= np.sqrt(1.7 / values[0].size, dtype=np.float32)
        else:
            values = values * 0.1 + name.endswith(("scale", "variance"))
        weights[name] = values
    weights[f"{len(architecture.layers) - 1}.bias"][4 :: 5 + architecture.head.classes] += objectness_bias
    return weights
