"""From a batch of pixels at network size to detections in each picture's own pixels."""

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from lookonce.config import ModelConfig
from lookonce.detections import BatchDetections
from lookonce.engines import create_engine, describe
from lookonce.models.model import Model
from lookonce.placement import Batch
from lookonce.yolo import Selection, detect_region

# Events round to 0.1 px, so anything thinner would have no area. It lies in the padding, or is a speck.
_MIN_SIDE = 0.11
_MAX_BATCH_VALUES = 1 << 28  # in any one layer's output, by default


class Predictor:
    def __init__(self, model: Model, config: ModelConfig) -> None:
        self._engine = create_engine(model, config.device, config.precision)
        self._anchors = torch.tensor(model.architecture.head.anchors, device=self._engine.device)
        self._selection = Selection(**config.selection())
        self.canvas, self.labels = model.canvas, model.labels
        fitting = max(1, _MAX_BATCH_VALUES // max(shape.values for shape in model.architecture.shapes))
        self.batch_size = config.batch_size or min(self._engine.batch_size, fitting)
        self.hardware = describe(self._engine)

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> BatchDetections:
        if not batch.placements:
            return BatchDetections([], np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
        # Unlike from_numpy, DLPack shares Ray's read-only memory without a warning. No engine writes to it.
        output = self._engine(from_dlpack(batch.pixels))
        found = detect_region(output, self._anchors, self._selection)
        images, boxes, scores, class_ids = (column.cpu().numpy() for column in found)
        boxes = self.canvas.to_picture(boxes, np.array(batch.placements, np.float32)[images])
        visible = (boxes[:, 2:] - boxes[:, :2] >= _MIN_SIDE).all(axis=1)
        counts = np.bincount(images[visible], minlength=len(batch.placements)).tolist()
        return BatchDetections(counts, boxes[visible], scores[visible], class_ids[visible])
