"""`lookonce job`: what Redis holds, and removing it."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from lookonce.config import Config
from lookonce.streams.connection import connect
from lookonce.streams.job import Job, Progress, SourceStatus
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
        job = Job.existing(server.client, config.job)
        progress, state, statuses = job.progress(), job.state(), job.statuses()
        running, cameras = state == "running", [name for name in statuses if statuses[name].dropped is not None]
        rows = [_camera_row(name, statuses[name], running) for name in sorted(cameras)]
        rows += [_file_row(name, progress.get(name), statuses.get(name), running) for name in sorted(job.file_names())]
        print(f"Job {job.name} ({state}) has {counted(job.event_count(), 'event')} in {job.events_key}")
    print("Its sources:", ", ".join(f"{count:,} {state}" for state, count in Counter(row[1] for row in rows).items()))
    _print_table(("SOURCE", "STATE", "DONE", "FRAMES", "RATE", "DROPPED", "LAST ERROR"), rows)


def delete_job(config: Config, name: str) -> None:
    with connect(config.redis.url) as server:
        job = Job.existing(server.client, name)
        count = job.event_count()
        job.delete()
    print(f"Deleted job {name} and its {counted(count, 'event')}")


def _camera_row(name: str, camera: SourceStatus, running: bool) -> tuple[str, ...]:
    state, rate = (camera.state, f"{camera.rate:.1f}") if running else ("stopped", "-")
    return name, state, "-", f"{camera.frames:,}", rate, f"{camera.dropped:,}", camera.last_error or ""


def _file_row(name: str, stored: Progress | None, seen: SourceStatus | None, running: bool) -> tuple[str, ...]:
    frames = f"{stored.frames if stored else 0:,}"
    if stored and stored.status:
        return name, stored.status, "100%", frames, "-", "-", stored.error or ""
    if not seen:
        return name, "started" if stored else "waiting", "-", frames, "-", "-", ""
    state, rate = (seen.state, f"{seen.rate:.1f}") if running and not seen.last_error else ("unfinished", "-")
    return name, state, f"{seen.share:.0%}" if seen.share else "-", frames, rate, "-", seen.last_error or ""


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
