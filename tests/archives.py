"""Events to archive, and reading them back as a user would."""

import duckdb

from lookonce.archive.archiver import Archiver
from lookonce.events import End
from tests.test_streams import frames


def whole(source, count):
    return [*frames(range(count), source), End(source=source, seq=count, frames=count, status="ok")]


def keys(events):
    return sorted((event.source, event.epoch, event.seq) for event in events)


def archived(folder):
    query = "SELECT source, epoch, seq FROM read_parquet(?) ORDER BY ALL"
    return duckdb.execute(query, [f"{folder}/*.parquet"]).fetchall()


def with_files(job, *names, size=1, threshold=0.5):
    job.register({"threshold": threshold}, {name: {"size": size} for name in names}, more_to_come=True)


def archive(job, lease, output):
    with Archiver(job, lease.token, str(output)) as archiver:
        archiver.finish()
    return archiver
