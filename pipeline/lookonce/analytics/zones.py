"""Which zones an object stands in, and which lines it has crossed. It stands at the middle of its box's lower edge.

Shapes: D detections; E edges of all the zones; L lines.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from lookonce.events import Crossing, Detection, Direction

Point = tuple[float, float]
Floats = NDArray[np.floating]
# For each track and line: the side on which it last stood clear of the line, 1 or -1, and where. 0 until it has.
Stances = dict[int, list[tuple[int, float, float]]]

MARGIN = 0.1  # of the box's height: how far from a line an object must be to be on one side of it


def feet(boxes: Floats, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """In pixels. One at the picture's very bottom is inside a zone that reaches there."""
    return (boxes[:, 0] + boxes[:, 2]) / 2, np.minimum(boxes[:, 3], size[1] - 0.5)


class Zones:
    def __init__(self, polygons: Mapping[str, Sequence[Point]], size: tuple[int, int]) -> None:
        self._names = list(polygons)
        corners = [np.array(polygon) * size for polygon in polygons.values()]
        self._first_edges = np.cumsum([0, *map(len, corners[:-1])])
        (x1, self._y1), (x2, self._y2) = (
            np.concatenate(corners).T,
            np.concatenate([np.roll(c, 1, 0) for c in corners]).T,
        )
        self._x1, self._slopes = x1, (x2 - x1) / np.where(self._y1 == self._y2, 1, self._y2 - self._y1)

    def mark(self, detections: Iterable[Detection], xs: Floats, ys: Floats) -> None:
        """A point is inside if a ray to its right meets an odd number of edges."""
        xs, ys = xs[:, None], ys[:, None]
        met = ((self._y1 > ys) != (self._y2 > ys)) & (xs < self._x1 + (ys - self._y1) * self._slopes)  # [D, E]
        inside = np.logical_xor.reduceat(met, self._first_edges, axis=1)
        for detection, row in zip(detections, inside.tolist(), strict=True):
            detection.zones = list(compress(self._names, row))


class Lines:
    """Going from a line's first point to its second, `in` is a crossing to the right-hand side."""

    def __init__(self, lines: Mapping[str, Sequence[Point]], size: tuple[int, int]) -> None:
        self._names, ends = list(lines), np.array(list(lines.values())) * size  # [L, 2, 2]
        self._ends = ends.reshape(-1, 4).tolist()
        along = ends[:, 1] - ends[:, 0]
        self._normal_x, self._normal_y = -along[:, 1] / np.hypot(*along.T), along[:, 0] / np.hypot(*along.T)
        self._offsets = self._normal_x * ends[:, 0, 0] + self._normal_y * ends[:, 0, 1]

    def crossings(
        self, detections: Sequence[Detection], xs: Floats, ys: Floats, heights: Floats, stances: Stances
    ) -> list[Crossing]:
        """A box that jitters on a line is clear of it on neither side, so it counts once, when it moves on."""
        distances = xs[:, None] * self._normal_x + ys[:, None] * self._normal_y - self._offsets
        sides = (distances / (MARGIN * heights + 2)[:, None]).clip(-1, 1).astype(int).tolist()
        found = []
        for detection, x, y, own_sides in zip(detections, xs.tolist(), ys.tolist(), sides, strict=True):
            assert detection.track_id is not None
            if (stance := stances.get(detection.track_id)) is None:
                stance = stances[detection.track_id] = [(0, 0.0, 0.0)] * len(own_sides)
            for line, side in enumerate(own_sides):
                if side:
                    if stance[line][0] == -side and _between_ends(self._ends[line], *stance[line][1:], x, y):
                        direction: Direction = "in" if side > 0 else "out"
                        found.append(Crossing(self._names[line], detection.track_id, detection.label, direction))
                    stance[line] = side, x, y
        return found


def _between_ends(line: list[float], from_x: float, from_y: float, x: float, y: float) -> bool:
    """Whether the line's ends lie on either side of a step."""
    first, second = (
        (x - from_x) * (end_y - from_y) - (y - from_y) * (end_x - from_x) for end_x, end_y in (line[:2], line[2:])
    )
    return first * second <= 0
