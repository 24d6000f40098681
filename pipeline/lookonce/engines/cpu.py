"""The CPU engine: the fused oneDNN kernels that `torch.compile` would call, with no compiler."""

import torch
from torch import Tensor, nn

from lookonce.engines import winograd
from lookonce.models.layers import LEAKY_SLOPE, Conv, Shape
from lookonce.models.model import Model
from lookonce.models.network import Network

_POST_OPS = {
    "leaky": ("leaky_relu", [LEAKY_SLOPE]),
    "linear": ("none", []),
    "logistic": ("sigmoid", []),
    "relu": ("relu", []),
}
_IMAGES_AT_ONCE = 8
_LARGE_MAP_VALUES = 1 << 19
_SMALL_NETWORK_PARAMETERS = 5_000_000


def has_bf16() -> bool:
    """Whether bf16 is native here. Emulated, it is slower than fp32."""
    return bool(torch.backends.mkldnn.is_available()) and torch.cpu._is_avx512_bf16_supported()


class CpuEngine:
    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        architecture = model.architecture
        self.device, self.dtype = torch.device("cpu"), dtype
        # A small network takes larger batches, to spread the fixed cost of passing one around.
        self.batch_size = _IMAGES_AT_ONCE * (4 if architecture.parameter_count < _SMALL_NETWORK_PARAMETERS else 1)
        self._network = Network(architecture, model.weights, self._make_conv)
        # Early layers have large maps and small kernels, so one image at a time stays in the cache.
        # Late layers have the reverse, so several images share each reading of a kernel.
        large = [index for index, shape in enumerate(architecture.shapes) if shape.values > _LARGE_MAP_VALUES]
        self._first_shared_layer = min([max(large, default=0) + 1, *self._network.routed])

    def __call__(self, pixels: Tensor) -> Tensor:
        outputs = []
        for images in pixels.permute(0, 3, 1, 2).split(_IMAGES_AT_ONCE):
            maps = [
                self._network(image.to(self.dtype).div_(255), stop=self._first_shared_layer)
                for image in images.split(1)
            ]
            outputs.append(self._network(torch.cat(maps), start=self._first_shared_layer))
        return torch.cat(outputs)

    def _make_conv(self, layer: Conv, source: Shape, kernel: Tensor, bias: Tensor) -> nn.Module:
        if self.dtype == torch.float32 and winograd.suits(layer, source):
            return winograd.WinogradConv(layer, source, kernel, bias)
        return FusedConv(layer, kernel.to(self.dtype), bias.to(self.dtype))


class FusedConv(nn.Module):
    """Convolution, bias and activation in one pass, on a kernel stored in the order that oneDNN reads it."""

    def __init__(self, layer: Conv, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._kernel, self._bias = kernel, bias
        self._geometry = ([layer.padding] * 2, [layer.stride] * 2, [1, 1], layer.groups)
        self._post_op = _POST_OPS[layer.activation]
        self._by_shape: dict[torch.Size, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        output: Tensor = torch.ops.mkldnn._convolution_pointwise(
            x, self._packed_for(x.shape), self._bias, *self._geometry, *self._post_op, ""
        )
        return output

    def _packed_for(self, shape: torch.Size) -> Tensor:
        """The best order depends on the batch size, and given another, oneDNN would reorder at every call."""
        if shape not in self._by_shape:
            packed = torch.ops.mkldnn._reorder_convolution_weight(self._kernel, *self._geometry, shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_shape[shape] = self._by_layout.setdefault(layout, packed)
        return self._by_shape[shape]
