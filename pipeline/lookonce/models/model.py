"""A network with its weights, and the settings that belong to it."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lookonce.errors import UsageError
from lookonce.models.layers import Architecture
from lookonce.models.weights import Weights
from lookonce.placement import Canvas

if TYPE_CHECKING:
    from lookonce.config import Resize

DEFAULT_THRESHOLD = 0.25


class Calibration(NamedTuple):
    """What int8 needs to know of the values that a network meets."""

    inputs: Weights  # `LAYER.input` for each convolution: its input channels' lows, highs and means, as [3, C]
    weights: Weights  # that they were measured with


@dataclass(frozen=True)
class Model:
    architecture: Architecture
    weights: Weights
    labels: tuple[str, ...]
    resize: "Resize"
    trim: bool = False  # whether a letterbox is cut down to the picture
    threshold: float = DEFAULT_THRESHOLD
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.calibration and self.calibration.weights is not self.weights:  # training has replaced them
            object.__setattr__(self, "calibration", None)

    @property
    def arrays(self) -> Weights:
        return self.weights | (self.calibration.inputs if self.calibration else {})

    @property
    def canvas(self) -> Canvas:
        return Canvas(*self.architecture.input_size, self.resize, self.architecture.size_step if self.trim else None)

    def int8_inputs(self) -> Weights:
        if not self.calibration:
            raise UsageError("this model is not calibrated for int8; `lookonce quantize` makes a copy that is")
        return self.calibration.inputs

    def digest(self) -> str:
        """A hash of the network, its weights and its calibration, whatever files they came from."""
        layers = [(type(layer).__name__, vars(layer)) for layer in (*self.architecture.layers, self.architecture.head)]
        digest = hashlib.sha256(repr((self.architecture.input_size, layers)).encode())
        for array in self.arrays.values():
            digest.update(array.data)
        return digest.hexdigest()
