"""Anchors by k-means, with 1 - IoU as the distance, so that large boxes count for no more than small ones."""

import numpy as np
from numpy.typing import NDArray

_STARTS, _MAX_ROUNDS = 5, 100


def fit_anchors(sizes: NDArray[np.float32], count: int, seed: int = 0) -> tuple[tuple[float, float], ...]:
    """From [N, 2] widths and heights; smallest first."""
    random = np.random.default_rng(seed)
    tries = [_settle(sizes, random.choice(sizes, count, replace=len(sizes) < count)) for _ in range(_STARTS)]
    best = max(tries, key=lambda anchors: _overlaps(sizes, anchors).max(axis=1).mean())
    return tuple((float(f"{width:.3g}"), float(f"{height:.3g}")) for width, height in sorted(best, key=np.prod))


def _settle(sizes: NDArray[np.float32], anchors: NDArray[np.float32]) -> NDArray[np.float32]:
    nearest = np.full(len(sizes), -1)
    for _ in range(_MAX_ROUNDS):
        previous, nearest = nearest, _overlaps(sizes, anchors).argmax(axis=1)
        if (previous == nearest).all():
            break
        for index in np.unique(nearest):
            anchors[index] = np.median(sizes[nearest == index], axis=0)
    return anchors


def _overlaps(sizes: NDArray[np.float32], anchors: NDArray[np.float32]) -> NDArray[np.float32]:
    """The IoU of each box with each anchor, were their centres the same."""
    shared = np.minimum(sizes[:, None], anchors).prod(axis=2)
    overlaps: NDArray[np.float32] = shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)
    return overlaps
