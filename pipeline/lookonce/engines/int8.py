"""A network whose convolutions multiply bytes, with oneDNN.

Each convolution reads its input as bytes, with a scale for each channel. One that feeds only another convolution
writes those bytes itself. Everywhere else the values are fp32, so the other layers are the ordinary ones.

Shapes: N images; C input and K output channels; H rows and W columns.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lookonce.engines.packing import PackedKernel
from lookonce.models.layers import Conv, MaxPool, WeightedLayer
from lookonce.models.model import Model
from lookonce.models.network import ACTIVATIONS, PlainLayer, Wiring, folded, max_pool

# Without VNNI, products are first added in pairs, in 16 bits: 2 * 255 * 64 just fits. Depthwise layers have no pairs.
# The same limit serves every processor, so that all give the same detections.
_DENSE_LIMIT, _DEPTHWISE_LIMIT = 64, 127


class Code(NamedTuple):
    """A byte stands for `(byte - zero) * step`. Both are [C]."""

    step: Tensor
    zero: Tensor

    @classmethod
    def covering(cls, low: Tensor, high: Tensor) -> "Code":
        low, high = -_widened(-low), _widened(high)
        step = (high - low).clamp(min=1e-6) / 255
        return cls(step, (-low / step).round())


class Int8Network(Wiring):
    """From uint8 [N, 3, H, W], channels-last, to the head's raw output."""

    def __init__(self, model: Model) -> None:
        architecture, reused = model.architecture, model.architecture.reused
        inputs = {int(name.split(".")[0]): torch.tensor(array) for name, array in model.int8_inputs().items()}
        codes = {index: Code.covering(low, high) for index, (low, high, _) in inputs.items()}
        codes[0] = Code(torch.full((3,), 1 / 255), torch.zeros(3))  # the pixels as they are
        steps: dict[int, nn.Module] = {}
        for index, layer in enumerate(architecture.layers):
            if isinstance(layer, Conv):
                following = None if index in reused else next(iter(architecture.layers[index + 1 :]), None)
                steps[index] = Int8Conv(
                    layer,
                    *folded(index, model.weights),
                    codes[index],
                    mean=inputs[index][2],
                    pool=following if isinstance(following, MaxPool) else None,
                    wanted=codes[index + 1] if isinstance(following, Conv) else None,
                )
                if isinstance(following, MaxPool):
                    steps[index + 1] = nn.Identity()
            elif isinstance(layer, WeightedLayer):
                steps[index] = PlainLayer(layer, architecture.shapes[index], *folded(index, model.weights))
        super().__init__(architecture, steps)
        self.eval()

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        return super().forward(x if start or isinstance(self.layers[0], Conv) else x / 255, start, stop)


class Int8Conv(nn.Module):
    def __init__(
        self,
        layer: Conv,
        kernel: Tensor,
        bias: Tensor,
        code: Code,
        mean: Tensor,
        pool: MaxPool | None,
        wanted: Code | None,
    ) -> None:
        """`pool` is done too. The output is bytes in the `wanted` code where that takes no further pass."""
        super().__init__()
        self._layer, self._pool = layer, pool
        self._geometry = ([layer.stride] * 2, [layer.padding] * 2, [1, 1], layer.groups)
        self._gain, self._offset = (1 / code.step)[:, None, None], (code.zero + 0.5)[:, None, None]

        def by_input(values: Tensor) -> Tensor:
            """From [C] to the kernel's [K, C / groups]."""
            return values.view(layer.groups, -1).repeat_interleave(layer.filters // layer.groups, 0)

        kernel = kernel * by_input(code.step)[..., None, None]
        limit = _DEPTHWISE_LIMIT if layer.groups == layer.filters == len(mean) > 1 else _DENSE_LIMIT
        scale = kernel.abs().amax((1, 2, 3)).clamp(min=1e-20) / limit
        exact = kernel / scale.view(-1, 1, 1, 1)
        whole = _round_evenly(exact).clamp_(-limit, limit)
        # Rounding shifts each output's mean by a known amount.
        bias = bias + scale * ((exact - whole).sum((2, 3)) * by_input(mean / code.step)).sum(1)
        # oneDNN is slow with a zero point, so it goes into the bias. That leaves the padding wrong.
        self._zero_sums = scale.view(-1, 1, 1) * (whole * by_input(code.zero)[..., None, None]).sum(1)
        bias = bias - self._zero_sums.sum((1, 2))
        self._needs_mending = bool(layer.padding and code.zero.any())
        self._mends: dict[torch.Size, list[tuple[slice, slice, Tensor]]] = {}

        self._writes_bytes = False
        if wanted and not self._needs_mending and _clips_alike(layer, wanted):
            self._writes_bytes, scale, bias = True, scale / wanted.step, bias / wanted.step + wanted.zero
        self._scales, self._bias = (scale, torch.zeros(layer.filters, dtype=torch.int64)), bias
        small = whole.to(torch.int8)
        self._kernel = PackedKernel(
            lambda shape: torch.ops.onednn.qconv_prepack(small, scale, 1.0, 0, *self._geometry, shape)
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.uint8:  # by way of int16, which is three times as fast
            x = torch.addcmul(self._offset, x, self._gain).clamp_(0, 255).short().byte()
        x = x.contiguous(memory_format=torch.channels_last)
        output_as = (1.0, 0, None if self._writes_bytes else torch.float32)
        sums: Tensor = torch.ops.onednn.qconv_pointwise.default(
            x, 1.0, 0, self._kernel.suiting(x), *self._scales, self._bias, *self._geometry, *output_as, "none", [], ""
        )
        if self._writes_bytes:
            return sums
        for rows, columns, mend in self._mends_for(x.shape[2:]) if self._needs_mending else ():
            sums[:, :, rows, columns].add_(mend)
        # No activation ever falls, so pooling may come first, which leaves less to activate.
        return ACTIVATIONS[self._layer.activation](max_pool(sums, self._pool) if self._pool else sums)

    def _mends_for(self, size: torch.Size) -> list[tuple[slice, slice, Tensor]]:
        """What each edge of the output lacks, because the padding held the byte 0 and not the code's zero."""
        if size not in self._mends:
            layer = self._layer
            padding = nn.functional.pad(torch.zeros(1, 1, *size), [layer.padding] * 4, value=1)
            lack = nn.functional.conv2d(padding, self._zero_sums[:, None], stride=layer.stride)
            edge = -(-layer.padding // layer.stride)
            bottom, right = (max(edge, side - edge) for side in lack.shape[2:])
            middle, every = slice(edge, bottom), slice(None)
            edges = (
                (slice(edge), every),
                (slice(bottom, None), every),
                (middle, slice(edge)),
                (middle, slice(right, None)),
            )
            self._mends[size] = [
                (rows, columns, lack[:, :, rows, columns].clone(memory_format=torch.channels_last))
                for rows, columns in edges
            ]
        return self._mends[size]


def _clips_alike(layer: Conv, code: Code) -> bool:
    """Whether the ends of the bytes' range do all that the activation would."""
    rectified = not code.zero.any()
    capped = bool((code.step * 255 < 6.001).all())
    return {"linear": True, "relu": rectified, "relu6": rectified and capped}.get(layer.activation, False)


def _round_evenly(kernel: Tensor) -> Tensor:
    """Neighbouring values are alike, so errors that cancel within each window cancel in the output."""
    windows = kernel.flatten(2)
    whole = windows.round()
    for _ in range(kernel.shape[2] // 2):
        errors = windows - whole
        nudge = errors.sum(2, keepdim=True).round_().sign_()
        whole.scatter_add_(2, errors.mul_(nudge).max(2, keepdim=True).indices, nudge)
    return whole.view_as(kernel)


def _widened(reach: Tensor) -> Tensor:
    """Other pictures may excite a quiet channel more, so it gets its geometric mean with the loudest."""
    loudest = reach.max().clamp(min=0)
    return (reach.clamp(min=loudest / 100) * loudest).sqrt()
