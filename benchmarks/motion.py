"""`detect --motion` beside the ungated run: its speed, and how many of the other's detections it keeps."""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DEMO_CLIP, describe_machine, print_table
from tests.commands import PROGRAM


def detect(video, *options):
    """The frame events, and their rate from the first one on."""
    with subprocess.Popen([PROGRAM, "detect", video, *options], stdout=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout if b'"frame":' in line]
    return [json.loads(line) for _, line in lines], (len(lines) - 1) / (lines[-1][0] - lines[0][0])


def iou(first, second):
    shared = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    return shared / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (first, second)) - shared)


def share_found(frames, among, labels=None):
    """Of the detections in `frames`, those that the same frame `among` the others has too, at an IoU of 0.5."""
    found = [
        any(each["label"] == its["label"] and iou(each["box"], its["box"]) > 0.5 for its in other["detections"])
        for frame, other in zip(frames, among, strict=True)
        for each in frame["detections"]
        if not labels or each["label"] in labels
    ]
    return f"{np.mean(found):.1%}" if found else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, default=[DEMO_CLIP])
    print(describe_machine())
    rows = []
    for video in parser.parse_args().videos:
        (plain, plain_rate), (gated, gated_rate) = detect(video), detect(video, "--motion")
        reused = f"{np.mean([frame.get('reused', False) for frame in gated]):.0%}"
        shares = share_found(plain, gated), share_found(plain, gated, ("person", "car")), share_found(gated, plain)
        rows.append(
            [video.name, reused, f"{plain_rate:.0f}", f"{gated_rate:.0f} ({gated_rate / plain_rate:.1f}x)", *shares]
        )
    print_table(
        ["Video", "Reused", "Ungated, frames a second", "Gated", "Recall", "Of people and cars", "Precision"], rows
    )


if __name__ == "__main__":
    main()
