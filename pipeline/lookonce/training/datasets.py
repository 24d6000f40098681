"""Labelled pictures, read and checked."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lookonce.errors import LookonceError, UsageError
from lookonce.training.annotations import Labelled, read_darknet, read_voc
from lookonce.training.layouts import find_class_names, find_label_file, find_pictures
from lookonce.video.images import image_size

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 20


class Example(NamedTuple):
    path: Path
    size: tuple[int, int]  # width and height, as shown
    objects: list[Labelled]


class Dataset(NamedTuple):
    examples: list[Example]
    labels: tuple[str, ...]  # as given or listed beside the data; else those in use, in order


def read_dataset(
    data: Path,
    split: str | None = None,
    usual: Sequence[str] = ("trainval", "train"),
    labels: tuple[str, ...] | None = None,
    numbered: tuple[str, ...] | None = None,
) -> Dataset:
    """With every label checked. With no `split`, it is the first of the `usual` ones, or all there is.

    `labels` are the only names allowed. Darknet's class numbers are read by the first there is of: `labels`,
    a list beside the data, and `numbered`.
    """
    if not data.exists():
        raise UsageError(f"data {data} not found")
    pictures, examples, problems = find_pictures(data, split, usual), [], []
    listed = labels or find_class_names(data, pictures)
    by_number, formats = listed or numbered, set()
    for picture in pictures:
        try:
            size, label_file = _size(picture), find_label_file(picture)
            formats.add(label_file.suffix)
            objects = read_voc(label_file, size) if label_file.suffix == ".xml" else read_darknet(label_file, by_number)
            if labels and (unknown := [each.label for each in objects if each.label not in labels]):
                raise UsageError(f"{label_file}: {unknown[0]!r} is not among the labels given")
            examples.append(Example(picture, size, objects))
        except UsageError as error:
            problems.append(str(error))
    refuse_problems(problems)
    in_use = _labels_in_use(examples)
    if ".txt" in formats and not listed:
        reading = "are taken in the model's order" if numbered else "keep their numbers"
        log.warning("The data has no list of class names, so its classes %s; --labels gives one", reading)
    if formats == {".txt"} and not by_number:
        by_number = tuple(map(str, range(max(map(int, in_use)) + 1)))
    return Dataset(examples, labels or (by_number if formats == {".txt"} else None) or in_use)


def refuse_problems(problems: Sequence[str]) -> None:
    """All at once, so that mending them takes one round."""
    if len(problems) == 1:
        raise UsageError(problems[0])
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.error("%s", problem)
    if problems:
        shown = f"; the first {_PROBLEMS_SHOWN} are above" if len(problems) > _PROBLEMS_SHOWN else ""
        raise UsageError(f"{len(problems):,} pictures or label files are bad{shown}")


def _size(picture: Path) -> tuple[int, int]:
    try:
        return image_size(picture)
    except LookonceError as error:
        raise UsageError(f"{picture} {error}") from None


def _labels_in_use(examples: list[Example]) -> tuple[str, ...]:
    spellings: dict[str, dict[str, Path]] = defaultdict(dict)
    for example in examples:
        for each in example.objects:
            spellings[each.label.casefold()].setdefault(each.label, example.path)
    if not spellings:
        raise UsageError("no picture has a labelled object")
    for variants in spellings.values():
        if len(variants) > 1:
            places = " and ".join(f"{label!r} for {path}" for label, path in variants.items())
            raise UsageError(f"one label is spelt in two ways: {places}")
    return tuple(label for _, variants in sorted(spellings.items()) for label in variants)
