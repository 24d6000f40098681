"""The numbered Parquet files of an output. Their footers are the record of what it holds."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from lookonce.archive import rows
from lookonce.archive.ledger import Run
from lookonce.archive.places import Place
from lookonce.errors import UsageError

_NAME = re.compile(r"part-(\d{8})\.parquet")
_FOOTER_KEY = b"lookonce.part"
_USUAL_FOOTER_BYTES = 65_536
_AT_ONCE = 16


class Footer(msgspec.Struct, kw_only=True):
    job: str
    id: str  # of the output
    runs: list[Run] = []
    files: dict[str, dict[str, Any]] = {}  # the identities of those that start in this part
    settings: dict[str, Any] = {}


def joined(runs: list[Run]) -> list[Run]:
    """As few runs as say the same."""
    result: list[Run] = []
    for run in sorted(runs, key=lambda run: (run.source, run.epoch, run.start)):
        if result and (result[-1].source, result[-1].epoch, result[-1].stop) == (run.source, run.epoch, run.start):
            run = msgspec.structs.replace(run, start=result.pop().start)
        result.append(run)
    return result


def part_name(number: int) -> str:
    return f"part-{number:08}.parquet"


def encode_part(table: pa.Table, footer: Footer) -> bytes:
    sink = pa.BufferOutputStream()
    with rows.parquet_writer(sink) as writer:
        writer.write_table(table, rows.ROW_GROUP)
        writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(footer)})
    return bytes(sink.getvalue())


def part_numbers(place: Place) -> list[int]:
    """Any other Parquet file is refused, since a reader of the folder would take its rows for the job's."""
    numbers = []
    for name in place.names():
        if match := _NAME.fullmatch(name):
            numbers.append(int(match[1]))
        elif name.endswith(".parquet"):
            raise UsageError(f"{place.address} holds other Parquet files, such as {name!r}; use an empty folder")
    return sorted(numbers)


def read_footers(place: Place, numbers: list[int]) -> Iterator[Footer]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for at in range(0, len(numbers), _AT_ONCE):
            yield from pool.map(lambda number: read_footer(place, number), numbers[at : at + _AT_ONCE])


def read_footer(place: Place, number: int) -> Footer:
    tail = place.read(part_name(number), _USUAL_FOOTER_BYTES)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > len(tail) and tail.endswith(b"PAR1"):
        tail = place.read(part_name(number), length)
    with _parsing(place, number):
        return _footer(pq.read_metadata(pa.BufferReader(tail)), place)


def read_part(place: Place, number: int) -> tuple[Footer, pa.Table]:
    content = place.read(part_name(number))
    with _parsing(place, number):
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return _footer(file.metadata, place), file.read(use_threads=False).cast(rows.SCHEMA)


def _footer(metadata: pq.FileMetaData, place: Place) -> Footer:
    fields = metadata.metadata or {}
    if int(fields[b"lookonce.format"]) > rows.FORMAT:
        raise UsageError(f"{place.address} was written by a newer lookonce; upgrade this one")
    return msgspec.json.decode(fields[_FOOTER_KEY], type=Footer)


@contextmanager
def _parsing(place: Place, number: int) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, msgspec.DecodeError):
        raise UsageError(f"{place.address}/{part_name(number)} is damaged, or is no part that lookonce wrote") from None
