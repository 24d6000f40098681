"""`lookonce run` from file to Redis beside an OpenCV DNN loop; start-up times; memory over a longer video."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.common import DEMO_CLIP, clip_of_length, describe_machine, model_file, print_table, steady_rate
from lookonce.models.cfg import parse_cfg
from tests.commands import PROGRAM, Background
from tests.servers import RedisServer

job_numbers = count()


def stored_times(entries):
    """When each frame was stored, by Redis's own clock."""
    return [int(entry_id.partition(b"-")[0]) / 1000 for entry_id, fields in entries if b'"frame":' in fields[b"json"]]


def run_lookonce(video, weights, server, watch_memory=False):
    """The stream's entries, the seconds to the first, and the peak memory of all processes but Redis."""
    job, started, peak = f"bench-{next(job_numbers)}", time.time(), 0
    options = ("--resize", "stretch", "--redis", server.url, "--job", job, "--metrics-port", 0)
    with Background("run", video, "--model", weights, *options) as command:
        while watch_memory and command.process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [command.process, *command.descendants()]))
            time.sleep(0.5)
        command.process.wait()
        command.finish()
    entries = server.client.xrange(f"lookonce:{{{job}}}:events")
    return entries, stored_times(entries)[0] - started, peak


def run_opencv(video, weights, server):
    """The loop that people write: read, detect, NMS, XADD. Its decode is vectorized, to be fair."""
    cfg, key = weights.with_suffix(".cfg"), f"opencv-{next(job_numbers)}"
    size = parse_cfg(cfg.read_text(), "cfg").input_size
    network, capture = cv2.dnn.readNetFromDarknet(str(cfg), str(weights)), cv2.VideoCapture(str(video))
    while (picture := capture.read()[1]) is not None:
        network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255, size, swapRB=True))
        rows = network.forward()
        rows = rows[rows[:, 5:].max(axis=1) > 0.25]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]) * np.tile(picture.shape[1::-1], 2)
        scores, classes = rows[:, 5:].max(axis=1).tolist(), rows[:, 5:].argmax(axis=1).tolist()
        kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores, classes, 0.25, 0.45)
        found = [{"class_id": classes[at], "score": scores[at], "box": boxes[at].tolist()} for at in kept]
        server.client.xadd(
            key, {"json": json.dumps({"frame": capture.get(cv2.CAP_PROP_POS_FRAMES), "detections": found})}
        )
    return server.client.xrange(key)


def command_seconds(*command):
    def once():
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolov2-voc", help="an official network, for seeded weights, or a file")
    parser.add_argument("--video", default=DEMO_CLIP, help="H.264 in MP4")
    parser.add_argument("--frames", type=int, default=161)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine())

    with tempfile.TemporaryDirectory() as folder:
        weights, server = model_file(arguments.model, folder), RedisServer(folder)
        video = clip_of_length(arguments.video, arguments.frames, Path(folder, "short.h264"))
        longer = clip_of_length(arguments.video, 10 * arguments.frames, Path(folder, "long.h264"))
        try:
            ours, theirs, first_events = [], [], []
            for _ in range(arguments.rounds):
                entries, first_event, _ = run_lookonce(video, weights, server)
                ours.append(steady_rate(stored_times(entries)))
                first_events.append(first_event)
                theirs.append(steady_rate(stored_times(run_opencv(video, weights, server))))
            peaks = [run_lookonce(each, weights, server, watch_memory=True)[2] for each in (video, longer)]
        finally:
            server.kill()

    found = sum(fields[b"json"].count(b'"box"') for _, fields in entries) / arguments.frames
    our_rate, their_rate = statistics.median(ours), statistics.median(theirs)
    print_table(
        [f"{weights.stem}, {found:.1f} detections a frame", "Median"],
        [
            ["`lookonce run`, frames a second", f"{our_rate:.1f}"],
            [f"OpenCV {cv2.__version__} DNN loop, frames a second", f"{their_rate:.1f}"],
            ["Ratio", f"{our_rate / their_rate:.2f}x"],
            ["From the command to the first event", f"{statistics.median(first_events):.1f} s"],
            [f"Peak memory over {arguments.frames:,} frames", f"{peaks[0] >> 20:,} MB"],
            [f"Peak memory over {10 * arguments.frames:,} frames", f"{peaks[1] >> 20:,} MB"],
            ["`lookonce --help`", f"{command_seconds(PROGRAM, '--help'):.2f} s"],
            ["`import lookonce`", f"{command_seconds(sys.executable, '-c', 'import lookonce'):.2f} s"],
        ],
    )


if __name__ == "__main__":
    main()
