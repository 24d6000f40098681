"""`lookonce export`."""

from pathlib import Path

from lookonce.archive.export import check_destination, export
from lookonce.config import Config
from lookonce.streams.connection import connect
from lookonce.streams.job import Job
from lookonce_workers.cli.terminal import counted, printable


def export_and_report(config: Config, destination: Path) -> None:
    check_destination(destination)
    with connect(config.redis.url) as server:
        job = Job.existing(server.client, config.job)
        state, count = job.state(), export(job, destination)
    print(printable(f"Wrote {counted(count, 'event')} of job {job.name} ({state}) to {destination}"))
