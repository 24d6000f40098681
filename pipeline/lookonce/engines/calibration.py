"""Measuring the values that a network's convolutions meet, which int8 needs in order to scale them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lookonce.errors import UsageError
from lookonce.models.layers import Conv
from lookonce.models.model import Calibration, Model
from lookonce.models.network import Network
from lookonce.placement import Run


@torch.inference_mode()
def calibrate(model: Model, runs: Iterable[Run]) -> Model:
    """The model, ready for int8. Each run is uint8 RGB [N, H, W, 3], as the network takes it."""
    network = Network(model.architecture, model.weights)
    if model.trim:
        network.prepare_to_trim(model.architecture, lambda pixels: network(pixels.permute(0, 3, 1, 2) / 255))
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        places = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
        seen[name].append(torch.stack([places.amin(0), places.amax(0), places.mean(0)]))

    for index, layer in enumerate(network.layers):
        if isinstance(layer, Conv):
            network.steps[str(index)].register_forward_pre_hook(partial(note, f"{index}.input"))
    for run in runs:
        for picture in torch.as_tensor(run).split(1):
            network(picture.permute(0, 3, 1, 2) / 255)

    inputs = {}
    for name, pictures in seen.items():
        lows, highs, means = torch.stack(pictures, 1).numpy()
        if not np.isfinite(means).all():
            raise UsageError("this model's values overflow, so it cannot be calibrated")
        inputs[name] = np.stack([lows.min(0), highs.max(0), means.mean(0)])
    return replace(model, calibration=Calibration(inputs, model.weights) if inputs else None)
