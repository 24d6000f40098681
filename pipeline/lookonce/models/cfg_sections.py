"""The syntax of Darknet's cfg format: sections of keys, each remembering its line for errors."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, TypeVar

from lookonce.errors import UsageError

# Keys that only training reads. Any other unknown key in a layer might change its output, so it is refused.
_TRAINING_KEYS = set(
    """absolute bias_match class_scale classfix coord_scale dontsave focal_loss forced jitter learning_rate log
    mask_scale max max_delta noobject_scale object_scale onlyforward probability random rescore resize smooth sqrt
    stopbackward thresh truth""".split()
)

_Number = TypeVar("_Number", int, float)


@dataclass
class Section:
    origin: str
    name: str
    line: int
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)  # key: value and line
    read: set[str] = field(default_factory=set)

    def error(self, message: str, key: str = "") -> UsageError:
        message = re.sub(r"(\S{50})\S+", r"\1...", message)
        line = self.entries[key][1] if key in self.entries else self.line
        return UsageError(f"{self.origin}, line {line}: [{self.name}] {message}")

    def text(self, key: str, default: object = None) -> str:
        self.read.add(key)
        if key in self.entries:
            return self.entries[key][0]
        if default is None:
            near = [
                other for other in self.entries if other not in self.read and get_close_matches(other.lower(), [key])
            ][:1]
            raise self.error(f"needs {key}=" + (f"; is {near[0]!r} a misspelling?" if near else ""), *near)
        return str(default)

    def numbers(self, key: str, kind: Callable[[str], _Number], default: float | None = None) -> list[_Number]:
        text = self.text(key, default)
        try:
            return [kind(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            raise self.error(f"{key}={text} is not {'a whole' if kind is int else 'a'} number", key) from None

    def integer(self, key: str, default: int | None, low: int, high: int) -> int:
        values = self.numbers(key, int, default)
        if len(values) != 1 or not low <= values[0] <= high:
            allowed = f"must be {low} to {high}" if low < high else f"is not supported, only {key}={low}"
            raise self.error(f"{key}={self.text(key, default)} {allowed}", key)
        return values[0]

    def fraction(self, key: str, default: float | None = None) -> float:
        values = self.numbers(key, float, default)
        if len(values) != 1 or not 0 <= values[0] <= 1:
            raise self.error(f"{key}={self.text(key)} must be 0 to 1", key)
        return values[0]

    def choice(self, key: str, default: str | None, allowed: tuple[str, ...]) -> Any:
        if (value := self.text(key, default)) not in allowed:
            raise self.error(f"{key}={value} is not one of {', '.join(allowed)}", key)
        return value

    def refuse_unread(self) -> None:
        for key in self.entries:
            if key not in self.read | _TRAINING_KEYS:
                near = get_close_matches(key.lower(), self.read, n=1, cutoff=0.8)
                raise self.error(f"has unsupported key {key!r}" + (f"; did you mean {near[0]}?" if near else ""), key)


def split_sections(text: str, origin: str) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(text.split("\n"), start=1):
        line = "".join(re.split("[#;]", raw, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(origin, line[1:-1][:40], number))
        elif equals and sections:
            sections[-1].entries.setdefault(key, (value, number))
        elif line:
            raise UsageError(f"{origin}, line {number}: expected a Darknet [section] or key=value, got {raw[:40]!r}")
    return sections
