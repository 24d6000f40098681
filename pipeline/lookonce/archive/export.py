"""One file of all a job's events, from its output's parts and from Redis."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from lookonce.archive import rows
from lookonce.archive.ledger import Ledger
from lookonce.archive.parts import part_name, part_numbers, read_part
from lookonce.archive.places import place_at
from lookonce.errors import LookonceError, UsageError
from lookonce.files import check_new, whole_file
from lookonce.streams.cursors import id_parts
from lookonce.streams.job import Job
from lookonce.streams.output import BATCH, START, Output, newest_id, output_state, read_batch

log = logging.getLogger(__name__)

_GROUP_BYTES = 16 * 2**20


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".jsonl"):
        raise UsageError(f"{path} must end in .parquet or .jsonl")
    if path.parts[0].endswith(":"):
        raise UsageError("`export` writes a local file; `run --output` writes to S3")
    check_new(path)


def export(job: Job, path: Path) -> int:
    """Returns the number of events: at least all that were stored when it began."""
    check_destination(path)
    output = output_state(job).output
    as_parquet = path.suffix.lower() == ".parquet"
    if as_parquet and output and path.resolve().is_relative_to(Path(output.place).resolve()):
        raise UsageError(f"{path} is inside the job's output, whose readers would then get each event twice")
    with whole_file(path) as file:
        if as_parquet:
            return _write_parquet(_tables(job, rows.from_json), file)
        return _write_json_lines(_tables(job, rows.keyed_json), file)


def _write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> int:
    count, size, group = 0, 0, []
    with rows.parquet_writer(file) as writer:
        for table in tables:
            count, size = count + len(table), size + table.nbytes
            group.append(table)
            if size >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                size, group = 0, []
        writer.write_table(pa.concat_tables(group or [rows.SCHEMA.empty_table()]))
    return count


def _write_json_lines(tables: Iterator[pa.Table], file: BinaryIO) -> int:
    count = 0
    for table in tables:
        file.write(rows.to_json_lines(table))
        count += len(table)
    return count


def _tables(job: Job, parse: Callable[[list[bytes]], pa.Table]) -> Iterator[pa.Table]:
    """A running job may move events to new parts meanwhile, so each read of the stream also looks for those."""
    expected = {name: stored.seq for name, stored in job.progress().items() if not stored.epoch}
    ledger, gap, parts_read = Ledger(), None, 0
    after, until, more = START, newest_id(job), True
    while more:
        batch, state = read_batch(job, after, until)
        after, more = batch.last, batch.is_full
        tables: Iterable[pa.Table] = [parse(batch.payloads)]
        if state.output and (state.moved or state.trimmed):
            tables = chain(_from_parts(job, state.output, parts_read), tables)
            after, parts_read = max(after, state.archived, key=id_parts), state.output.parts
        for new in map(ledger.admit, tables):
            gap = gap or new.gap
            if new.runs:
                yield new.rows
    if gap := gap or next((name for name, events in expected.items() if not ledger.holds(name, events)), None):
        if state.output:
            raise UsageError(f"some of {gap}'s events are neither in Redis nor in {state.output.place}")
        log.warning("Some of %s's events have been removed from Redis, so the file lacks them", gap)
    if state.trimmed and not state.output:
        log.warning("Cameras' events from before their retention are gone, so the file lacks them")


def _from_parts(job: Job, output: Output, first: int) -> Iterator[pa.Table]:
    if first >= output.parts:
        return
    try:
        place = place_at(output.place)
        numbers = [number for number in part_numbers(place) if first <= number < output.parts]
        if output.parts - 1 not in numbers:
            raise UsageError(f"{part_name(output.parts - 1)} is not in {output.place}")
        if missing := output.parts - first - len(numbers):
            log.warning("%d of the parts in %s have been removed", missing, output.place)
        for number in numbers:
            footer, table = read_part(place, number)
            if footer.id != output.id:
                raise UsageError(f"{output.place} now holds another job's events")
            yield from (table.slice(at, BATCH) for at in range(0, len(table), BATCH))
    except LookonceError as error:
        raise type(error)(f"job {job.name}'s earlier events are only in its output, and {error}") from None
