"""Class names."""

import re
from pathlib import Path

from lookonce.errors import UsageError
from lookonce.text_files import read_entries

# In Darknet's order and spelling, which the official weights were trained with.
_VOC = """aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse, motorbike, person,
    pottedplant, sheep, sofa, train, tvmonitor"""
_COCO = """person, bicycle, car, motorbike, aeroplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
    parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
    surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
    broccoli, carrot, hot dog, pizza, donut, cake, chair, sofa, pottedplant, bed, diningtable, toilet, tvmonitor,
    laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase,
    scissors, teddy bear, hair drier, toothbrush"""

LABEL_SETS = {name: tuple(map(str.strip, text.split(","))) for name, text in (("voc", _VOC), ("coco", _COCO))}


_COMMENT = re.compile(r"\s+#(?:\s|$)")  # "car # and vans" ends in a comment, but "bay #2" is all name


def read_labels(choice: str | tuple[str, ...]) -> tuple[str, ...]:
    """The names given, of a built-in set, or in a file."""
    if isinstance(choice, tuple):
        return choice
    return LABEL_SETS.get(choice) or tuple(_COMMENT.split(line)[0] for line in read_entries(Path(choice), "label file"))


def load_labels(choice: str | tuple[str, ...] | None, classes: int) -> tuple[str, ...]:
    """A label for each class; with no choice, the class numbers."""
    labels = tuple(map(str, range(classes))) if choice is None else read_labels(choice)
    if len(labels) != classes:
        origin = "the list" if isinstance(choice, tuple) else choice
        raise UsageError(f"{origin} has {len(labels)} labels, but the model has {classes} classes")
    return labels


def format_labels(labels: tuple[str, ...]) -> str:
    for label in labels:
        if label.splitlines() != [label.strip()] or label.startswith("#") or _COMMENT.search(label):
            raise UsageError(f"a .names file cannot hold the label {label!r}; give other names with --labels")
    return "".join(f"{label}\n" for label in labels)
