"""Kernels stored in the order that oneDNN reads them."""

from collections.abc import Callable

import torch
from torch import Tensor


class PackedKernel:
    """The best order depends on the input's shape and the threads. Given another, oneDNN reorders at every call."""

    def __init__(self, pack: Callable[[torch.Size], Tensor]) -> None:
        self._pack = pack
        self._by_case: dict[tuple[torch.Size, int], Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def suiting(self, x: Tensor) -> Tensor:
        case = x.shape, torch.get_num_threads()
        if case not in self._by_case:
            packed = self._pack(x.shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_case[case] = self._by_layout.setdefault(layout, packed)
        return self._by_case[case]
