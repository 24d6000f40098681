"""Where a dataset keeps its pictures, labels and class names, as the usual labelling tools export them."""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import yaml

from lookonce.errors import UsageError
from lookonce.media_names import IMAGE_SUFFIXES
from lookonce.models.labels import read_labels
from lookonce.text_files import read_entries, read_text

log = logging.getLogger(__name__)

_SPLIT = re.compile(r"(trainval|train|val|test)(id|idation|ing)?[-_]?(\d*|set|data)", re.IGNORECASE)
_NAME_LISTS = ("*.names", "classes.txt", "_darknet.labels")


def find_pictures(data: Path, split: str | None, usual: Sequence[str]) -> list[Path]:
    """Those of the split named, or else of the first of the `usual` kinds that there is, or else all."""
    if data.is_file():
        return _listed_pictures(data)
    splits = _splits(data)
    if split:
        chosen = [split] if split in splits else _of_kind(splits, split)
    else:
        chosen = next(filter(None, (_of_kind(splits, kind) for kind in usual)), [])
    named = sorted(name for name in splits if _SPLIT.fullmatch(name))
    if not split and not named:
        folder = next((data / name for name in ("JPEGImages", "images") if (data / name).is_dir()), data)
        return _some(_pictures_in(folder), folder)
    if len(chosen) != 1:
        problem = f"several splits like {split or usual[0]}" if chosen else f"no split {split or ' or '.join(usual)}"
        raise UsageError(f"{data} has {problem}; " + (f"it has {', '.join(named)}" if named else "leave the split out"))
    place = splits[chosen[0]]
    if not split and named == [place.name] == ["train"]:
        for other in place.parent.iterdir():
            if other != place and other.is_dir() and _pictures_in(other):
                raise UsageError(
                    f"{place} may be a split, or a class like {other.name}: give --split train, or rename it"
                )
    log.info("Reading %s", place)
    if place.parent.name == "Main":
        return _voc_pictures(place, data / "JPEGImages")
    return _listed_pictures(place) if place.is_file() else _some(_pictures_in(place), place)


def find_label_file(picture: Path) -> Path:
    for folder in _label_folders(picture.parent.absolute()):
        for suffix in (".xml", ".txt"):
            if (path := folder / (picture.stem + suffix)).is_file():
                return path
    raise UsageError(f"{picture} has no .xml or .txt label file; an empty .txt marks a picture with nothing in it")


def find_class_names(data: Path, pictures: Iterable[Path]) -> tuple[str, ...] | None:
    """From a list in the data's folder or beside its labels."""
    root = data if data.is_dir() else data.parent
    beside = {
        folder for parent in {picture.parent for picture in pictures} for folder in _label_folders(parent.absolute())
    }
    files = [
        file for folder in {root, root / "labels", *beside} for pattern in _NAME_LISTS for file in folder.glob(pattern)
    ]
    lists = {read_labels(str(file)): file for file in files}
    lists |= {names: file for file in (*root.glob("*.yaml"), *root.glob("*.yml")) if (names := _yaml_names(file))}
    if len(lists) > 1:
        raise UsageError(
            f"{' and '.join(sorted(map(str, lists.values())))} name different classes; choose with --labels"
        )
    return next(iter(lists), None)


def _splits(data: Path) -> dict[str, Path]:
    """Each list or folder that could be a split. Of two with one name, the later pattern's wins."""
    folders = [path for pattern in ("*", "images/*") for path in data.glob(pattern) if path.is_dir()]
    found = {path.name: path / "images" if (path / "images").is_dir() else path for path in folders}
    return found | {path.stem: path for pattern in ("*.txt", "ImageSets/Main/*.txt") for path in data.glob(pattern)}


def _of_kind(names: Iterable[str], kind: str) -> list[str]:
    """So `val` finds `Validation` and `val2017`."""
    alike = [name for name in names if (match := _SPLIT.fullmatch(name)) and match[1].lower() == kind.lower()]
    return [kind] if kind in alike else alike


def _pictures_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def _voc_pictures(listing: Path, folder: Path) -> list[Path]:
    by_name = {path.relative_to(folder).with_suffix("").as_posix(): path for path in _pictures_in(folder)}
    names = dict.fromkeys(line.replace("\\", "/") for line in read_entries(listing, "split"))
    return _some([by_name.get(name, folder / f"{name}.jpg") for name in names], listing)


def _listed_pictures(listing: Path) -> list[Path]:
    """A list is often relative to where Darknet was run, so it may start with folders that are not there."""
    paths = list(dict.fromkeys(Path(line.replace("\\", "/")) for line in read_entries(listing, "picture list")))
    if odd := [str(path) for path in paths if path.suffix.lower() not in IMAGE_SUFFIXES]:
        raise UsageError(f"{listing} should list one picture a line, but has {odd[0][:60]!r}")
    first = _some(paths, listing)[0]
    readings = [(listing.parent, 0), (Path(), 0), *((listing.parent, cut) for cut in range(1, len(first.parts)))]
    base, cut = next((each for each in readings if each[0].joinpath(*first.parts[each[1] :]).exists()), readings[0])
    return [base.joinpath(*path.parts[cut:]) for path in paths]


def _some(pictures: list[Path], origin: Path) -> list[Path]:
    if not pictures:
        raise UsageError(f"{origin} has no pictures")
    return pictures


@cache
def _label_folders(folder: Path) -> list[Path]:
    for above in (folder, *folder.parents):
        if above.name in ("JPEGImages", "images"):
            names = ("Annotations", "annotations", "labels")
            return [*(above.with_name(name) / folder.relative_to(above) for name in names), folder]
    return [folder]


def _yaml_names(path: Path) -> tuple[str, ...]:
    """Ultralytics' `names`: a list, or a table by class number. The base loader leaves a class called `no` as text."""
    try:
        content = yaml.load(read_text(path, "class list"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UsageError(f"{path}: names should be a list, or be numbered from 0 with no gap")
    return tuple(names or ())
