"""One long file on one node and on two; ten times the files; and what a frame costs the driver and Redis."""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.common import DEMO_CLIP, describe_machine, print_table
from benchmarks.driver import driver_table, redis_table
from benchmarks.runs import stored_times
from lookonce.config import ModelConfig
from lookonce.models.loading import load_model
from tests.clips import scene, write_clip
from tests.clusters import ray_cluster
from tests.commands import Background
from tests.darknet_files import write_marker_model
from tests.servers import RedisServer, wait_until


def long_video(path, frames):
    import av

    with av.open(str(DEMO_CLIP)) as container:
        pictures = [frame.reformat(640, 360, "rgb24").to_ndarray() for frame in container.decode(video=0)]
    options = {"g": "20", "crf": "26", "preset": "veryfast"}
    return write_clip(path, frames, draw=lambda index: pictures[index % len(pictures)], options=options)


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def split_table(folder, server, frames):
    """The nodes talk over loopback, so all its traffic is an upper bound on the pixels that pass between them."""
    video, rows = long_video(folder / "long.mp4", frames), []
    at = load_model(ModelConfig()).canvas.place(640, 360)
    with ray_cluster() as cluster:
        for nodes in (1, 2):
            cluster.add(cpus=1)
            key, places = f"lookonce:{{{nodes}}}:events", ("--redis", server.url, "--ray-address", cluster.address)
            with Background("run", video, *places, "--job", nodes, "--metrics-port", 0) as job:
                wait_until(lambda: "Running on" in job.stderr)
                before = loopback_bytes()
                job.process.wait()
                traffic = loopback_bytes() - before
                job.finish()
            times = stored_times(server.client.xrange(key))
            rows.append([nodes, f"{frames / (times[-1] - times[0]):.1f}", f"{traffic / frames / 1000:.1f}"])
    pixels = at.input_width * at.input_height * 3 / 1000
    print_table(["Nodes of one core", "Frames a second", f"KB of traffic a frame, whose pixels are {pixels:.0f}"], rows)


def files_table(folder, server, most):
    model, rows = write_marker_model(folder / "markers.weights"), []
    Image.fromarray(scene(0, 80, 48)).save(folder / "one.jpg")
    for count in (most // 10, most):
        for index in range(count):
            path = folder / f"{count}/{index // 1000:03}/{index:06}.jpg"
            if not index % 1000:
                os.makedirs(path.parent)
            shutil.copy(folder / "one.jpg", path)
        server.client.flushall()
        options = ("--redis", server.url, "--job", "files", "--output", folder / f"out-{count}", "--metrics-port", 0)
        started, first, driver, redis, processor = time.time(), None, 0, 0, 0
        with Background("run", folder / str(count), "--model", model, *options) as job:
            while job.process.poll() is None:
                with suppress(psutil.Error):
                    driver, processor = max(driver, job.process.memory_info().rss), sum(job.process.cpu_times()[:2])
                redis = max(redis, server.client.info("memory")["used_memory"])
                first = first or (server.client.exists("lookonce:{files}:events") and time.time() - started)
                time.sleep(0.1)
            seconds = time.time() - started
            job.finish()
        rows.append([f"{count:,}", f"{first:.1f}", f"{seconds:.0f}", f"{processor:.1f}", driver >> 20, redis >> 20])
    print_table(["Files", "Seconds to the first event", "To the end", "Driver's CPU", "Driver, MB", "Redis, MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["split", "files", "driver"])
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--files", type=int, default=100_000)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        folder, server = Path(name), RedisServer(name)
        try:
            if "split" in arguments.parts:
                split_table(folder, server, arguments.frames)
            if "files" in arguments.parts:
                files_table(folder, server, arguments.files)
            if "driver" in arguments.parts:
                redis_table(server)
                driver_table(server)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
