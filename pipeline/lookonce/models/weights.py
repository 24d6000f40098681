"""Darknet's weights format: a short header, then every array as float32."""

import struct
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import UsageError
from lookonce.models.layers import Architecture

Weights = dict[str, NDArray[np.float32]]

_IMPOSTORS = {b"<": "an HTML page", b"version https://git-lfs": "a Git LFS pointer"}


def read_weights(path: Path, architecture: Architecture, whole: bool = True) -> Weights:
    """Unless it must be `whole`, the file may end after any layer, as a pretrained backbone's does."""
    try:
        header, transposed = check_weights_size(path, architecture, whole)
        values = np.fromfile(path, "<f4", offset=header)
    except OSError as error:
        raise UsageError(f"cannot read weights {path}: {error.strerror}") from None
    weights: Weights = {}
    start = 0
    for name, shape in architecture.parameter_shapes().items():
        if start < len(values):
            flat = values[start : start + prod(shape)]
            is_matrix = len(shape) == 2
            weights[name] = flat.reshape(shape[::-1]).T.copy() if transposed and is_matrix else flat.reshape(shape)
            start += flat.size
    check_values(weights, path)
    return weights


def encode_weights(weights: Weights) -> bytes:
    return b"".join([struct.pack("<iiiq", 0, 2, 0, 0), *(array.astype("<f4").tobytes() for array in weights.values())])


def check_values(weights: Weights, path: Path) -> None:
    for name, array in weights.items():
        layer, part = name.split(".")
        if not np.isfinite(array).all() or (part == "variance" and array.min() < 0):
            raise UsageError(
                f"{path}: the {part} of layer {layer} holds impossible values; "
                "the file is damaged, belongs to another cfg, or its training diverged"
            )


def check_weights_size(path: Path, architecture: Architecture, whole: bool = True) -> tuple[int, bool]:
    """Refuse a file of the wrong size. Returns the header's length, and whether connected layers are transposed."""
    with path.open("rb") as file:
        start = file.read(64)
    major, minor = struct.unpack("<ii", start[:8].ljust(8, b"\0"))
    header = 20 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 16
    shapes = architecture.parameter_shapes()
    ends = accumulate(4 * prod(shape) for shape in shapes.values())
    layer_ends = {name.split(".")[0]: header + end for name, end in zip(shapes, ends, strict=True)}.values()
    size, expected = path.stat().st_size, header + 4 * architecture.parameter_count
    if size == expected or (not whole and size in layer_ends):
        return header, major > 1000 or minor > 1000
    refuse_impostor(path, start, "Darknet weights")
    need = f"its network needs {expected:,}" if whole else "no layer of the network ends there"
    raise UsageError(f"{path} has {size:,} bytes, but {need}: the file is incomplete or is for another cfg")


def refuse_impostor(path: Path, start: bytes, wanted: str) -> None:
    for prefix, kind in _IMPOSTORS.items():
        if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(prefix):
            raise UsageError(f"{path} is {kind}, not {wanted}; download it again")
