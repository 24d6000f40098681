"""Events as the rows of a table, and back. docs/parquet.md describes the columns."""

from contextlib import suppress
from itertools import pairwise, repeat
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from lookonce.events import Crossing, Detection, Frame, SourceEvent, decode, encode

FORMAT = 1
_TEXT, _WHOLE, _LONG, _REAL = pa.string(), pa.int32(), pa.int64(), pa.float64()
_BOX = pa.list_(_REAL)
_DETECTION = pa.struct(
    {
        "label": _TEXT,
        "class_id": _WHOLE,
        "score": _REAL,
        "box": _BOX,
        "track_id": _LONG,
        "zones": pa.list_(_TEXT),
    }
)
_CROSSING = pa.struct({"line": _TEXT, "track_id": _LONG, "label": _TEXT, "direction": _TEXT})
SCHEMA = pa.schema(
    {
        "type": _TEXT,
        "source": _TEXT,
        "epoch": _LONG,
        "seq": _LONG,
        "frame": _LONG,
        "pts_s": _REAL,
        "received_at": _REAL,
        "width": _WHOLE,
        "height": _WHOLE,
        "detections": pa.list_(_DETECTION),
        "crossings": pa.list_(_CROSSING),
        "reused": pa.bool_(),
        "frames": _LONG,
        "status": _TEXT,
        "error": _TEXT,
    },
    metadata={"lookonce.format": str(FORMAT)},
)
ROW_GROUP = 65_536
_BLOCK_BYTES = 2**18  # of JSON, for each of Arrow's threads


class _Key(msgspec.Struct, gc=False):
    type: str
    source: str
    epoch: int
    seq: int


def from_json(payloads: list[bytes]) -> pa.Table:
    """A row for each that is an event with a source."""
    with suppress(pa.ArrowInvalid):
        table = _parse(payloads)
        if not any(table[name].null_count for name in _Key.__struct_fields__):
            return table
    return _parse([encode(event) for event in map(_decoded, payloads) if isinstance(event, SourceEvent)])


def keyed_json(payloads: list[bytes]) -> pa.Table:
    """Like `from_json`, but quicker, and good only for a ledger and `to_json_lines`."""
    try:
        keys = list(map(msgspec.json.Decoder(_Key).decode, payloads))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return from_json(payloads)
    columns = {name: list(map(attrgetter(name), keys)) for name in _Key.__struct_fields__}
    return pa.table(columns | {"json": payloads})


def _parse(payloads: list[bytes]) -> pa.Table:
    if not payloads:
        return SCHEMA.empty_table()
    table = pyarrow.json.read_json(
        pa.BufferReader(b"\n".join(payloads)),
        pyarrow.json.ReadOptions(block_size=max(_BLOCK_BYTES, 2 * max(map(len, payloads)))),
        pyarrow.json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="ignore"),
    )
    # Or `WHERE NOT reused` would find nothing.
    return table.set_column(SCHEMA.get_field_index("reused"), "reused", pc.fill_null(table["reused"], False))


def _decoded(payload: bytes) -> object:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # someone else's entry
        return decode(payload)
    return None


def files_starting(table: pa.Table) -> list[str]:
    return list(table["source"].filter(pc.equal(pc.bit_wise_or(table["epoch"], table["seq"]), 0)).to_pylist())


def has_files(table: pa.Table) -> bool:
    return bool(pc.min(table["epoch"]).as_py() == 0)


def to_json_lines(table: pa.Table) -> bytes:
    """The same JSON that the rows were made from. Going by columns is several times quicker than by rows."""
    if "json" in table.column_names:
        return b"\n".join([*table["json"].to_pylist(), b""])
    names = "type", "source", "epoch", "seq", "frame", "pts_s", "received_at", "width", "height", "reused"
    columns = [table[name].to_pylist() for name in names]
    nested = _records(table["detections"], Detection), _records(table["crossings"], Crossing)
    events: list[object] = []
    for kind, source, epoch, seq, frame, pts_s, received_at, width, height, reused, found, crossed in zip(
        *columns, *nested, strict=True
    ):
        if kind == "frame":
            events.append(
                Frame(
                    source=source,
                    epoch=epoch,
                    seq=seq,
                    frame=frame,
                    pts_s=pts_s,
                    received_at=received_at,
                    width=width,
                    height=height,
                    detections=found,
                    crossings=crossed or (),
                    reused=reused,
                )
            )
        else:
            row = table.slice(len(events), 1).to_pylist()[0]
            events.append(_decoded(encode(row)) or row)
    return msgspec.json.Encoder().encode_lines(events)


def _records(column: pa.ChunkedArray, kind: Any) -> list[list[Any]]:
    lists = column.combine_chunks()
    members = lists.flatten()
    fields = [_values(members.field(field.name), field.default) for field in msgspec.structs.fields(kind)]
    records = list(map(kind, *fields))
    return [records[start:stop] for start, stop in pairwise(pc.subtract(lists.offsets, lists.offsets[0]).to_pylist())]


def _values(array: pa.Array, default: Any) -> Any:
    if array.null_count == len(array):
        return repeat(default, len(array))
    if array.type == _BOX:  # tuples are quicker to make than lists, and the garbage collector ignores them
        return zip(*[iter(array.flatten().to_pylist())] * 4, strict=True)
    return (
        [default if value is None else value for value in array.to_pylist()] if array.null_count else array.to_pylist()
    )


def parquet_writer(sink: Any) -> pq.ParquetWriter:
    return pq.ParquetWriter(sink, SCHEMA, compression="zstd", write_page_checksum=True)
