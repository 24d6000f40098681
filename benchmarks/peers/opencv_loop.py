"""The loop that most people write, with OpenCV's DNN module. Its decode is vectorized, to be fair."""

import re
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers.task import THRESHOLD, Task


def main(task):
    # OpenCV would drop the scores under the cfg's `thresh`, which is meant for training.
    cfg = re.sub(rb"(?m)^thresh\b.*", b"", Path(task.weights).with_suffix(".cfg").read_bytes())
    network = cv2.dnn.readNetFromDarknet(np.frombuffer(cfg, np.uint8), np.fromfile(task.weights, np.uint8))
    for video, index, picture in task.letterboxed_frames():
        network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255, swapRB=True))
        rows = network.forward()
        rows = rows[rows[:, 4] > THRESHOLD]
        task.store(video, index, rows[:, :2], rows[:, 2:4], rows[:, 5:])


if __name__ == "__main__":
    main(Task.from_command_line())
