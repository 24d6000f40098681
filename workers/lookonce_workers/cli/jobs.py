"""`lookonce job`: what Redis holds, and removing it."""

from collections.abc import Sequence
from datetime import datetime

from lookonce.config import Config
from lookonce.errors import UsageError
from lookonce.streams.connection import Client, connect
from lookonce.streams.job import CameraStatus, Job, Progress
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
        progress, state = job.progress(), job.state()
        rows = [_camera_row(name, camera, state == "running") for name, camera in sorted(job.cameras().items())]
        rows += [_file_row(name, progress.get(name)) for name in sorted(job.file_names())]
        print(f"Job {job.name} ({state}) has {counted(job.event_count(), 'event')} in {job.events_key}")
    _print_table(("SOURCE", "STATE", "FRAMES", "RATE", "DROPPED", "LAST ERROR"), rows)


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


def _camera_row(name: str, camera: CameraStatus, running: bool) -> tuple[str, ...]:
    state, rate = (camera.state, f"{camera.rate:.1f}") if running else ("stopped", "-")
    return name, state, f"{camera.frames:,}", rate, f"{camera.dropped:,}", camera.last_error or ""


def _file_row(source: str, stored: Progress | None) -> tuple[str, ...]:
    if stored is None:
        return source, "waiting", "0", "-", "-", ""
    return source, stored.status or "started", f"{stored.frames:,}", "-", "-", stored.error or ""


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
