"""One training run, from a folder of labelled pictures to a model file."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from lookonce.config import ModelConfig, TrainConfig
from lookonce.engines import choose_device
from lookonce.errors import UsageError
from lookonce.files import check_new
from lookonce.models import darknet_format, own_format
from lookonce.models.labels import read_labels
from lookonce.models.layers import Architecture, Head, Region
from lookonce.models.loading import load_model, with_settings
from lookonce.models.model import DEFAULT_THRESHOLD, Model
from lookonce.training.anchors import fit_anchors
from lookonce.training.backbones import read_backbone
from lookonce.training.checkpoints import Checkpoint
from lookonce.training.datasets import Dataset, Example, read_dataset
from lookonce.training.evaluation import OnProgress, evaluate
from lookonce.training.feed import Feed
from lookonce.training.loop import fit
from lookonce.training.pictures import read_batches
from lookonce.training.scores import Scores
from lookonce.training.start import start_from
from lookonce.training.store import PictureStore

log = logging.getLogger(__name__)

_HELD_OUT_SHARE, _MIN_HELD_OUT, _MAX_HELD_OUT = 0.1, 10, 300


def train(
    config: TrainConfig, model_config: ModelConfig, on_progress: OnProgress, stop_requested: Callable[[], bool]
) -> tuple[Model, Scores | None]:
    """Write the model to `config.output`. Returns it, and its scores on the validation pictures if there are any."""
    if config.output.suffix != own_format.SUFFIX:
        raise UsageError(
            f"--output must end in {own_format.SUFFIX}; `lookonce convert` makes Darknet's files from that"
        )
    check_new(config.output)
    device, base = choose_device(model_config.device), _base_model(config, model_config)
    backbone = read_backbone(config.backbone, base.architecture) if config.backbone else {}
    training, validation = _read_data(config, model_config, base)
    labels = training.labels

    feed = Feed(training.examples, labels, base.canvas, config)
    head = _head(base, labels, feed, config)
    start = start_from(base, labels, head, backbone, config.seed)
    if unfit := [
        index
        for index in range(config.freeze)
        if f"{index}.kernel" in start.model.weights and index not in start.pretrained
    ]:
        raise UsageError(f"--freeze {config.freeze} would keep layer {unfit[0]} at random values")
    identity = config.model_dump(include={"epochs", "batch_size", "learning_rate", "freeze", "augment", "seed"}) | {
        "resize": base.resize,
        "trim": base.trim,
        "the data's hash": _digest(training),
        "the starting model's hash": start.model.digest()[:16],
    }
    checkpoint = Checkpoint(config.output.with_suffix(".checkpoint"), identity)

    def progress_until_stopped(text: str, done: int, total: int) -> None:
        if stop_requested():
            raise KeyboardInterrupt
        on_progress(text, done, total)

    for _ in read_batches(validation.examples, base.canvas):  # a damaged one should not wait for the end to be named
        pass
    store = PictureStore(training.examples, feed.store_canvas, device, config.output.parent, progress_until_stopped)
    try:
        with torch.random.fork_rng(devices=[]):
            model = replace(
                start.model, weights=fit(start, feed, store, config, checkpoint, on_progress, stop_requested)
            )
    except torch.OutOfMemoryError:
        raise UsageError(f"the GPU has no room for a batch of {config.batch_size}; lower --batch-size") from None
    del store

    scores = evaluate(model, model_config, validation, progress_until_stopped) if validation.examples else None
    if scores and scores.best_f1.f1 and model_config.threshold is None:
        model, scores = replace(model, threshold=scores.best_f1.threshold), replace(scores, at_threshold=scores.best_f1)
    own_format.write_model(model, config.output)
    checkpoint.path.unlink()
    return model, scores


def _base_model(config: TrainConfig, model_config: ModelConfig) -> Model:
    """With no weights, unless it is to be fine-tuned."""
    if Path(model_config.name).suffix.lower() == ".cfg":
        model = darknet_format.read_cfg(Path(model_config.name))
    else:
        model = load_model(model_config.model_copy(update={"labels": None, "trim": None}))
    architecture = model.architecture
    if config.size:
        if not (step := architecture.size_step) or config.size % step:
            raise UsageError(f"--size must be a multiple of {step}" if step else "this network takes only its own size")
        architecture = Architecture.of(config.size, config.size, architecture.layers, architecture.head)
    weights = {} if config.from_scratch or config.backbone else model.weights
    trim = architecture.can_trim
    model = replace(model, architecture=architecture, weights=weights, trim=trim, threshold=DEFAULT_THRESHOLD)
    return with_settings(model, model_config)


def _read_data(config: TrainConfig, model_config: ModelConfig, base: Model) -> tuple[Dataset, Dataset]:
    given = read_labels(model_config.labels) if model_config.labels else None
    examples, labels = read_dataset(config.data, config.split, labels=given)
    if len(set(labels)) < len(labels):
        raise UsageError(f"two classes are named {max(labels, key=labels.count)!r}")
    held_out: list[Example] = []
    if config.val_split:
        if config.data.is_file():
            raise UsageError("--val-split needs --data to be a folder")
        held_out = read_dataset(config.data, config.val_split, labels=labels).examples
    elif (count := min(int(len(examples) * _HELD_OUT_SHARE), _MAX_HELD_OUT)) >= _MIN_HELD_OUT:
        held_out = [examples[at] for at in np.random.default_rng(config.seed).permutation(len(examples))[:count]]
    if not given and set(labels) == set(base.labels):  # only now, since class numbers are in the data's own order
        labels = base.labels
    apart = {example.path for example in held_out}
    examples = [example for example in examples if example.path not in apart]
    if not any(example.objects for example in examples):
        raise UsageError("no labelled object is left to train on, once the validation pictures are set aside")
    log.info("%d pictures to train on and %d to validate on, of %d classes", len(examples), len(held_out), len(labels))
    return Dataset(examples, labels), Dataset(held_out, labels)


def _head(base: Model, labels: tuple[str, ...], feed: Feed, config: TrainConfig) -> Head:
    head = replace(base.architecture.head, classes=len(labels))
    refit = config.fit_anchors if config.fit_anchors is not None else not base.weights or labels != base.labels
    if not refit or not isinstance(head, Region):
        return head
    if not len(sizes := feed.box_sizes()):
        raise UsageError(
            "every labelled box is under 4 pixels at the network's size; crop the pictures or raise --size"
        )
    source, output = base.architecture.shapes[0], base.architecture.shapes[-1]
    cell = np.array([source.width / output.width, source.height / output.height], np.float32)
    return replace(head, anchors=fit_anchors(sizes / cell, len(head.anchors), config.seed))


def _digest(dataset: Dataset) -> str:
    """Of what the pictures are, but not of where they are, so that a run can move to another machine."""
    about = [(example.path.name, example.path.stat().st_size, example.objects) for example in dataset.examples]
    return hashlib.sha256(repr((dataset.labels, about)).encode()).hexdigest()[:16]
