"""A model scored on labelled pictures, through the same scaling, engine and NMS that video takes."""

from collections.abc import Callable
from dataclasses import replace

from lookonce.config import ModelConfig
from lookonce.detections import Detections
from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.predictor import Predictor
from lookonce.training.datasets import Dataset
from lookonce.training.pictures import read_batches
from lookonce.training.scores import Scores, score

LOWEST_SCORE = 0.005

# Told what is being done, and how much of it is done out of how much.
OnProgress = Callable[[str, int, int], None]


def evaluate(model: Model, config: ModelConfig, dataset: Dataset, on_progress: OnProgress) -> Scores:
    for example in dataset.examples:
        if unknown := [each.label for each in example.objects if each.label not in model.labels]:
            known = ", ".join(model.labels[:3]) + ", ..." * (len(model.labels) > 3)
            raise UsageError(
                f"{example.path} is labelled {unknown[0]!r}, but the model's classes are {known}; "
                "name them with --labels"
            )
    predictor = Predictor(replace(model, threshold=LOWEST_SCORE), config.model_copy(update={"multi_label": True}))
    found: list[Detections] = []
    for batch in predictor.stream(read_batches(dataset.examples, model.canvas)):
        found += batch.split(model.labels)
        on_progress("Scoring", len(found), len(dataset.examples))
    labels = [label for label in dict.fromkeys(model.labels) if label in dataset.labels]
    return score(dataset.examples, found, labels, model.threshold)
