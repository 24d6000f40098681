"""YOLOv2's decode and NMS as plain loops: slow, and meant to be obviously right."""

import math
from typing import NamedTuple


class Found(NamedTuple):
    box: tuple
    score: float
    class_id: int


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0


def greedy_nms(boxes, ranks, groups, threshold):
    """The indices kept, best first."""
    kept = []
    for index in sorted(range(len(boxes)), key=lambda index: -ranks[index]):
        if not any(groups[other] == groups[index] and iou(boxes[other], boxes[index]) > threshold for other in kept):
            kept.append(index)
    return kept


def sigmoid(x):
    return 1 / (1 + math.exp(min(-x, 700)))


def decode(output, anchors):
    """Each box of one image, with its objectness and class scores. `output` is nested lists: channel, row, column."""
    height, width, fields = len(output[0]), len(output[0][0]), len(output) // len(anchors)
    for row in range(height):
        for column in range(width):
            for anchor, (anchor_width, anchor_height) in enumerate(anchors):
                values = [output[anchor * fields + field][row][column] for field in range(fields)]
                if any(map(math.isnan, values)):
                    continue
                tx, ty, tw, th, presence, *logits = (max(-1e38, min(value, 1e38)) for value in values)
                x, y = (sigmoid(tx) + column) / width, (sigmoid(ty) + row) / height
                w, h = math.exp(min(tw, 10)) * anchor_width / width, math.exp(min(th, 10)) * anchor_height / height
                largest = max(logits)
                powers = [math.exp(logit - largest) for logit in logits]
                objectness, total = sigmoid(presence), sum(powers)
                yield (x - w / 2, y - h / 2, x + w / 2, y + h / 2), objectness, [objectness * p / total for p in powers]


def select(candidates, settings):
    """One image's detections, best first."""
    units = []  # what NMS keeps or drops as one: a box, its rank, its group, and its labelled scores
    for box, objectness, scores in candidates:
        best = scores.index(max(scores))
        if not (scores[best] if settings.threshold_on == "score" else objectness) > settings.threshold:
            continue
        labels = [
            Found(box, score, class_id)
            for class_id, score in enumerate(scores)
            if class_id == best or (settings.multi_label and score > settings.threshold)
        ]
        by_score = settings.rank_by == "score"
        if settings.class_agnostic:
            units.append((box, scores[best] if by_score else objectness, 0, labels))
        else:
            units += [(box, label.score if by_score else objectness, label.class_id, [label]) for label in labels]
    kept = greedy_nms(*([unit[part] for unit in units] for part in range(3)), settings.nms_iou)
    return sorted((label for index in sorted(kept) for label in units[index][3]), key=lambda found: -found.score)


def detect(outputs, anchors, settings):
    return [select(decode(output, anchors), settings) for output in outputs]
