"""The batch for each step of training. It follows from the seed and the step alone, so a resumed run is the same."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lookonce.config import TrainConfig
from lookonce.placement import Canvas
from lookonce.training.datasets import Example
from lookonce.training.painting import paint, random_colours
from lookonce.training.scenes import SceneMaker, Scenes
from lookonce.training.store import PictureStore
from lookonce.yolo import Truth

# The pictures whose trimmed letterboxes a network is trained on, and how often each comes up.
_SHAPES = {(1, 1): 0.15, (4, 3): 0.35, (16, 9): 0.35, (3, 4): 0.15}
_PLAIN_ENDING = 0.1  # the share of the steps with no mosaics, so that training ends on what the model will see
_BOXES_FOR_ANCHORS = 20_000


class Feed:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str], canvas: Canvas, config: TrainConfig) -> None:
        self._config, self._pictures = config, len(examples)
        self.steps = -(-config.epochs * len(examples) // config.batch_size)
        self.store_canvas = Canvas(canvas.width, canvas.height, canvas.resize)
        self._maker = SceneMaker(examples, labels, self.store_canvas, config.augment)
        self._sizes = [(at.input_width, at.input_height) for at in (canvas.place(*shape) for shape in _SHAPES)]

    def batch(self, step: int, store: PictureStore) -> tuple[Tensor, Truth]:
        random = np.random.default_rng([self._config.seed, 1, step])
        scenes = self._scenes(step, random)
        colours = random_colours(self._config.batch_size, random) if self._config.augment else None
        truth = (torch.from_numpy(column).to(store.device, non_blocking=True) for column in self._maker.truth(scenes))
        return paint(scenes, self._maker.placements, store, colours), Truth(*truth)

    def box_sizes(self) -> NDArray[np.float32]:
        """[N, 2] in pixels: a sample of the boxes as training will show them."""
        random, sizes = np.random.default_rng([self._config.seed, 2]), []
        for step in range(min(self.steps, 1000)):
            scenes = self._scenes(step, random)
            truth = self._maker.truth(scenes)
            sizes += ((truth.boxes[:, 2:] - truth.boxes[:, :2]) * scenes.size)[~truth.ignored].tolist()
            if len(sizes) > _BOXES_FOR_ANCHORS:
                break
        return np.array(sizes, np.float32)

    def _scenes(self, step: int, random: np.random.Generator) -> Scenes:
        count, seed = self._config.batch_size, self._config.seed
        first_epoch, start = divmod(step * count, self._pictures)
        epochs = range(first_epoch, ((step + 1) * count - 1) // self._pictures + 1)
        order = np.concatenate(
            [np.random.default_rng([seed, 0, epoch]).permutation(self._pictures) for epoch in epochs]
        )
        size = self._sizes[random.choice(len(_SHAPES), p=list(_SHAPES.values()))]
        return self._maker.plan(order[start : start + count], size, random, step < (1 - _PLAIN_ENDING) * self.steps)
