"""Labelled pictures on disk: which belong to a split, and where their labels are."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lookonce.errors import LookonceError, UsageError
from lookonce.models.labels import read_labels
from lookonce.sources import IMAGE_SUFFIXES
from lookonce.text_files import read_entries
from lookonce.training.annotations import Labelled, read_darknet, read_voc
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
    data: Path, splits: Sequence[str], labels: tuple[str, ...] | None = None, numbered: tuple[str, ...] | None = None
) -> Dataset:
    """The first of `splits` that exists, with every label checked. The split "" is all of a folder that has none.

    `labels` are the only names allowed. Darknet's class numbers are read by the first there is of: `labels`,
    a list beside the data, and `numbered`.
    """
    if not data.exists():
        raise UsageError(f"data {data} not found")
    folder = data if data.is_dir() else data.parent
    pictures, examples, problems = _pictures(data, splits), [], []
    by_number = labels or _listed_labels(folder) or numbered
    formats = set()
    for picture in pictures:
        try:
            size, label_file = _size(picture), _label_file(picture)
            formats.add(label_file.suffix)
            objects = read_voc(label_file, size) if label_file.suffix == ".xml" else read_darknet(label_file, by_number)
            if labels and (unknown := [each.label for each in objects if each.label not in labels]):
                raise UsageError(f"{label_file}: {unknown[0]!r} is not among the labels given")
            examples.append(Example(picture, size, objects))
        except UsageError as error:
            problems.append(str(error))
    refuse_problems(problems)
    in_use = _labels_in_use(examples)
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


def _pictures(data: Path, splits: Sequence[str]) -> list[Path]:
    if data.is_file():
        return _listed_pictures(data)
    for split in filter(None, splits):
        if (listing := data / "ImageSets" / "Main" / f"{split}.txt").is_file():
            by_stem = {path.stem: path for path in _pictures_in(data / "JPEGImages")}
            stems = dict.fromkeys(read_entries(listing, "split"))
            return _some([by_stem.get(stem, data / "JPEGImages" / f"{stem}.jpg") for stem in stems], listing)
        if (listing := data / f"{split}.txt").is_file():
            return _listed_pictures(listing)
        for folder in (data / "images" / split, data / split / "images", data / split):
            if folder.is_dir():
                return _some(_pictures_in(folder), folder)
    # Where there are splits, taking everything would train on the test pictures.
    others = {path.stem for path in data.glob("ImageSets/Main/*.txt") if "_" not in path.stem}
    others |= {name for name in ("train", "val", "valid", "test") if any(data.glob(f"**/{name}"))}
    others |= {name for name in ("train", "val", "valid", "test") if (data / f"{name}.txt").is_file()}
    if others or "" not in splits:
        known = f"it has {', '.join(sorted(others))}" if others else "it has none, so leave the split out"
        raise UsageError(f"{data} has no split {' or '.join(filter(None, splits))}; {known}")
    folder = next((data / name for name in ("JPEGImages", "images") if (data / name).is_dir()), data)
    return _some(_pictures_in(folder), folder)


def _pictures_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def _listed_pictures(listing: Path) -> list[Path]:
    """Darknet's lists are often relative to where it was run, and not to the list."""
    lines = dict.fromkeys(read_entries(listing, "picture list"))
    if odd := [line for line in lines if Path(line).suffix.lower() not in IMAGE_SUFFIXES]:
        raise UsageError(f"{listing} should list one picture a line, but has {odd[0][:60]!r}")
    beside = [listing.parent / line for line in lines]
    return _some(beside if not beside or beside[0].exists() else list(map(Path, lines)), listing)


def _some(pictures: list[Path], origin: Path) -> list[Path]:
    if not pictures:
        raise UsageError(f"{origin} has no pictures")
    return pictures


def _size(picture: Path) -> tuple[int, int]:
    try:
        return image_size(picture)
    except LookonceError as error:
        raise UsageError(f"{picture} {error}") from None


def _label_file(picture: Path) -> Path:
    for folder in _label_folders(picture.parent.absolute()):
        for suffix in (".xml", ".txt"):
            if (path := folder / (picture.stem + suffix)).is_file():
                return path
    raise UsageError(f"{picture} has no .xml or .txt label file; an empty .txt marks a picture with nothing in it")


@cache
def _label_folders(folder: Path) -> list[Path]:
    for above in (folder, *folder.parents):
        if above.name in ("JPEGImages", "images"):
            names = ("Annotations", "annotations", "labels")
            return [*(above.with_name(name) / folder.relative_to(above) for name in names), folder]
    return [folder]


def _listed_labels(folder: Path) -> tuple[str, ...] | None:
    files = [*folder.glob("*.names"), *folder.glob("classes.txt"), *folder.glob("labels/classes.txt")]
    lists = {read_labels(str(file)) for file in files}
    if len(lists) > 1:
        raise UsageError(f"{' and '.join(map(str, sorted(files)))} name different classes; choose one with --labels")
    return lists.pop() if lists else None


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
