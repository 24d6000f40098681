"""`lookonce train` and `lookonce eval`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from lookonce.config import ModelConfig, TrainConfig
from lookonce.models.labels import read_labels
from lookonce.models.loading import load_model
from lookonce_workers.cli.progress import show_steps
from lookonce_workers.cli.terminal import counted, printable
from lookonce_workers.signals import StopRequest

if TYPE_CHECKING:
    from lookonce.training.scores import OperatingPoint, Scores


def train_and_report(config: TrainConfig, model_config: ModelConfig) -> None:
    from lookonce.training.trainer import train

    with show_steps(bar=sys.stderr.isatty()) as on_progress, StopRequest() as stop:
        model, scores = train(config, model_config, on_progress, lambda: stop.requested)
    if scores:
        _print_scores(scores)
    size, flops = config.output.stat().st_size / 1e6, model.architecture.flops / 1e9
    print(printable(f"Wrote {config.output}: {size:.1f} MB, {flops:.1f} GFLOP a frame, threshold {model.threshold:g}"))


def evaluate_and_report(config: ModelConfig, data: Path, split: str | None, as_json: bool) -> None:
    from lookonce.training.datasets import read_dataset

    model, given = load_model(config.model_copy(update={"labels": None})), read_labels(config.labels or ())
    # Names that the model has already can only be meant for the data. Others are for the model, as elsewhere.
    names_the_data = bool(given) and set(given) <= set(model.labels)
    if given and not names_the_data:
        model = load_model(config)
    dataset = read_dataset(data, split, ("test", "val"), given if names_the_data else None, numbered=model.labels)
    from lookonce.training.evaluation import evaluate  # torch takes a second, which a user's mistake needn't wait for

    with show_steps(bar=sys.stderr.isatty()) as on_progress:
        scores = evaluate(model, config, dataset, on_progress)
    if as_json:
        points = {"at_threshold": scores.at_threshold._asdict(), "best_f1": scores.best_f1._asdict()}
        classes = {label: each._asdict() for label, each in scores.classes.items()}
        print(json.dumps(asdict(scores) | points | {"classes": classes}))
    else:
        _print_scores(scores)


def _print_scores(scores: "Scores") -> None:
    rows = [(printable(label), *each) for label, each in scores.classes.items()]
    rows.append(("mAP", sum(row[1] for row in rows), scores.map_11_point, scores.map_all_point))
    width = max(5, *(len(row[0]) for row in rows))
    print(f"{'Class':{width}}  Objects  11-point  All-point")
    for label, objects, eleven_point, all_point in rows:
        print(f"{label:{width}}  {objects:7,}  {100 * eleven_point:8.1f}  {100 * all_point:9.1f}")
    best = "the best F1" if scores.best_f1 == scores.at_threshold else f"F1 is best {_at(scores.best_f1)}"
    print(f"\nOn {counted(scores.pictures, 'picture')}, {_at(scores.at_threshold)}; {best}")


def _at(point: "OperatingPoint") -> str:
    return f"at threshold {point.threshold:g}: precision {point.precision:.0%}, recall {point.recall:.0%}"
