"""The loop that most people write, with OpenCV's DNN module. Its decode is vectorized, to be fair."""

from pathlib import Path

import cv2

from benchmarks.peers.task import THRESHOLD, Task


def main(task):
    network = cv2.dnn.readNetFromDarknet(str(Path(task.weights).with_suffix(".cfg")), task.weights)
    for video, index, picture in task.letterboxed_frames():
        network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255, swapRB=True))
        rows = network.forward()
        rows = rows[rows[:, 4] > THRESHOLD]
        task.store(video, index, rows[:, :2], rows[:, 2:4], rows[:, 5:])


if __name__ == "__main__":
    main(Task.from_command_line())
