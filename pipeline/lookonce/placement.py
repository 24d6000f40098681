"""Where a picture sits in the network's input, and the way back to the picture's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lookonce.config import Resize

Pixels = NDArray[np.uint8]

LETTERBOX_GREY = 128


class Placement(NamedTuple):
    left: int  # the first four are in the input's pixels
    top: int
    width: int
    height: int
    picture_width: int
    picture_height: int


class Batch(NamedTuple):
    pixels: Pixels  # [N, H, W, 3] RGB
    placements: list[Placement]


@dataclass(frozen=True)
class Canvas:
    """The network's input."""

    width: int
    height: int
    resize: "Resize"

    def place(self, picture_width: int, picture_height: int) -> Placement:
        width, height = self.width, self.height
        if self.resize == "letterbox" and width * picture_height < height * picture_width:
            height = max(1, picture_height * width // picture_width)
        elif self.resize == "letterbox":
            width = max(1, picture_width * height // picture_height)
        left, top = (self.width - width) // 2, (self.height - height) // 2
        return Placement(left, top, width, height, picture_width, picture_height)

    def stack(self, scaled: Sequence[tuple[Pixels, Placement]]) -> Batch:
        pixels = np.empty((len(scaled), self.height, self.width, 3), np.uint8)
        for canvas, (picture, at) in zip(pixels, scaled, strict=True):
            if picture.shape != canvas.shape:
                canvas.fill(LETTERBOX_GREY)
            canvas[at.top : at.top + at.height, at.left : at.left + at.width] = picture
        return Batch(pixels, [placement for _, placement in scaled])

    def to_picture(self, boxes: NDArray[np.float32], placements: NDArray[np.float32]) -> NDArray[np.float32]:
        """From [N, 4] fractions of the input to pixels of each box's picture, clipped. `placements` is [N, 6]."""
        origins, sizes, picture_sizes = placements.reshape(-1, 3, 1, 2).swapaxes(0, 1)
        corners = boxes.reshape(-1, 2, 2) * np.array([self.width, self.height], np.float32)
        in_picture: NDArray[np.float32] = ((corners - origins) / sizes).clip(0, 1) * picture_sizes
        return in_picture.reshape(-1, 4)
