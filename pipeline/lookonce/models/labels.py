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


def load_labels(choice: str | tuple[str, ...] | None, classes: int) -> tuple[str, ...]:
    """The names given, of a built-in set, or in a file; with no choice, the class numbers."""
    if choice is None:
        return tuple(map(str, range(classes)))
    if isinstance(choice, tuple):
        labels, choice = choice, "the list"
    else:  # "car # and vans" ends in a comment, but "bay #2" is all name
        labels = LABEL_SETS.get(choice) or tuple(
            re.split(r"\s+#(?:\s|$)", line)[0] for line in read_entries(Path(choice), "label file")
        )
    if len(labels) != classes:
        raise UsageError(f"{choice} has {len(labels)} labels, but the model has {classes} classes")
    return labels
