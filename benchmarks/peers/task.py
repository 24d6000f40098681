"""A peer's orders, and the steps that all of them take alike. This needs no torch, so that they start at their best."""

import json
import sys
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import redis

from lookonce.placement import LETTERBOX_GREY, Placement, to_picture

THRESHOLD, NMS_IOU = 0.25, 0.45


@dataclass
class Task:
    videos: list[str]
    weights: str
    anchors: list[list[float]]
    placement: Placement  # of every video's pictures in the network's input
    redis_url: str
    stream: str
    variant: str

    @classmethod
    def from_command_line(cls):
        given = json.loads(sys.argv[1])
        return cls(**given | {"placement": Placement(*given["placement"])})

    @cached_property
    def client(self):
        return redis.Redis.from_url(self.redis_url, protocol=2)

    def letterboxed_frames(self):
        """Each frame's file, number and BGR pixels."""
        for video in self.videos:
            capture, index = cv2.VideoCapture(video), 0
            while (picture := capture.read()[1]) is not None:
                scaled = cv2.resize(picture, self.placement[2:4], interpolation=cv2.INTER_AREA)
                yield video, index, self.pad(scaled)
                index += 1

    def pad(self, scaled):
        at = self.placement
        borders = at.top, at.input_height - at.top - at.height, at.left, at.input_width - at.left - at.width
        return cv2.copyMakeBorder(scaled, *borders, cv2.BORDER_CONSTANT, value=[LETTERBOX_GREY] * 3)

    def decode(self, output):
        """From one image's [A * (5 + C), H, W] to centres, sizes and class scores, where the objectness passes."""
        grid = output.reshape(len(self.anchors), -1, *output.shape[1:])
        objectness, cells = _sigmoid(grid[:, 4]), output.shape[:0:-1]
        anchors, rows, columns = passing = np.nonzero(objectness > THRESHOLD)
        fields = grid[anchors, :, rows, columns]
        centres = (_sigmoid(fields[:, :2]) + np.column_stack([columns, rows])) / cells
        sizes = np.exp(fields[:, 2:4]) * np.array(self.anchors)[anchors] / cells
        powers = np.exp(fields[:, 5:] - fields[:, 5:].max(axis=1, keepdims=True))
        return centres, sizes, powers * (objectness[passing] / powers.sum(axis=1))[:, None]

    def store(self, video, index, centres, sizes, class_scores):
        """NMS, then XADD. Centres and sizes are fractions of the network's input."""
        scores, classes = class_scores.max(axis=1), class_scores.argmax(axis=1).astype(np.int32)
        # OpenCV keeps classes apart by shifting their boxes, which takes coordinates above zero.
        rectangles = np.hstack([centres - sizes / 2 + sizes.max(initial=0), sizes])
        kept = list(cv2.dnn.NMSBoxesBatched(rectangles, scores, classes, THRESHOLD, NMS_IOU))
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])[kept]
        boxes = to_picture(corners, np.array([self.placement])).round(1).tolist()
        found = [
            {"class_id": class_id, "score": score, "box": box}
            for class_id, score, box in zip(classes[kept].tolist(), scores[kept].tolist(), boxes, strict=True)
            if box[0] < box[2] and box[1] < box[3]  # or it lay in the padding
        ]
        self.client.xadd(self.stream, {"json": json.dumps({"source": video, "frame": index, "detections": found})})


def _sigmoid(values):
    return 1 / (1 + np.exp(-values))
