"""What a zone or a line must look like in the settings."""

from itertools import combinations
from typing import Any

Points = tuple[tuple[float, float], ...]


def check_points(points: Any) -> Any:
    sequence = (list, tuple)
    if not isinstance(points, sequence) or not all(isinstance(at, sequence) and len(at) == 2 for at in points):
        raise ValueError("should be a list of points, such as [[0.1, 0.5], [0.9, 0.5]]")
    if any(isinstance(value, int | float) and value > 1 for point in points for value in point):
        raise ValueError("should be fractions of the picture's width and height, from 0 to 1, and not pixels")
    return points


def check_zone(corners: Points) -> Points:
    corners = tuple(dict.fromkeys(corners))  # some tools repeat the first corner at the end
    edges = list(zip(corners, corners[1:] + corners[:1], strict=True))

    def turn(edge: Points, point: tuple[float, float]) -> float:
        (x1, y1), (x2, y2) = edge
        return (x2 - x1) * (point[1] - y1) - (y2 - y1) * (point[0] - x1)

    if not any(abs(turn(edges[0], corner)) > 1e-9 for corner in corners):
        raise ValueError("should have at least three corners that are not in a line")
    if any(turn(a, b[0]) * turn(a, b[1]) < 0 > turn(b, a[0]) * turn(b, a[1]) for a, b in combinations(edges, 2)):
        raise ValueError("has edges that cross; list its corners in order around it")
    return corners


def check_line(ends: Points) -> Points:
    if len(ends) != 2 or ends[0] == ends[1]:
        raise ValueError("should be two different points")
    return ends
