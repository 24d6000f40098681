"""What Redis knows of a job's `--output`, and reading the stream in bulk."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from lookonce.errors import UsageError
from lookonce.streams.connection import Client
from lookonce.streams.job import Job

START = b"0-0"
BATCH = 2000
STATE_FIELDS = "output", "archived", "moved", "trimmed"


class Output(msgspec.Struct, frozen=True):
    place: str
    id: str  # which each of its parts bears too
    parts: int  # at least so many have been written


class KeptElsewhereError(UsageError):
    def __init__(self, job: Job, output: Output) -> None:
        super().__init__(f"job {job.name} keeps its events in {output.place}; give that as --output again")


class OutputState(NamedTuple):
    output: Output | None
    archived: bytes  # the output holds every event up to this id
    moved: bool  # some of a file's events are there alone
    trimmed: bool  # some of a camera's have left Redis

    @classmethod
    def of(cls, fields: list[Any]) -> "OutputState":
        output, archived, moved, trimmed = fields
        return cls(output and msgspec.json.decode(output, type=Output), archived or START, bool(moved), bool(trimmed))


class Batch(NamedTuple):
    payloads: list[bytes]  # each event's JSON
    last: bytes  # the id to read on from
    is_full: bool

    @classmethod
    def of(cls, entries: list[Any], after: bytes) -> "Batch":
        payloads = [fields[3] for _, fields in entries if len(fields) == 4 and fields[1] and fields[2] == b"json"]
        return cls(payloads, entries[-1][0] if entries else after, len(entries) == BATCH)


def output_state(job: Job) -> OutputState:
    return OutputState.of(job.client.hmget(job.info_key, STATE_FIELDS))


def drop_output(job: Job) -> None:
    """For a run with no `--output`, under its lease: refused if that would leave a file's events in two places."""
    state = output_state(job)
    if state.output and state.moved:
        raise KeptElsewhereError(job, state.output)
    if state.output:
        job.client.hdel(job.info_key, "output", "archived", "swept", "reading")


def origins(job: Job, files: Iterable[str]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The job's settings, and the identities of those of these files that it has."""
    names = list(files)
    if not names:
        return {}, {}
    settings, found = job.client.pipeline(False).hget(job.info_key, "settings").hmget(job.files_key, names).execute()
    return json.loads(settings or "{}"), {name: json.loads(it) for name, it in zip(names, found, strict=True) if it}


def has_files(job: Job) -> bool:
    return bool(job.client.exists(job.files_key))


def newest_id(job: Job) -> bytes:
    return next((entry_id for entry_id, _ in job.client.xrevrange(job.events_key, count=1)), START)


def read_batch(job: Job, after: bytes, until: bytes) -> tuple[Batch, OutputState]:
    """The state is read second, so it covers whatever was trimmed from the batch."""
    entries, fields = start_reading(job, after, until).hmget(job.info_key, STATE_FIELDS).execute()
    return Batch.of(entries, after), OutputState.of(fields)


def start_reading(job: Job, after: bytes, until: bytes = b"+") -> Client:
    steps = job.client.pipeline(transaction=False)  # a full Redis refuses even reads in one
    steps.response_callbacks = {}  # they would make a dict of each entry, which costs more than reading it
    return steps.xrange(job.events_key, b"(" + after, until, BATCH)
