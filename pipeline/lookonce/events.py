"""The events that a job publishes, as typed records and as JSON."""

from typing import Literal, get_args

import msgspec

Status = Literal["ok", "partial", "failed"]


class Detection(msgspec.Struct, gc=False):
    label: str
    class_id: int
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the picture's pixels


class _Event(msgspec.Struct, kw_only=True, tag_field="type"):
    v: int = 1

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class _SourceEvent(_Event, kw_only=True):
    source: str
    epoch: int = 0
    seq: int = 0


class Frame(_SourceEvent, kw_only=True, tag="frame"):
    frame: int
    pts_s: float
    received_at: float | None = None
    width: int
    height: int
    detections: list[Detection] = []


class End(_SourceEvent, kw_only=True, tag="end"):
    frames: int
    status: Status
    error: str | None = None


class SourceUp(_SourceEvent, kw_only=True, tag="source_up"):
    pass


class SourceDown(_SourceEvent, kw_only=True, tag="source_down"):
    error: str


class JobEnd(_Event, kw_only=True, tag="job_end"):
    pass


SourceEvent = Frame | End | SourceUp | SourceDown
Event = SourceEvent | JobEnd

encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_TYPES = {kind.__struct_config__.tag for kind in get_args(Event)}


def decode(payload: bytes) -> Event | None:
    """The event in a stream entry's `json` field; None if it is of a type that this version doesn't know."""
    try:
        return _decoder.decode(payload)
    except msgspec.ValidationError:
        if msgspec.json.decode(payload).get("type") in _TYPES:
            raise
        return None
