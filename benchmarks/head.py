"""The region decode and NMS, in one core's CPU time, beside Python loops and a dense torch decode with OpenCV's NMS.

The NMS compared is OpenCV's, since torchvision's wheels don't import beside a CPU-only torch.
"""

import time

import cv2
import torch

from benchmarks.common import best_seconds, dense_decode, describe_machine, print_table
from lookonce.models.zoo import OFFICIAL
from lookonce.yolo import Selection, detect_region
from tests import reference

ANCHORS = OFFICIAL["yolov2-voc"].architecture.head.anchors
# Name, batch size, classes, the objectness logit's mean, threshold.
CASES = [
    ("Batch 32", 32, 20, -4.0, 0.25),
    ("Batch 1", 1, 20, -4.0, 0.25),
    ("80 classes", 32, 80, -4.0, 0.25),
    ("Threshold 0.005", 32, 20, -4.0, 0.005),
    ("A crowd of one class", 32, 1, -1.5, 0.25),
    ("A crowd, batch 1", 1, 1, -1.5, 0.25),
]


def dense_with_opencv(output, anchors, selection):
    centres, sizes, scores, classes = dense_decode(output, anchors)
    boxes = torch.cat([centres - sizes / 2, sizes], -1).numpy()
    results = []
    for boxes_here, scores_here, classes_here in zip(boxes, scores.numpy(), classes.int().numpy(), strict=True):
        passing = scores_here > selection.threshold
        columns = boxes_here[passing], scores_here[passing], classes_here[passing]
        results.append(cv2.dnn.NMSBoxesBatched(*columns, selection.threshold, selection.nms_iou))
    return results


def measure(name, images, classes, presence, threshold):
    output = torch.randn(images, 5, 5 + classes, 13, 13, generator=torch.Generator().manual_seed(0))
    output[:, :, 2:4] *= 0.3
    output[:, :, 4] = output[:, :, 4] * 2 + presence
    output[:, :, 5:] *= 4
    output, anchors, selection = output.flatten(1, 2), torch.tensor(ANCHORS), Selection(threshold=threshold)
    packed = output.contiguous(memory_format=torch.channels_last)  # as the engines give it
    candidates = len(detect_region(output, anchors, Selection(threshold=threshold, nms_iou=1)).scores) / images
    calls = {
        "ours": lambda: detect_region(packed, anchors, selection),
        "dense": lambda: dense_with_opencv(output, anchors, selection),
        "dense, packed": lambda: dense_with_opencv(packed, anchors, selection),
        "loops": lambda: reference.detect(output[:1].tolist(), ANCHORS, selection),
    }
    seconds = best_seconds(calls, rounds=3, clock=time.thread_time)
    ours = images / seconds["ours"]
    peers = images / min(seconds["dense"], seconds["dense, packed"]), 1 / seconds["loops"]
    return [name, f"{candidates:.0f}", f"{ours:,.0f}", *(f"{rate:,.0f} ({ours / rate:,.1f}x)" for rate in peers)]


def main():
    print(describe_machine())
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with torch.inference_mode():
        peers = "Dense torch and OpenCV's NMS", "Python loops"
        header = ["Frames a second (our lead)", "Candidates a frame", "lookonce", *peers]
        print_table(header, [measure(*case) for case in CASES])


if __name__ == "__main__":
    main()
