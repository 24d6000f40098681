"""Darknet's weights format: a short header, then every array as float32."""

import struct
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import UsageError
from lookonce.models.layers import Architecture

Weights = dict[str, NDArray[np.float32]]

_IMPOSTORS = {b"<": "an HTML page", b"version https://git-lfs": "a Git LFS pointer"}


def read_weights(path: Path, architecture: Architecture) -> Weights:
    try:
        values = np.fromfile(path, "<f4", offset=check_weights_size(path, architecture))
    except OSError as error:
        raise UsageError(f"cannot read weights {path}: {error.strerror}") from None
    weights: Weights = {}
    start = 0
    for name, shape in architecture.parameter_shapes().items():
        array = weights[name] = values[start : start + prod(shape)].reshape(shape)
        start += array.size
        layer, part = name.split(".")
        if not np.isfinite(array).all() or (part == "variance" and array.min() < 0):
            raise UsageError(
                f"{path}: the {part} of layer {layer} holds impossible values; "
                "the file is damaged, belongs to another cfg, or its training diverged"
            )
    return weights


def check_weights_size(path: Path, architecture: Architecture) -> int:
    """Refuse a file that does not hold exactly this network's weights. Returns the header's length."""
    with path.open("rb") as file:
        start = file.read(64)
    major, minor = struct.unpack("<ii", start[:8].ljust(8, b"\0"))
    header = 20 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 16
    size, expected = path.stat().st_size, header + 4 * architecture.parameter_count
    if size == expected:
        return header
    for prefix, kind in _IMPOSTORS.items():
        if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(prefix):
            raise UsageError(f"{path} is {kind}, not Darknet weights; download it again")
    raise UsageError(
        f"{path} has {size:,} bytes, but its network needs {expected:,}: the file is incomplete or is for another cfg"
    )
