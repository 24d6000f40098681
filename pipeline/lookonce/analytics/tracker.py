"""A ByteTrack-style tracker that goes by media time, so that dropped and sampled frames are just longer steps.

Each track has a constant-velocity Kalman filter on its box's corners. All noise is in proportion to the box's size,
so the four corners share one 2x2 covariance, kept in units of that size.

Shapes: T tracks; D detections in a frame.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

LOST_SECONDS = 2.0
_LOST_FRAMES = 3  # also needed, for sources that are sampled more sparsely than that
_COASTING_SECONDS = 1.0  # after which a lost track stops moving

_MEASUREMENT_VARIANCE = 0.05**2
_ACCELERATION_DENSITY = 0.1  # the variance that a velocity gains in a second
_FIRST_VELOCITY_VARIANCE = 1.0
_STRONG_IOU, _WEAK_IOU, _OTHER_CLASS_IOU = 0.2, 0.4, 0.6
_GATE_DEVIATIONS, _FARTHEST_SIZES = 2.5, 2.0

# The columns of a track's row.
_BOX, _VELOCITY = slice(0, 4), slice(4, 8)
_BOX_VARIANCE, _COVARIANCE, _VELOCITY_VARIANCE, _SEEN_AT, _SEEN_IN, _CLASS, _ID = range(8, 15)
_COLUMNS = 15


class Tracker:
    def __init__(self, state: bytes = b"") -> None:
        numbers = np.frombuffer(state or bytes(16), "<f8")
        self._frames, self._last_id = int(numbers[0]), int(numbers[1])
        self._tracks: Floats = numbers[2:].reshape(-1, _COLUMNS).copy()

    def state(self) -> bytes:
        """All that decides what it does next."""
        return np.concatenate([[self._frames, self._last_id], self._tracks.ravel()]).astype("<f8").tobytes()

    def ids(self) -> list[int]:
        """Of the tracks that may still be seen again."""
        ids: list[int] = self._tracks[:, _ID].astype(int).tolist()
        return ids

    def update(self, seconds: float, boxes: Floats, class_ids: NDArray[np.int64], strong: int) -> list[int]:
        """The track id of each of the first `strong` boxes. The rest are weak, and can only carry a track on."""
        self._frames += 1
        tracks, boxes = self._tracks, boxes.astype(float)
        elapsed = seconds - tracks[:, _SEEN_AT]
        alive = (elapsed <= LOST_SECONDS) | (self._frames - tracks[:, _SEEN_IN] <= _LOST_FRAMES)
        if not alive.all():
            tracks, elapsed = tracks[alive], elapsed[alive]

        ids = [0] * len(boxes)
        if len(tracks) and len(boxes):
            predicted = _predict(tracks, elapsed)
            rows, columns = np.array(_match(predicted, boxes, class_ids, strong), int)
            matched = _correct(predicted[rows], boxes[columns], seconds, self._frames)
            matched[:, _CLASS] = class_ids[columns]
            tracks[rows] = matched
            for column, track_id in zip(columns.tolist(), matched[:, _ID].astype(int).tolist(), strict=True):
                ids[column] = track_id
        if new := [column for column in range(strong) if not ids[column]]:
            born = np.zeros((len(new), _COLUMNS))
            born[:, _BOX], born[:, _CLASS] = boxes[new], class_ids[new]
            born[:, _BOX_VARIANCE:_CLASS] = _MEASUREMENT_VARIANCE, 0, _FIRST_VELOCITY_VARIANCE, seconds, self._frames
            for row, column in enumerate(new):
                self._last_id = ids[column] = born[row, _ID] = self._last_id + 1
            tracks = np.concatenate([tracks, born])
        self._tracks = tracks
        return ids[:strong]


def _predict(tracks: Floats, elapsed: Floats) -> Floats:
    ahead = tracks.copy()
    ahead[:, _BOX] += tracks[:, _VELOCITY] * np.minimum(elapsed, _COASTING_SECONDS)[:, None]
    gained = _ACCELERATION_DENSITY * elapsed
    covariance, velocity_variance = tracks[:, _COVARIANCE], tracks[:, _VELOCITY_VARIANCE]
    ahead[:, _BOX_VARIANCE] += elapsed * (2 * covariance + elapsed * (velocity_variance + gained / 3))
    ahead[:, _COVARIANCE] += elapsed * (velocity_variance + gained / 2)
    ahead[:, _VELOCITY_VARIANCE] += gained
    return ahead


def _correct(tracks: Floats, boxes: Floats, seconds: float, frame: int) -> Floats:
    spread = tracks[:, _BOX_VARIANCE : _COVARIANCE + 1]
    gains, surprise = spread / (spread[:, :1] + _MEASUREMENT_VARIANCE), boxes - tracks[:, _BOX]
    tracks[:, _BOX] += gains[:, :1] * surprise
    tracks[:, _VELOCITY] += gains[:, 1:] * surprise
    tracks[:, _VELOCITY_VARIANCE] -= gains[:, 1] * spread[:, 1]
    spread[:] = gains * _MEASUREMENT_VARIANCE
    tracks[:, _SEEN_AT : _SEEN_IN + 1] = seconds, frame
    return tracks


def _match(tracks: Floats, boxes: Floats, class_ids: NDArray[np.int64], strong: int) -> tuple[list[int], list[int]]:
    """Pairs of a track and a box, best first: strong boxes by overlap, then weak ones, then strong by distance."""
    expected = tracks[:, _BOX]
    rows, columns = np.nonzero((expected[:, :1] < boxes[:, 2]) & (expected[:, 2:3] > boxes[:, 0]))
    a, b = expected[rows].T, boxes[columns].T
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    sides_a, sides_b, area = np.abs(a[2:] - a[:2]), b[2:] - b[:2], shared[0] * shared[1]
    overlaps = area / (sides_a[0] * sides_a[1] + sides_b[0] * sides_b[1] - area)
    is_strong, same_class = columns < strong, tracks[rows, _CLASS] == class_ids[columns]
    fit = overlaps >= np.where(same_class, np.where(is_strong, _STRONG_IOU, _WEAK_IOU), _OTHER_CLASS_IOU)
    pairs: dict[int, int] = {}
    _take_best(pairs, rows[fit], columns[fit], (overlaps + same_class + 2 * is_strong)[fit])

    if len(pairs) < len(tracks) and (left := sorted(set(range(strong)).difference(pairs.values()))):
        # A small or fast object, or one in a sparsely sampled video, moves by more than its own size.
        free = [row for row in range(len(tracks)) if row not in pairs]
        waiting, sizes = tracks[free][:, None], boxes[left, 2:] - boxes[left, :2]
        errors = (boxes[left] - waiting[..., _BOX]) / sizes.mean(axis=1, keepdims=True)
        moved, resized = np.hypot(*(errors[..., :2] + errors[..., 2:]).T / 2).T, errors[..., 2:] - errors[..., :2]
        reach = np.minimum(_GATE_DEVIATIONS * np.sqrt(waiting[..., _BOX_VARIANCE]), _FARTHEST_SIZES)
        unlike = np.abs(resized).max(axis=2)
        near_rows, near_columns = np.nonzero(
            (moved < reach) & (unlike < 0.5) & (waiting[..., _CLASS] == class_ids[left])
        )
        distances = (moved + unlike)[near_rows, near_columns]
        _take_best(pairs, np.array(free)[near_rows], np.array(left)[near_columns], -distances)
    return list(pairs), list(pairs.values())


def _take_best(pairs: dict[int, int], rows: NDArray[np.int64], columns: NDArray[np.int64], merits: Floats) -> None:
    order, taken = np.argsort(-merits, kind="stable"), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
