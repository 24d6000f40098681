"""The events that a job publishes, as typed records and as JSON."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, get_args

import msgspec

Status = Literal["ok", "partial", "failed"]
Direction = Literal["in", "out"]

_Value = TypeVar("_Value")


def _always_written(default: _Value) -> _Value:
    """`omit_defaults` leaves out a plain default, but not one from a factory."""
    return msgspec.field(default_factory=lambda: default)


class Detection(msgspec.Struct, gc=False, omit_defaults=True):
    """One object. `box` is x1, y1, x2, y2 in the picture's pixels."""

    label: str
    class_id: int
    score: float
    box: tuple[float, float, float, float]
    track_id: int | None = None
    zones: Sequence[str] = ()


class Crossing(msgspec.Struct, gc=False):
    """A track has crossed a line."""

    line: str
    track_id: int
    label: str
    direction: Direction


class _Event(msgspec.Struct, kw_only=True, tag_field="type", omit_defaults=True):
    v: int = _always_written(1)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class _SourceEvent(_Event, kw_only=True):
    source: str
    epoch: int = _always_written(0)
    seq: int = _always_written(0)


class Frame(_SourceEvent, kw_only=True, tag="frame"):
    """One processed frame, with its detections by falling score."""

    frame: int
    pts_s: float
    received_at: float | None = _always_written(None)
    width: int
    height: int
    detections: list[Detection] = msgspec.field(default_factory=lambda: [])
    crossings: Sequence[Crossing] = ()
    reused: bool = False  # the picture was still, so these are an earlier frame's detections


class End(_SourceEvent, kw_only=True, tag="end"):
    """A file's last event."""

    frames: int
    status: Status
    error: str | None = _always_written(None)


class SourceUp(_SourceEvent, kw_only=True, tag="source_up"):
    """A camera's first frame follows."""


class SourceDown(_SourceEvent, kw_only=True, tag="source_down"):
    """A camera is lost, or was never reached."""

    error: str


class JobEnd(_Event, kw_only=True, tag="job_end"):
    """Each of the run's files has ended, and any cameras were stopped."""


class Trimmed(_Event, kw_only=True, tag="trimmed"):
    """Events were trimmed before this reader got to them. It is never stored, and only a group is told how many."""

    events: int | None


SourceEvent = Frame | End | SourceUp | SourceDown
Event = SourceEvent | JobEnd | Trimmed

encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_TYPES = {kind.__struct_config__.tag for kind in get_args(Event)}


def decode(payload: bytes) -> Event | None:
    """The event in a stream entry's `json` field; None if it is of a type that this version doesn't know."""
    try:
        return _decoder.decode(payload)
    except msgspec.ValidationError:
        if str(msgspec.json.decode(payload, type=dict[str, Any]).get("type")) in _TYPES:
            raise
        return None


def json_schema() -> dict[str, Any]:
    """Of every event's JSON."""
    schema = msgspec.json.schema(Event)
    for kind in (*get_args(Event), Detection):
        described = schema["$defs"][kind.__name__]
        optional = {field.name for field in msgspec.structs.fields(kind) if field.default is not msgspec.NODEFAULT}
        described["required"] = [name for name in described["properties"] if name not in optional]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "lookonce event", **schema}
