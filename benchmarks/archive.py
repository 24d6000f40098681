"""`--output` and `export` on a million events, beside a plain loop of redis-py, json and pyarrow."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import describe_machine, print_table
from lookonce.archive.archiver import Archiver
from lookonce.archive.export import export
from lookonce.archive.rows import SCHEMA
from lookonce.events import Detection, Frame
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import Writer
from tests.servers import RedisServer

FILE_FRAMES, DETECTIONS = 1000, 5


def fill(job, writer, events):
    chance = random.Random(0)
    boxes = [tuple(round(chance.uniform(0, 1920), 1) for _ in range(4)) for _ in range(200_000)]
    found = [Detection("person", 14, round(chance.random(), 4), box) for box in boxes]
    names = [f"s3://footage/2027/01/clip-{at:06}.mp4" for at in range(events // FILE_FRAMES)]
    job.register({}, {name: {"size": 1} for name in names}, more_to_come=True)
    for name in names:
        about = {"source": name, "width": 1920, "height": 1080}
        writer.write(
            [
                Frame(seq=seq, frame=seq, pts_s=seq / 25, detections=chance.choices(found, k=DETECTIONS), **about)
                for seq in range(FILE_FRAMES)
            ]
        )


def plain(job, path):
    last = "-"
    with pq.ParquetWriter(path, SCHEMA, compression="zstd") as writer:
        while entries := job.client.xrange(job.events_key, last, count=10_000):
            writer.write_table(pa.Table.from_pylist([json.loads(fields[b"json"]) for _, fields in entries], SCHEMA))
            last = b"(" + entries[-1][0]


def archive(job, lease, path):
    with Archiver(job, lease.token, str(path)) as archiver:
        archiver.finish()


def measure(job, events, work, path):
    def clocks():
        server = job.client.info("cpu")
        return time.perf_counter(), time.process_time(), server["used_cpu_user"] + server["used_cpu_sys"]

    before = clocks()
    work(path)
    seconds, own, server = (now - then for now, then in zip(clocks(), before, strict=True))
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    return f"{seconds:.1f}", f"{own / events * 1e6:.1f}", f"{server / events * 1e6:.1f}", f"{size / events:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    events = parser.parse_args().events
    print(f"{describe_machine()}; {events:,} events of {DETECTIONS} detections")
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        job = Job(server.client, "main")
        try:
            with Lease(job) as lease:
                fill(job, Writer(job, lease.token), events)
                cases = [
                    ("A plain loop to Parquet", lambda path: plain(job, path), "plain.parquet"),
                    ("`export` to Parquet", lambda path: export(job, path), "redis.parquet"),
                    ("`export` to JSON Lines", lambda path: export(job, path), "redis.jsonl"),
                    ("`--output`", lambda path: archive(job, lease, path), "parts"),
                    ("`export` of parts to Parquet", lambda path: export(job, path), "parts.parquet"),
                    ("`export` of parts to JSON Lines", lambda path: export(job, path), "parts.jsonl"),
                ]
                rows = [[name, *measure(job, events, work, Path(folder, path))] for name, work, path in cases]
        finally:
            server.kill()
    print_table(["", "Seconds", "CPU µs an event", "Redis's µs an event", "Bytes an event"], rows)


if __name__ == "__main__":
    main()
