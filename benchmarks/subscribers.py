"""One subscriber reading and acknowledging a backlog, beside a plain redis-py and json loop."""

import asyncio
import json
import subprocess
import tempfile
import time
from itertools import count

import lookonce
from benchmarks.common import describe_machine, print_table
from lookonce.events import Detection, Frame
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import Writer
from tests.commands import PROGRAM
from tests.servers import RedisServer

EVENTS, DETECTIONS, ROUNDS = 200_000, 5, 3


def fill(job):
    found = [Detection("person", 14, 0.8712, (412.5 + at, 220.0, 508.1, 561.9), 100 + at) for at in range(DETECTIONS)]
    about = {"source": "gate", "epoch": 1798871990000, "received_at": 1798872000.123, "width": 1920, "height": 1080}
    with Lease(job, on_taken=lambda: job.register({}, {}, more_to_come=True)) as lease:
        writer = Writer(job, lease.token)
        for start in range(0, EVENTS, 1000):
            seqs = range(start, start + 1000)
            writer.write([Frame(seq=seq, frame=seq, pts_s=seq / 25, detections=found, **about) for seq in seqs])
        writer.end_job()


def plain(server, group):
    key, events = Job(server.client, "main").events_key, 0
    server.client.xgroup_create(key, group, id="0")
    while reply := server.client.xreadgroup(group, "me", {key: ">"}, count=1000):
        events += sum(1 for _, fields in reply[0][1] if json.loads(fields[b"json"]))
        server.client.xack(key, group, *(entry_id for entry_id, _ in reply[0][1]))
    return events


def ours(server, group):
    return sum(1 for _ in lookonce.subscribe(server.url, group=group, until_end=True))


def ours_async(server, group):
    async def read():
        return sum([1 async for _ in lookonce.subscribe_async(server.url, group=group, until_end=True)])

    return asyncio.run(read())


def tail(server, group):
    command = [PROGRAM, "tail", "--redis", server.url, "--group", group, "--until-end"]
    with tempfile.TemporaryFile() as out:
        subprocess.run(command, stdout=out, check=True)
        out.seek(0)
        return sum(1 for _ in out)


def main():
    print(describe_machine())
    readers = {
        "`subscribe`": ours,
        "`subscribe_async`": ours_async,
        "`lookonce tail` to a file": tail,
        "redis-py and json": plain,
    }
    best, groups = dict.fromkeys(readers, 0.0), map(str, count())
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        try:
            fill(Job(server.client, "main"))
            for name, read in list(readers.items()) * ROUNDS:
                started = time.perf_counter()
                assert read(server, next(groups)) == EVENTS + 1
                best[name] = max(best[name], EVENTS / (time.perf_counter() - started))
        finally:
            server.kill()
    print_table(["Reader, in a group", "Events a second"], [[name, f"{rate:,.0f}"] for name, rate in best.items()])


if __name__ == "__main__":
    main()
