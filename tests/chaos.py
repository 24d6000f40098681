"""Seeded faults against a job on a real cluster. What it stores must equal what one undisturbed process finds."""

import random
import select
import socket
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from socketserver import BaseRequestHandler

import psutil
import pytest
from PIL import Image

from tests.clips import scene, write_clip
from tests.clusters import ray_cluster
from tests.commands import Background, json_lines, lookonce, stored_events
from tests.servers import RedisServer, Site, serving, wait_until

FAULTS = ("Decoder", "Inference", "Publisher", "node", "driver", "Redis", "connections", "second runner")
OPEN_GOP = {"x264-params": "open-gop=1:scenecut=0", "g": "25", "bf": "3", "preset": "veryfast"}


def halting(index):
    """The red square moves for 2 s in every 5, so that the motion gate both opens and closes."""
    return scene(min(index % 50, 19), 160, 96)


def by_source(events):
    found = defaultdict(list)
    for event in events:
        if event["type"] != "job_end":
            found[event["source"]].append(event)
    return found


def assert_same_events(events, expected):
    """Each source's, in order. A batch's size may change the last digit."""
    ours, theirs = by_source(events), by_source(expected)
    assert {name: len(own) for name, own in ours.items()} == {name: len(own) for name, own in theirs.items()}
    for name, own in ours.items():
        for event, other in zip(own, theirs[name], strict=True):
            if event != other:
                for found in other.get("detections", ()):
                    found |= {
                        "score": pytest.approx(found["score"], abs=2e-4),
                        "box": pytest.approx(found["box"], abs=0.11),
                    }
                assert event == other


class Proxy:
    """Passes TCP on to a port, after a delay that keeps a job from outrunning its faults."""

    def __init__(self, port):
        self.port, self.delay, self._open = port, 0.0, set()

    def cut(self):
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __call__(self, *arguments):
        proxy = self

        class Handler(BaseRequestHandler):
            def handle(self):
                with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.port)) as server:
                    other = {self.request: server, server: self.request}
                    proxy._open.add(self.request)
                    while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                        time.sleep(proxy.delay * (b"EVALSHA" in data and b'"frame":' in data))
                        other[ready].sendall(data)
                proxy._open.discard(self.request)

        return Handler(*arguments)


@contextmanager
def chaos(folder, model, seed, frames=1000):
    with ExitStack() as stack:
        server = RedisServer(folder)
        stack.callback(lambda: server.kill())
        long = write_clip(Path(folder, "long.ts"), frames, draw=halting, options=OPEN_GOP)
        remote = write_clip(Path(folder, "remote.mp4"), frames // 2, draw=halting, options=OPEN_GOP)
        short = Path(folder, "short")
        short.mkdir()
        for index in range(6):
            write_clip(short / f"{index}.mkv", 5 + 7 * index, draw=halting)
            Image.fromarray(scene(index)).save(short / f"{index}.png")
        (short / "cut.mkv").write_bytes((short / "5.mkv").read_bytes()[:-900])

        web = stack.enter_context(serving(Site(remote.read_bytes())))
        proxies = [Proxy(int(address.rpartition(":")[2])) for address in (server.url, web)]
        redis_host, web_host = (stack.enter_context(serving(proxy)) for proxy in proxies)
        work = (long, f"remote=http://{web_host}/remote.mp4", short, "--model", model, "--precision", "fp32")
        work += ("--track", "--motion", "--batch-size", 4)
        cluster = stack.enter_context(ray_cluster())
        for _ in range(2):
            cluster.add(wait=False)
        places = ("--redis", f"redis://{redis_host}", "--ray-address", cluster.address, "--metrics-port", 0)
        yield Chaos(folder, random.Random(seed), work, places, cluster, server, proxies)


class Chaos:
    def __init__(self, folder, rng, work, places, cluster, server, proxies):
        self.rng, self.done, self.events_compared, self.log = rng, Counter(), 0, []
        self._folder, self._work, self._places, self._numbers = folder, work, places, count()
        self._cluster, self._server, self._proxies = cluster, server, proxies
        self._expected = lookonce("detect", *work, status=1).stdout

    def run_job(self, faults, output):
        """Takes faults from the list's end until the job is done. With an `output`, Parquet is what is compared."""
        self._name = name = f"chaos-{next(self._numbers)}"
        parts = Path(self._folder, name)
        self._command = ("run", *self._work, *self._places, "--job", name, *(("--output", parts) if output else ()))
        self._proxies[0].delay, self._driver = 0.4, Background(*self._command)
        try:
            while faults and self._wait_for_progress():
                time.sleep(self.rng.uniform(0, 0.5))
                if self._inject(faults[-1]):
                    self.done[faults.pop()] += 1
            self._proxies[0].delay = 0
            while self._wait_for_progress():
                pass
            self._driver.finish(status=1)  # for the file that is cut short
        finally:
            self.log.append(self._driver.stderr)
            self._driver.__exit__()
        events = parquet_events(parts) if output else stored_events(self._server.client, name)
        assert_same_events(events, json_lines(self._expected))
        self.events_compared += len(events)

    def _progress(self):
        return self._server.client.hgetall(f"lookonce:{{{self._name}}}:progress")

    def _wait_for_progress(self):
        """False once the job is done. A fault that catches it starting or finishing leaves it to be run again."""
        before = self._progress()
        wait_until(lambda: self._driver.process.poll() is not None or self._progress() != before, 120)
        if self._driver.process.poll() == 3 and "Redis" in (self._driver.stderr.splitlines()[-1] + self._driver.stdout):
            self._restart_driver()
        return self._driver.process.poll() is None

    def _restart_driver(self):
        self.log.append(self._driver.stderr)
        self._driver.__exit__()
        self._driver = driver = Background(*self._command)
        wait_until(lambda: "writes to Redis" in driver.stderr or driver.process.poll() is not None)  # it has the lease

    def _inject(self, fault):
        """Returns whether there was anything to strike."""
        cluster, server = self._cluster, self._server
        if fault == "node":
            cluster.kill(self.rng.choice([node for node in cluster.nodes if node.actors("Decoder")] or cluster.nodes))
            cluster.add(wait=False)
        elif fault == "driver":
            self._restart_driver()
        elif fault == "Redis":
            server.client.save()
            if not self._wait_for_progress():
                return False
            server.kill()
            time.sleep(self.rng.uniform(0, 1))
            server.start()
        elif fault == "connections":
            for proxy in self._proxies:
                proxy.cut()
        elif fault == "second runner":
            with Background(*self._command) as second:
                wait_until(lambda: second.process.poll() is not None or self._driver.process.poll() is not None)
                if second.process.poll() is None:  # it has outwaited the first, which was about to end
                    second.process.wait()
                assert second.process.returncode == 1 or "already running" in second.stderr, second.stderr
                return second.process.returncode == 2
        else:
            actors = [actor for node in cluster.nodes for actor in node.actors(fault)]
            with suppress(IndexError, psutil.NoSuchProcess):
                self.rng.choice(actors).kill()
            return bool(actors)
        return True


def parquet_events(folder):
    """The rows as the events that they were."""
    import duckdb

    def present(row):
        return {key: value for key, value in row.items() if value is not None and value is not False}

    events = []
    for row in duckdb.sql(f"SELECT * FROM '{folder}/*.parquet'").to_arrow_table().to_pylist():
        if row["type"] == "frame":
            own = {"received_at": row["received_at"], "detections": list(map(present, row["detections"]))}
        events.append({"v": 1} | present(row) | (own if row["type"] == "frame" else {"error": row["error"]}))
    return events
