"""The detector as a Python object."""

import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import torch
from PIL import Image

from lookonce.config import ModelConfig, validated
from lookonce.detections import Detections
from lookonce.errors import BadMediaError, LookonceError, UsageError
from lookonce.models.loading import load_model
from lookonce.placement import stack
from lookonce.predictor import Predictor
from lookonce.sources import Source
from lookonce.urls import scheme_of, without_secrets
from lookonce.video.images import picture_from_array, picture_from_pil, read_image
from lookonce.video.pictures import Picture, Scaler

ImageLike = np.ndarray | torch.Tensor | Image.Image | str | os.PathLike[str]


class Detector:
    """Finds objects in pictures, in this process.

    `model` is a .safetensors or Darknet .weights file, or a model's name; by default, the bundled one.
    The settings are the keys of the config file's `[model]` table, such as `threshold`, `labels` and `device`.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        config = validated(ModelConfig, settings if model is None else {"name": model, **settings})
        self._predictor = Predictor(load_model(config), config)
        self.labels = self._predictor.labels

    @overload
    def __call__(self, images: ImageLike) -> Detections: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Sequence[ImageLike]) -> list[Detections]: ...
    def __call__(self, images: ImageLike | Sequence[ImageLike]) -> Detections | list[Detections]:
        """Detect in an RGB array or tensor, a PIL image or an image file. A list in gives a list out."""
        if isinstance(images, str | bytes) or not isinstance(images, Sequence):
            return self([images])[0]
        scale, size = Scaler(self._predictor.canvas), self._predictor.batch_size
        groups = (images[start : start + size] for start in range(0, len(images), size))
        batches = (stack([scale(_picture(image)) for image in group]) for group in groups)
        return [each for found in self._predictor.stream(batches) for each in found.split(self.labels)]


def _picture(image: object) -> Picture:
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if isinstance(image, np.ndarray):
        return picture_from_array(image)
    if isinstance(image, Image.Image):
        return picture_from_pil(image)
    if not isinstance(image, str | os.PathLike):
        raise UsageError(f"expected an array, a tensor, a PIL image or a path, got {type(image).__name__}")
    location = os.fsdecode(image)
    source = Source(without_secrets(location) if scheme_of(location) else location, location)
    try:
        return read_image(source)
    except LookonceError as error:
        raise BadMediaError(f"{source.name} {error}") from None
