"""A network in the form that learns: batch norm is still apart from the kernels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookonce.models.layers import Architecture, WeightedLayer
from lookonce.models.network import ACTIVATIONS, BATCH_NORM_EPSILON, Wiring, weighted_sums
from lookonce.models.weights import Weights


class TrainableNetwork(Wiring):
    """Its state has the names of `Weights` after a prefix. The first `frozen` layers don't change."""

    def __init__(self, architecture: Architecture, weights: Weights, frozen: int) -> None:
        steps = {}
        for index, layer in enumerate(architecture.layers):
            if isinstance(layer, WeightedLayer):
                own = {name.split(".")[1]: array for name, array in weights.items() if name.startswith(f"{index}.")}
                steps[index] = _TrainableLayer(layer, own).requires_grad_(index >= frozen)
        super().__init__(architecture, steps)
        self._names = list(architecture.parameter_shapes())

    def weights(self) -> Weights:
        state = self.steps.state_dict()
        return {name: np.array(state[name].numpy(force=True), order="C") for name in self._names}


class _TrainableLayer(nn.Module):
    kernel: Tensor
    bias: Tensor
    scale: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, layer: WeightedLayer, arrays: Weights) -> None:
        super().__init__()
        self._layer, self._normalised = layer, "scale" in arrays
        for part, array in arrays.items():
            if part in ("mean", "variance"):
                self.register_buffer(part, torch.tensor(array))
            else:
                self.register_parameter(part, nn.Parameter(torch.tensor(array)))

    def forward(self, x: Tensor) -> Tensor:
        x = weighted_sums(self._layer, x, self.kernel, None if self._normalised else self.bias)
        if self._normalised:
            learning = self.training and self.kernel.requires_grad and x[:, 0].numel() > 1
            x = F.batch_norm(x, self.mean, self.variance, self.scale, self.bias, learning, eps=BATCH_NORM_EPSILON)
        return ACTIVATIONS[self._layer.activation](x)
