"""One contender's run from video files to Redis, in a process of its own, and what it stored."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import steady_rate
from benchmarks.peers.task import Task
from tests.commands import PROGRAM, Background

_ROOT = Path(__file__).parents[1]
_numbers = count()


class Run(NamedTuple):
    entries: list  # of the stream
    rate: float  # frames a second, once it is steady
    first_event: float  # seconds from the command
    frames: list[dict]
    peak_bytes: int = 0  # of all its processes but Redis


def stored_times(entries):
    """When each frame was stored, by Redis's own clock."""
    return [int(entry_id.partition(b"-")[0]) / 1000 for entry_id, fields in entries if b'"frame":' in fields[b"json"]]


def _stored(server, stream, started):
    entries = server.client.xrange(stream)
    events, times = [json.loads(fields[b"json"]) for _, fields in entries], stored_times(entries)
    return Run(entries, steady_rate(times), times[0] - started, [event for event in events if "frame" in event])


def run_pipeline(sources, options, server, watch_memory=False):
    """Watching memory takes processor time, so it spoils the rate."""
    job, started, peak = f"bench-{next(_numbers)}", time.time(), 0
    with Background("run", *sources, *options, "--redis", server.url, "--job", job, "--metrics-port", 0) as command:
        while watch_memory and command.process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [command.process, *command.descendants()]))
            time.sleep(0.25)
        command.process.wait()
        command.finish()
    return _stored(server, f"lookonce:{{{job}}}:events", started)._replace(peak_bytes=peak)


def run_detect(sources, options):
    """With no Redis, the clock is that of the program which reads the lines."""
    started = time.time()
    with subprocess.Popen([PROGRAM, "detect", *sources, *options], stdout=subprocess.PIPE) as process:
        lines = [(time.time(), line) for line in process.stdout if b'"frame":' in line]
    if process.returncode:
        sys.exit("lookonce detect failed")
    times = [at for at, _ in lines]
    return Run([], steady_rate(times), times[0] - started, [json.loads(line) for _, line in lines])


def run_peer(name, variant, videos, weights, anchors, placement, server):
    task = Task(list(map(str, videos)), str(weights), anchors, placement, server.url, f"peer-{next(_numbers)}", variant)
    # Ray's workers import the peers too, and not from the current folder.
    paths = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    command, started = [sys.executable, "-m", f"benchmarks.peers.{name}", json.dumps(asdict(task))], time.time()
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stderr}")
    return _stored(server, task.stream, started)
