"""The geometry of augmentation: which pictures make up each training scene, where, and what becomes of their boxes.

A scene is one picture, or a mosaic of four that meet at a point. Each is zoomed, stretched, shifted and maybe mirrored.
Shapes: N scenes; K tiles in each; T true boxes. Pairs are x then y, in the scene's pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookonce.placement import Canvas
from lookonce.training.datasets import Example

Floats = NDArray[np.floating]

_SINGLE_ZOOM, _MOSAIC_ZOOM, _STRETCH = (0.65, 1.6), (0.4, 1.2), 1.25
_MOSAIC_SHARE, _BLEND_SHARE = 0.6, 0.15
_OVERSHOOT = 0.15  # of the room that a picture has to shift in
_MIN_SHARE_SHOWN, _MIN_PIXELS = 0.3, 4
_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])


class Scenes(NamedTuple):
    size: tuple[int, int]
    pictures: NDArray[np.int64]  # [N, K]
    meeting: Floats  # [N, 2]: tile 0 is above and to the left of it
    origins: Floats  # [N, K, 2] where each picture's top left corner goes
    extents: Floats  # [N, K, 2] its width and height there; a negative width mirrors it
    blended: NDArray[np.bool_]  # [N]: the scene before it shows through


class SceneTruth(NamedTuple):
    images: NDArray[np.int64]
    boxes: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    ignored: NDArray[np.bool_]


class SceneMaker:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str], canvas: Canvas, augment: bool) -> None:
        self._canvas, self._augment = canvas, augment
        self.placements = np.array([canvas.place(*example.size) for example in examples], float)
        objects = [each for example in examples for each in example.objects]
        class_ids = {label: index for index, label in enumerate(labels)}
        self._boxes = np.array([each.box for each in objects]).reshape(-1, 2, 2)
        self._class_ids = np.array([class_ids[each.label] for each in objects], np.int64)
        self._counts = np.array([len(example.objects) for example in examples])
        self._ends = self._counts.cumsum()

    def plan(
        self, pictures: NDArray[np.int64], size: tuple[int, int], random: np.random.Generator, mosaics: bool
    ) -> Scenes:
        count, whole = len(pictures), np.array(size, float)
        mosaics &= self._augment
        others = random.integers(len(self._counts), size=(count, 3 * mosaics))
        pictures = np.column_stack([pictures, others])
        is_mosaic = (random.random(count) < _MOSAIC_SHARE * mosaics)[:, None]
        meeting = np.where(is_mosaic, random.uniform(0.25, 0.75, (count, 2)) * whole, whole).round()

        fitted = self.placements[pictures, 2:4]
        fitted = fitted * (whole / fitted).min(axis=2, keepdims=True) ** 0.5  # a trimmed input crops as well as shrinks
        strength = float(self._augment)
        low, high = np.log(np.where(is_mosaic, _MOSAIC_ZOOM, _SINGLE_ZOOM)).T[..., None, None]
        zoom = random.uniform(low, high, (*pictures.shape, 1))
        stretch = random.uniform(-0.5, 0.5, (*pictures.shape, 1)) * np.log(_STRETCH) * (1, -1)
        extents = fitted * np.exp(strength * (zoom + stretch))
        starts, stops = _tile_bounds(meeting, whole, pictures.shape[1])
        shift = 0.5 + strength * random.uniform(-0.5 - _OVERSHOOT, 0.5 + _OVERSHOOT, extents.shape)
        origins = starts + shift * (stops - starts - extents)

        mirrored = random.random(pictures.shape) < 0.5 * strength
        origins[..., 0] += mirrored * extents[..., 0]
        extents[..., 0] *= 1 - 2 * mirrored
        blended = random.random(count) < _BLEND_SHARE * (mosaics and count > 1)
        return Scenes(size, pictures, meeting, origins, extents, blended)

    def truth(self, scenes: Scenes) -> SceneTruth:
        count, tiles = scenes.pictures.shape
        counts = self._counts[scenes.pictures].ravel()
        tile = np.repeat(np.arange(len(counts)), counts)
        rows = np.arange(len(tile)) + (self._ends[scenes.pictures].ravel() - counts.cumsum())[tile]
        bounds = _tile_bounds(scenes.meeting, np.array(scenes.size, float), tiles)
        origins, extents, starts, stops = (
            pairs.reshape(-1, 1, 2)[tile] for pairs in (scenes.origins, scenes.extents, *bounds)
        )
        whole = np.sort(origins + self._boxes[rows] * extents, axis=1)
        shown = whole.clip(starts, stops)
        whole_sides, sides = (boxes[:, 1] - boxes[:, 0] for boxes in (whole, shown))
        ignored = (sides.prod(1) < _MIN_SHARE_SHOWN * whole_sides.prod(1)) | (sides.min(1) < _MIN_PIXELS)

        own = np.flatnonzero(sides.min(1) > 0)
        following = (tile // tiles + 1) % count
        through = own[scenes.blended[following[own]]]
        kept, images = np.concatenate([own, through]), np.concatenate([tile[own] // tiles, following[through]])
        boxes = (shown[kept] / scenes.size).reshape(-1, 4).astype(np.float32)
        return SceneTruth(images, boxes, self._class_ids[rows[kept]], ignored[kept])


def _tile_bounds(meeting: Floats, whole: Floats, tiles: int) -> tuple[Floats, Floats]:
    far, meeting = _CORNERS[:tiles], meeting[:, None]
    return np.where(far, meeting, 0), np.where(far, whole, meeting)
