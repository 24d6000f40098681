"""Pretrained first layers: a Darknet file that ends early, or a MobileNetV2-like classifier from timm."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import UsageError
from lookonce.models import own_format
from lookonce.models.layers import Architecture
from lookonce.models.weights import Weights, check_values, read_weights

_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[
    ..., None, None
]
_PARTS = {"bias": "bias", "scale": "weight", "mean": "running_mean", "variance": "running_var"}


def read_backbone(path: Path, architecture: Architecture) -> Weights:
    if path.suffix.lower() != own_format.SUFFIX:
        return read_weights(path, architecture, whole=False)
    arrays, _ = own_format.read_arrays(path)
    pairs = _timm_convolutions(arrays)
    if {name.rpartition(".")[0] for name in arrays} - {"classifier"} != {name for pair in pairs for name in pair}:
        raise UsageError(
            f"{path} is not timm's MobileNetV2 or EfficientNet-Lite; other backbones come as Darknet files"
        )

    shapes, weights = architecture.parameter_shapes(), {}
    layers = iter(dict.fromkeys(name.split(".")[0] for name in shapes))
    for conv, norm in pairs:
        layer, kernel = next(layers, "past the last"), arrays[f"{conv}.weight"]
        if shapes.get(f"{layer}.kernel") != kernel.shape or f"{layer}.scale" not in shapes:
            if conv == "conv_head":  # a detector may do without it
                break
            raise UsageError(
                f"{path} does not fit the network: its {conv} is {list(kernel.shape)} with batch norm, "
                f"and layer {layer} is {list(shapes.get(f'{layer}.kernel', ()))}"
            )
        weights[f"{layer}.kernel"] = kernel.astype(np.float32)
        weights |= {f"{layer}.{ours}": arrays[f"{norm}.{its}"].astype(np.float32) for ours, its in _PARTS.items()}
        if conv == "conv_stem":  # it expects normalised input, and ours is 0..1
            weights[f"{layer}.kernel"] /= _IMAGENET_DEVIATION
            weights[f"{layer}.mean"] += (weights[f"{layer}.kernel"] * _IMAGENET_MEAN).sum(axis=(1, 2, 3))
    check_values(weights, path)
    return weights


def _timm_convolutions(arrays: dict[str, NDArray[Any]]) -> list[tuple[str, str]]:
    """The names of each convolution and its batch norm, in the order that they run."""
    found = (re.match(r"blocks\.(\d+)\.(\d+)\.", name) for name in arrays)
    pairs = [("conv_stem", "bn1")]
    for stage, index in sorted({(int(match[1]), int(match[2])) for match in found if match}):
        block = f"blocks.{stage}.{index}"
        convs = ("pw", "dw", "pwl") if f"{block}.conv_pwl.weight" in arrays else ("dw", "pw")
        pairs += [(f"{block}.conv_{conv}", f"{block}.bn{at}") for at, conv in enumerate(convs, start=1)]
    return [*pairs, ("conv_head", "bn2")]
