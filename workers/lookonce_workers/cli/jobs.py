"""`lookonce job`: what Redis holds, and removing it."""

from collections.abc import Sequence
from datetime import datetime

from lookonce.config import Config
from lookonce.errors import UsageError
from lookonce.streams.connection import Client, connect
from lookonce.streams.job import Job, Progress
from lookonce_workers.cli.terminal import counted, printable


def list_jobs(config: Config) -> None:
    with connect(config.redis.url) as server:
        rows = [
            (job.name, job.state(), f"{datetime.fromtimestamp(started):%Y-%m-%d %H:%M:%S}", f"{job.event_count():,}")
            for job, started in Job.all(server.client)
        ]
    _print_table(("JOB", "STATE", "STARTED", "EVENTS"), rows)


def show_status(config: Config) -> None:
    with connect(config.redis.url) as server:
        job = _existing(server.client, config.job) if config.job else Job.latest(server.client)
        progress = job.progress()
        rows = [_source_row(source, progress.get(source)) for source in sorted({*progress, *job.file_names()})]
        print(f"Job {job.name} ({job.state()}) has {counted(job.event_count(), 'event')} in {job.events_key}")
    _print_table(("SOURCE", "STATE", "FRAMES", "ERROR"), rows)


def delete_job(config: Config, name: str) -> None:
    with connect(config.redis.url) as server:
        job = _existing(server.client, name)
        count = job.event_count()
        job.delete()
    print(f"Deleted job {name} and its {counted(count, 'event')}")


def _existing(client: Client, name: str) -> Job:
    job = Job(client, name)
    if not job.exists():
        raise UsageError(f"there is no job {name}; `lookonce job list` shows those that there are")
    return job


def _source_row(source: str, stored: Progress | None) -> tuple[str, ...]:
    if stored is None:
        return source, "waiting", "0", ""
    if stored.epoch:
        return source, "camera", "-", ""
    return source, stored.status or "started", f"{stored.frames:,}", stored.error or ""


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
