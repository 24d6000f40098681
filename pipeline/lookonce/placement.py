"""Where a picture sits in the network's input, and the way back to the picture's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

    from lookonce.config import Resize

Pixels = NDArray[np.uint8]
# RGB pictures of one size, padding included: [N, H, W, 3]. A tensor if they were decoded on the GPU.
Run: TypeAlias = "Pixels | Tensor"

LETTERBOX_GREY = 128


class Placement(NamedTuple):
    left: int  # the first four are in the input's pixels
    top: int
    width: int
    height: int
    picture_width: int
    picture_height: int
    input_width: int
    input_height: int


class Scaled(NamedTuple):
    pixels: Run  # in host memory the bare picture, [h, w, 3]; on the GPU a run of one
    placement: Placement


class Batch(NamedTuple):
    runs: list[Run]
    placements: list[Placement]  # of the runs' pictures, in order
    lowest_score: float = 1.0  # that any of their sources needs, if that is under the model's threshold


@dataclass(frozen=True)
class Canvas:
    """The network's input."""

    width: int
    height: int
    resize: "Resize"
    trim_step: int | None = None  # a letterbox is cut down to the least multiple of this that holds the picture

    def place(self, picture_width: int, picture_height: int) -> Placement:
        width, height = outer_width, outer_height = self.width, self.height
        if self.resize == "letterbox" and width * picture_height < height * picture_width:
            height = max(1, picture_height * width // picture_width)
        elif self.resize == "letterbox":
            width = max(1, picture_width * height // picture_height)
        if self.trim_step:
            outer_width, outer_height = (side + -side % self.trim_step for side in (width, height))
        left, top = (outer_width - width) // 2, (outer_height - height) // 2
        return Placement(left, top, width, height, picture_width, picture_height, outer_width, outer_height)


def stack(scaled: Sequence[Scaled]) -> Batch:
    def host_size(each: Scaled) -> tuple[int, int] | None:
        at = each.placement
        return (at.input_height, at.input_width) if isinstance(each.pixels, np.ndarray) else None

    runs: list[Run] = []
    for size, group in groupby(scaled, host_size):
        alike = list(group)
        runs += [_padded(alike, *size)] if size else [each.pixels for each in alike]
    return Batch(runs, [each.placement for each in scaled])


def _padded(scaled: list[Scaled], height: int, width: int) -> Pixels:
    run = np.empty((len(scaled), height, width, 3), np.uint8)
    for canvas, (picture, at) in zip(run, scaled, strict=True):
        if picture.shape != canvas.shape:
            canvas.fill(LETTERBOX_GREY)
        canvas[at.top : at.top + at.height, at.left : at.left + at.width] = picture
    return run


def to_picture(boxes: NDArray[np.float32], placements: NDArray[np.float32]) -> NDArray[np.float32]:
    """From [N, 4] fractions of the input to pixels of each box's picture, clipped. `placements` is [N, 8]."""
    origins, sizes, picture_sizes, input_sizes = placements.reshape(-1, 4, 1, 2).swapaxes(0, 1)
    corners = boxes.reshape(-1, 2, 2) * input_sizes
    in_picture: NDArray[np.float32] = ((corners - origins) / sizes).clip(0, 1) * picture_sizes
    return in_picture.reshape(-1, 4)
