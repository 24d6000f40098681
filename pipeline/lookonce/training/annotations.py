"""One picture's label file: PASCAL VOC's XML, or Darknet's txt."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from lookonce.errors import UsageError
from lookonce.text_files import read_text

Box = tuple[float, float, float, float]

_SLACK = 0.05  # labelling tools let a box reach a little over the edge


class Labelled(NamedTuple):
    label: str
    box: Box  # x1, y1, x2, y2 as fractions of the picture
    difficult: bool = False


def read_voc(path: Path, picture_size: tuple[int, int]) -> list[Labelled]:
    try:
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for its encoding
        raise UsageError(f"{path} is not valid XML: {error}") from None
    if root.tag != "annotation":
        raise UsageError(f"{path} is not a VOC annotation: it starts with <{root.tag}>")
    width, height = picture_size
    stated = [_number(root.findtext(f"size/{side}") or "0", f"{path}: {side}") for side in ("width", "height")]
    if all(stated) and stated != [width, height]:
        raise UsageError(
            f"{path} is for a picture of {stated[0]:g}x{stated[1]:g}, but its picture shows as {width}x{height}: "
            "it was resized, or its EXIF tag turns it"
        )
    objects = []
    for number, element in enumerate(root.findall("object"), start=1):
        origin = f"{path}, object {number}"
        if not (label := (element.findtext("name") or "").strip()):
            raise UsageError(f"{origin} has no <name>")
        x1, y1, x2, y2 = (
            _number(element.findtext(f"bndbox/{key}"), f"{origin}: {key}") for key in ("xmin", "ymin", "xmax", "ymax")
        )
        difficult = (element.findtext("difficult") or "").strip().lower()
        if difficult not in ("", "0", "false", "unspecified", "1", "true"):
            raise UsageError(f"{origin}: difficult is {difficult[:20]!r}, not 0 or 1")
        box = (x1 - 1) / width, (y1 - 1) / height, x2 / width, y2 / height  # VOC counts from 1, and includes both ends
        objects.append(Labelled(label, _inside(box, origin), difficult in ("1", "true")))
    return objects


def read_darknet(path: Path, labels: Sequence[str] | None) -> list[Labelled]:
    """Without `labels`, a class is named by its number."""
    objects = []
    for number, line in enumerate(read_text(path, "label file").split("\n"), start=1):
        origin, fields = f"{path}, line {number}", line.partition("#")[0].split()
        if not fields:
            continue
        if len(fields) != 5:
            raise UsageError(f"{origin}: expected class, x, y, width and height between blanks, got {line[:60]!r}")
        class_id, x, y, width, height = (_number(field, f"{origin}: a value") for field in fields)
        if not class_id.is_integer() or not 0 <= class_id < (len(labels) if labels else 10_000):
            known = f"0 to {len(labels) - 1}, for the {len(labels)} labels" if labels else "a whole number from 0"
            raise UsageError(f"{origin}: class {fields[0]} should be {known}")
        if max(x, y, width, height) > 1 + _SLACK:
            raise UsageError(f"{origin}: the box should be in fractions of the picture, from 0 to 1, not in pixels")
        box = _inside((x - width / 2, y - height / 2, x + width / 2, y + height / 2), origin)
        objects.append(Labelled(labels[int(class_id)] if labels else str(int(class_id)), box))
    return objects


def _number(text: str | None, origin: str) -> float:
    if text is None:
        raise UsageError(f"{origin} is missing")
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"{origin} is {text.strip()[:20]!r}, not a number")


def _inside(box: Box, origin: str) -> Box:
    x1, y1, x2, y2 = box
    if x2 <= x1 or y2 <= y1:
        raise UsageError(f"{origin}: the box has no area, or its corners are swapped")
    if not (0 <= (x1 + x2) / 2 <= 1 and 0 <= (y1 + y2) / 2 <= 1):
        raise UsageError(f"{origin}: the box's centre is outside the picture")
    return max(x1, 0), max(y1, 0), min(x2, 1), min(y2, 1)
