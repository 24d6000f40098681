"""`--output`: moves a running job's events from Redis into Parquet parts.

A part is created only if its number is free, and only by someone who has read the footers of all before it and left
out the events that they hold. So no event is written twice, whatever Redis has forgotten and whoever else is running.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from lookonce.archive import parts, rows
from lookonce.archive.holdings import Holdings, resume_point, survey
from lookonce.archive.ledger import Run
from lookonce.archive.places import Bucket, check_writable, place_at
from lookonce.errors import LookonceError, UnfinishedError, safe_cause
from lookonce.files import AlreadyThereError
from lookonce.streams.cursors import id_parts
from lookonce.streams.handover import AwayError, Handover, redis_errors
from lookonce.streams.job import Job
from lookonce.streams.output import START, Batch, Output, OutputState, origins

log = logging.getLogger(__name__)

PART_BYTES = 128 * 2**20  # of JSON, which is about what Redis holds meanwhile
PART_SECONDS = 300.0
POLL_SECONDS = 0.25
GRACE_SECONDS = 5.0  # for readers outside any group, who are a moment behind
BEHIND_SECONDS = 10.0
STORE_PATIENCE_SECONDS = 120.0
REDIS_PATIENCE_SECONDS = 15.0  # when starting and finishing; in between there is no limit

_Result = TypeVar("_Result")


@dataclass
class _Draft:
    """What has been read since the last part."""

    tables: list[pa.Table] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    since: float = math.inf  # by Redis's clock
    has_files: bool = False


class Archiver:
    """Works on a thread of its own inside a `with` block. The job must be registered, and its lease held."""

    def __init__(self, job: Job, lease_token: str, output: str, retain_seconds: float = math.inf) -> None:
        self.failure: LookonceError | None = None
        self.parts = self.events = 0  # written by this run
        self._job, self._place, self._redis = job, place_at(output), Handover(job, lease_token)
        self.address = self._place.address
        self._part_seconds = min(PART_SECONDS, retain_seconds / 2)
        self._held: Holdings | None = None
        self._draft, self._read_to, self._archived = _Draft(), START, START
        self._caught_up_at = time.monotonic()
        self._stop = threading.Event()
        self._give_up: Callable[[], bool] = lambda: False
        self._thread = threading.Thread(target=self._work, name="archiver", daemon=True)

    @property
    def behind(self) -> bool:
        """Whether events come faster than they are archived, so that files should wait."""
        return time.monotonic() - self._caught_up_at > BEHIND_SECONDS

    def __enter__(self) -> "Archiver":
        check_writable(self._place)
        self._insist(self._start)
        self._caught_up_at = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """What is not in a part yet stays in Redis for the next run."""
        self._stop.set()
        self._give_up = lambda: True
        self._thread.join(5)  # a call to S3 may hang for longer

    def finish(self, give_up: Callable[[], bool] = lambda: False) -> None:
        """Write all that is stored, and trim it. It stops waiting for Redis or S3 once `give_up` says so."""
        self._give_up = give_up
        self._stop.set()
        self._thread.join()
        if not self.failure:
            try:
                self._insist(self._drain)
            except LookonceError as error:
                self._fail(error)
        if self.failure:
            raise self.failure

    def step(self) -> bool:
        """Read some events, and write a part if one is due. True if there are more to read."""
        more = self._read()
        draft, room = self._draft, self._redis.room()
        # Trimming a camera's events makes no room, since they stay for their retention.
        crowded = draft.has_files and draft.size >= room
        old = not more and self._redis.now - draft.since >= self._part_seconds
        if crowded or old or draft.size >= PART_BYTES:
            self._write_part()
        self._release(0 if room < PART_BYTES else GRACE_SECONDS)
        return more

    def _work(self) -> None:
        more = False
        while not self._stop.wait(0 if more else POLL_SECONDS):
            try:
                with redis_errors():
                    more = self.step()
            except AwayError:  # the lease reports it
                more = False
            except Exception as error:
                self._fail(error)
                return

    def _fail(self, error: Exception) -> None:
        log.debug("The archiver failed", exc_info=error)
        self.failure = UnfinishedError(f"the output stopped: {safe_cause(error)}")

    def _insist(self, work: Callable[[], None]) -> None:
        deadline = time.monotonic() + REDIS_PATIENCE_SECONDS
        while True:
            try:
                with redis_errors():
                    return work()
            except AwayError:
                if time.monotonic() > deadline or self._give_up():
                    raise
            time.sleep(POLL_SECONDS)

    def _start(self) -> None:
        self._held = None
        self._read()
        self._release(GRACE_SECONDS)

    def _drain(self) -> None:
        while True:
            while self.step():
                pass
            self._write_part()
            if self._held:
                return self._release(0)

    def _read(self) -> bool:
        if not self._held:
            self._redis.rewind()
        found = self._redis.read(self._read_to)
        if isinstance(found, OutputState):
            self._go_back(found)
            return True
        self._take(found)
        if not found.is_full:
            self._caught_up_at = time.monotonic()
        return found.is_full

    def _go_back(self, state: OutputState) -> None:
        """The draft stays, since its events are sound even if Redis has lost them."""
        if not self._held or (state.output and state.output.parts > self._held.parts):
            self._held, self._draft = None, _Draft()
            self._held = self._patiently(lambda: survey(self._place, self._job, state))
        self._read_to = self._archived = resume_point(self._held, self._place, self._job, state)

    def _take(self, batch: Batch) -> None:
        assert self._held
        draft, table = self._draft, rows.from_json(batch.payloads)
        settings, files = origins(self._job, rows.files_starting(table))  # first, since it alone may fail
        new = self._held.ledger.admit(table)
        if new.gap:
            raise UnfinishedError(f"some of {new.gap}'s events are neither in Redis nor in {self.address}")
        if new.runs:
            draft.tables.append(new.rows)
            draft.runs += new.runs
            draft.files |= {run.source: files[run.source] for run in new.runs if not run.start and run.source in files}
            draft.settings = settings or draft.settings
            draft.since = min(draft.since, id_parts(batch.last)[0] / 1000)
        self._read_to = batch.last
        if draft.tables:
            draft.size += sum(map(len, batch.payloads))
            draft.has_files = draft.has_files or rows.has_files(table)
        else:
            self._archived = batch.last

    def _write_part(self) -> None:
        draft, held = self._draft, self._held
        if not held or not draft.tables:
            return
        table, number = pa.concat_tables(draft.tables), held.parts
        runs = parts.joined(draft.runs)
        footer = parts.Footer(job=self._job.name, id=held.id, runs=runs, files=draft.files, settings=draft.settings)
        content = parts.encode_part(table, footer)
        try:
            self._patiently(lambda: self._place.create(parts.part_name(number), content))
        except AlreadyThereError:
            if self._patiently(lambda: parts.read_footer(self._place, number)) != footer:  # else a reply was lost
                self._held, self._draft = None, _Draft()
                return
        held.parts += 1
        self.parts, self.events = self.parts + 1, self.events + len(table)
        self._draft, self._archived = _Draft(), self._read_to

    def _release(self, grace_seconds: float) -> None:
        if held := self._held:
            output = Output(self.address, held.id, held.parts)
            self._redis.release(output, self._archived, held.ledger.has_cameras, grace_seconds)

    def _patiently(self, work: Callable[[], _Result]) -> _Result:
        """A bucket may be back in a moment; a full disk won't."""
        patience = STORE_PATIENCE_SECONDS if isinstance(self._place, Bucket) else 0
        deadline, warned = time.monotonic() + patience, False
        while True:
            try:
                return work()
            except UnfinishedError as error:
                if time.monotonic() >= deadline or self._give_up():
                    raise
                if not warned:
                    log.warning("%s. Waiting for it", error)
                warned = True
            time.sleep(4 * POLL_SECONDS)
