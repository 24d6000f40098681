"""From a batch of pixels at network size to detections in each picture's own pixels."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from lookonce.detections import BatchDetections
from lookonce.engines import choose_device, create_engine
from lookonce.engines.base import Engine, Fp16OverflowError
from lookonce.errors import UnfinishedError
from lookonce.models.model import Model
from lookonce.placement import Batch, to_picture
from lookonce.yolo import Boxes, Selection

if TYPE_CHECKING:
    from lookonce.config import ModelConfig

log = logging.getLogger(__name__)

# Events round to 0.1 px, so anything thinner would have no area. It lies in the padding, or is a speck.
_MIN_SIDE = 0.11
_NO_ROOM = "the GPU has no room for even one frame"


class Predictor:
    def __init__(self, model: Model, config: "ModelConfig") -> None:
        self.canvas, self.labels = model.canvas, model.labels
        self._config = config
        # A GPU's graphs share their buffers, but on a CPU, threads may all work at once.
        self._lock = threading.RLock() if choose_device(config.device).type == "cuda" else nullcontext()
        self._spare: Model | None = None  # kept while there is another precision to turn to
        try:
            self.engine = self._create(model, config.precision)
        except Fp16OverflowError:
            if config.precision != "auto":
                raise
            self._leave_fp16(model)
        if config.precision == "auto" and self.engine.dtype == torch.float16:
            self._spare = model

    @property
    def batch_size(self) -> int:
        return self.engine.batch_size

    def __call__(self, batch: Batch) -> BatchDetections:
        return self.submit(batch)()

    def stream(self, batches: Iterable[Batch]) -> Iterator[BatchDetections]:
        """Each batch's detections. On a GPU, the next batch is made and sent while one computes."""
        previous = None
        for batch in batches:
            following = self.submit(batch)
            if previous:
                yield previous()
            previous = following
        if previous:
            yield previous()

    @torch.inference_mode()
    def submit(self, batch: Batch) -> Callable[[], BatchDetections]:
        """Start on a batch. The function returned waits for its detections."""
        engine, size = self.engine, self.batch_size
        try:
            with self._lock:
                engine.lower_threshold(batch.lowest_score)
                parts = [(rows, engine.submit(runs)) for rows, runs in _by_shape(batch, size)]
        except (torch.OutOfMemoryError, Fp16OverflowError) as error:
            trouble = type(error)  # not the error, whose traceback holds the memory that is needed
        else:

            @torch.inference_mode()
            def collect() -> BatchDetections:
                try:
                    return _in_pictures(batch, [(rows, wait()) for rows, wait in parts])
                except (torch.OutOfMemoryError, Fp16OverflowError) as error:
                    trouble = type(error)
                self._recover(trouble, engine, size)
                return self(batch)

            return collect
        self._recover(trouble, engine, size)
        return self.submit(batch)

    def _recover(self, trouble: type[Exception], engine: Engine, size: int) -> None:
        with self._lock:
            if engine is not self.engine or size != self.batch_size:  # an earlier batch met it first
                return
            if issubclass(trouble, Fp16OverflowError):
                if not self._spare:
                    raise trouble
                self._leave_fp16(self._spare)
            elif size == 1:
                raise UnfinishedError(_NO_ROOM)
            else:
                engine.shrink()
                log.warning("The GPU is out of memory, so batches shrink to %d frames", engine.batch_size)

    def _leave_fp16(self, model: Model) -> None:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
        log.warning("The model overflows in fp16, so it carries on in %s", precision)
        self.engine, self._spare = self._create(model, precision), None

    @torch.inference_mode()
    def _create(self, model: Model, precision: str) -> Engine:
        config = self._config
        selection = Selection(threshold=model.threshold, **config.selection())
        try:
            return create_engine(model, config.device, precision, selection, config.batch_size, config.batch_ms / 1000)
        except torch.OutOfMemoryError:
            raise UnfinishedError(_NO_ROOM) from None


def _by_shape(batch: Batch, most: int) -> Iterator[tuple[list[int], list[Tensor]]]:
    """What an engine can take at once, with each picture's place in the batch."""
    groups: dict[Any, tuple[list[int], list[Tensor]]] = defaultdict(lambda: ([], []))
    start = 0
    for pixels in batch.runs:
        # Unlike from_numpy, DLPack shares Ray's read-only memory without a warning. No engine writes to it.
        run = pixels if isinstance(pixels, Tensor) else from_dlpack(pixels)
        kind, left = (run.shape[1:], run.is_cpu), len(run)
        while left:
            rows, runs = groups[kind]
            taken = min(left, most - len(rows))
            runs.append(run if taken == len(run) else run[len(run) - left :][:taken])
            rows += range(start, start + taken)
            start, left = start + taken, left - taken
            if len(rows) == most:
                yield groups.pop(kind)
    yield from groups.values()


def _in_pictures(batch: Batch, parts: list[tuple[list[int], Boxes]]) -> BatchDetections:
    if not parts:
        return BatchDetections([], np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
    tables = [(np.array(rows)[found.images.numpy()], *map(Tensor.numpy, found[1:])) for rows, found in parts]
    images, boxes, scores, class_ids = map(np.concatenate, zip(*tables, strict=True))
    boxes = to_picture(boxes, np.array(batch.placements, np.float32)[images])
    visible = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= _MIN_SIDE).all(axis=1))
    visible = visible[images[visible].argsort(kind="stable")]
    counts = np.bincount(images[visible], minlength=len(batch.placements)).tolist()
    return BatchDetections(counts, boxes[visible], scores[visible], class_ids[visible])
