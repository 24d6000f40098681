"""RTSP cameras through `lookonce run`: latency, how many it holds beside an OpenCV loop, overload, and a soak.

The server and its senders run on the same cores. Needs mediamtx and ffmpeg.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.common import DEMO_CLIP, describe_machine, print_table
from lookonce.config import ModelConfig
from lookonce.models import darknet_format
from lookonce.models.loading import load_model
from tests import streaming
from tests.commands import Background
from tests.servers import RedisServer, wait_until
from tests.test_run import samples

KEY = "lookonce:{main}:events"
SETTLE_SECONDS, SECONDS = 2, 10
MOST_DROPPED = 0.01


class Rig:
    def __init__(self, folder, host, redis):
        self.folder, self.host, self.redis, self.config = folder, host, redis, folder / "job.toml"

    def camera(self, name, size, fps):
        """H.264 with a keyframe each second and no B-frames, as cameras send."""
        clip = self.folder / f"{size}-{fps}.mp4"
        if not clip.exists():
            settings = f"-vf setpts=N/{fps}/TB -r {fps} -s {size} -g {fps} -bf 0 -preset veryfast".split()
            subprocess.run(["ffmpeg", "-v", "error", "-i", DEMO_CLIP, *settings, clip], check=True)
        return streaming.sending(clip, self.url(name))

    @contextmanager
    def cameras(self, count, size, fps):
        with ExitStack() as stack:
            for index in range(count):
                stack.enter_context(self.camera(f"c{index}", size, fps))
            yield [f"c{index}" for index in range(count)]

    def url(self, name):
        return f"rtsp://{self.host}/open-{name}"

    def want(self, names):
        self.config.write_text("".join(f'[sources.{name}]\nurl = "{self.url(name)}"\n' for name in names))

    def job(self, names, *options):
        self.redis.client.flushall()
        self.want(names)
        return Background("run", "--config", self.config, "--redis", self.redis.url, "--metrics-port", 0, *options)

    def frames_since(self, start):
        """Each with the time at which Redis stored it."""
        entries = self.redis.client.xrange(KEY, int(start * 1000))
        events = [(int(entry_id.split(b"-")[0]) / 1000, json.loads(fields[b"json"])) for entry_id, fields in entries]
        return [(at, event) for at, event in events if event["type"] == "frame"]

    def seconds_until_seen(self, names):
        started = time.time()
        wait_until(
            lambda: time.sleep(0.1) or {event["source"] for _, event in self.frames_since(started)} >= set(names)
        )
        return time.time() - started

    def window(self, names):
        """Frames a second, the share dropped, the latencies in ms, and the least share over the greatest."""
        self.seconds_until_seen(names)
        time.sleep(SETTLE_SECONDS)
        started = time.time()
        time.sleep(SECONDS)
        frames = self.frames_since(started)
        stored = Counter(event["source"] for _, event in frames)
        sent = sum(np.ptp([event["frame"] for _, event in frames if event["source"] == name]) + 1 for name in stored)
        latencies = np.percentile([1000 * (at - event["received_at"]) for at, event in frames], [50, 99])
        return (
            len(frames) / SECONDS,
            1 - len(frames) / sent,
            *latencies,
            min(stored[name] for name in names) / max(stored.values()),
        )


def opencv_loop(weights, redis_url, *urls):
    """A thread and a network for each camera; a second thread keeps only its freshest frame."""
    import cv2
    import redis

    cv2.setNumThreads(1)
    client = redis.Redis.from_url(redis_url, protocol=2)

    def serve(url):
        network, capture, latest, fresh = (
            cv2.dnn.readNet(weights, weights.replace(".weights", ".cfg")),
            cv2.VideoCapture(url),
            [None],
            threading.Event(),
        )

        def grab():
            for index in range(10**9):
                latest[0] = index, capture.read()[1], time.time()
                fresh.set()

        threading.Thread(target=grab, daemon=True).start()
        while fresh.wait():
            fresh.clear()
            index, picture, received_at = latest[0]
            network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255, (416, 256), swapRB=True))
            rows = network.forward()
            rows = rows[rows[:, 5:].max(axis=1) > 0.25]
            boxes = np.column_stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
            kept = cv2.dnn.NMSBoxesBatched(boxes, rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1), 0.25, 0.45)
            event = {"type": "frame", "source": url.rpartition("-")[2], "frame": index, "received_at": received_at}
            client.xadd(KEY, {"json": json.dumps(event | {"detections": boxes[list(kept)].tolist()})})

    for url in urls:
        threading.Thread(target=serve, args=(url,)).start()


def peer(rig, names):
    """The bundled network. OpenCV's importer lacks relu6, so it gets relu, which costs the same."""
    weights = rig.folder / "peer.weights"
    if not weights.exists():
        darknet_format.write_model(load_model(ModelConfig()), weights)
        cfg = weights.with_suffix(".cfg")
        cfg.write_text(cfg.read_text().replace("relu6", "relu"))
    rig.redis.client.flushall()
    program = f"import sys; from {__spec__.name} import opencv_loop; opencv_loop(*sys.argv[1:])"
    return streaming.running(sys.executable, "-c", program, weights, rig.redis.url, *map(rig.url, names))


def row(name, figures):
    rate, dropped, median, worst, fairness = figures
    return [name, f"{rate:.1f}", f"{dropped:.1%}", f"{median:.0f}", f"{worst:.0f}", f"{fairness:.0%}"]


def most_held(rig, start, first):
    """Steps from a first guess until it has a count that is held, and one more that is not."""
    results, count = {}, first
    while count and count not in results:
        with rig.cameras(count, "640x360", 5) as names, start(names):
            results[count] = rig.window(names)
        count += 1 if results[count][1] < MOST_DROPPED else -1
    held = max((count for count, figures in results.items() if figures[1] < MOST_DROPPED), default=1)
    return held, results[held]


def measure(rig):
    with rig.cameras(1, "1280x720", 15) as names, rig.job(names):
        rows = [row("One 720p camera at 15 fps", rig.window(names))]
        with rig.camera("late", "640x360", 5):
            time.sleep(2)
            rig.want([*names, "late"])
            added = rig.seconds_until_seen(["late"])
        time.sleep(3)
        with rig.camera("late", "640x360", 5):
            back = rig.seconds_until_seen(["late"])
    for name, start in (("lookonce", rig.job), ("OpenCV", lambda names: peer(rig, names))):
        with rig.cameras(4, "640x360", 25) as names, start(names):
            guess = max(1, int(rig.window(names)[0] / 5))
        held, figures = most_held(rig, start, guess)
        rows.append(row(f"{name}: {held} cameras of 640x360 at 5 fps", figures))
        if name == "lookonce":
            with rig.cameras(held, "640x360", 15) as names, start(names):
                rows.append(row("The same at 15 fps, which is 3x overload", rig.window(names)))
    print_table(["", "Frames a second", "Dropped", "p50 ms", "p99 ms", "Least share over greatest"], rows)
    print(f"An added camera's first event came {added:.1f} s after the edit, and {back:.1f} s after a 3 s outage.\n")


def soak(rig, minutes):
    """Every 5 s one of six cameras dies for a while, or is replaced under a new name. Redis stops once for 30 s."""
    chance, senders, rows, started, frozen = random.Random(0), {}, [], time.monotonic(), False
    names = [f"c{index}" for index in range(6)]
    with ExitStack() as stack, rig.job(names, "--retain", "1m", "--track", "--fps", 1) as job:
        stack.callback(lambda: [sender.close() for sender in senders.values()])
        for turn in range(len(names), 10**9):
            for name in set(names) - senders.keys() if turn % 3 == 0 else ():
                senders[name] = ExitStack()
                senders[name].enter_context(rig.camera(name, chance.choice(["640x360", "480x360"]), 5))
            time.sleep(5)
            senders.pop(unlucky := chance.choice(names), ExitStack()).close()
            if turn % 2:
                names[names.index(unlucky)] = f"c{turn}"
                rig.want(names)
            elapsed = (time.monotonic() - started) / 60
            if elapsed > minutes * 0.4 and not frozen:
                with rig.redis.frozen():
                    frozen = not time.sleep(30)
            if elapsed > minutes * (len(rows) + 1) / 6:
                ours = [job.process, *job.descendants()]
                memory, numbers = sum(each.memory_full_info().pss for each in ours), samples(job)
                counts = (
                    sum(count(each) for each in ours) for count in (type(ours[-1]).num_threads, type(ours[-1]).num_fds)
                )
                rows.append(
                    [
                        f"{elapsed:.0f}",
                        f"{memory / 1e6:,.0f}",
                        *counts,
                        rig.redis.client.xlen(KEY),
                        len(numbers),
                        numbers.get(("lookonce_restarts_total",), 0),
                    ]
                )
            if len(rows) == 6:
                break
    print_table(["Minute", "Memory, MB", "Threads", "File descriptors", "Events kept", "Series", "Restarts"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="do only this")
    arguments = parser.parse_args()
    print(describe_machine() if streaming.AVAILABLE else "No mediamtx or ffmpeg, so no benchmark of cameras.\n")
    if not streaming.AVAILABLE:
        return
    with tempfile.TemporaryDirectory() as folder, streaming.media_server(folder) as hosts:
        rig = Rig(Path(folder), hosts["rtsp"], RedisServer(folder))
        try:
            soak(rig, arguments.soak) if arguments.soak else measure(rig)
        finally:
            rig.redis.kill()


if __name__ == "__main__":
    main()
