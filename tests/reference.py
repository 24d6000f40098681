"""The heads' decodes, NMS and losses as plain loops: slow, and meant to be obviously right."""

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


def grid_cell(values, grid, cell):
    """A YOLOv1 cell's class values, and each of its boxes as confidence, x, y, w, h, as the network gives them."""
    cells, boxes, classes = grid.side**2, grid.boxes, grid.classes
    if grid.layout == "cells":
        own = values[cell * (classes + 5 * boxes) :]
        return own[:classes], [own[classes + 5 * box :][:5] for box in range(boxes)]
    confidences, coordinates = values[cells * classes :], values[cells * (classes + boxes) :]
    indices = range(cell * boxes, (cell + 1) * boxes)
    return values[cell * classes :][:classes], [[confidences[at], *coordinates[4 * at :][:4]] for at in indices]


def grid_size(output, grid):
    return output / grid.side if grid.layout == "cells" else output**2 if grid.sqrt else output


def grid_box(cell, x, y, w, h, grid):
    x, y = (x + cell % grid.side) / grid.side, (y + cell // grid.side) / grid.side
    w, h = (max(0, grid_size(side, grid)) for side in (w, h))
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2


def decode_grid(values, grid):
    for cell in range(grid.side**2):
        class_values, boxes = grid_cell(values, grid, cell)
        for confidence, *coordinates in boxes:
            if not any(map(math.isnan, [confidence, *coordinates, *class_values])):
                yield grid_box(cell, *coordinates, grid), confidence, [confidence * value for value in class_values]


def grid_loss(values, objects, grid, spare_iou):
    """One image's coordinate, confidence and class losses. `objects` are boxes, each with its class."""
    held = {}
    for box, class_id in objects:
        x, y = (box[0] + box[2]) / 2 * grid.side, (box[1] + box[3]) / 2 * grid.side
        column, row = min(int(x), grid.side - 1), min(int(y), grid.side - 1)
        held.setdefault(row * grid.side + column, (box, class_id, x - column, y - row))
    coordinates = confidences = classes = 0
    for cell in range(grid.side**2):
        class_values, boxes = grid_cell(values, grid, cell)
        if cell not in held:
            confidences += sum(0.5 * box[0] ** 2 for box in boxes)
            continue
        true_box, class_id, true_x, true_y = held[cell]
        classes += sum((value - (index == class_id)) ** 2 for index, value in enumerate(class_values))
        overlaps = [iou(grid_box(cell, *box[1:], grid), true_box) for box in boxes]
        for index, (confidence, x, y, w, h) in enumerate(boxes):
            if index != overlaps.index(max(overlaps)):
                confidences += 0.5 * confidence**2 * (overlaps[index] <= spare_iou)
                continue
            confidences += (confidence - overlaps[index]) ** 2
            coordinates += 5 * ((x - true_x) ** 2 + (y - true_y) ** 2)
            for output, true_size in ((w, true_box[2] - true_box[0]), (h, true_box[3] - true_box[1])):
                root = math.copysign(math.sqrt(abs(grid_size(output, grid))), output)
                coordinates += 5 * (root - math.sqrt(true_size)) ** 2
    return coordinates, confidences, classes


def giou(a, b):
    area = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    enclosing = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    return iou(a, b) - (enclosing - sum(area) / (1 + iou(a, b))) / enclosing


def region_loss(outputs, anchors, objects):
    """A batch's loss. `objects` are each an image's index, a box, a class, and whether to ignore it."""
    height, width = len(outputs[0][0]), len(outputs[0][0][0])

    def claims(box, row, column, anchor):
        w, h = (box[2] - box[0]) * width, (box[3] - box[1]) * height
        misfits = [max(w / a, a / w, h / b, b / h) for a, b in anchors]
        x, y = (box[0] + box[2]) / 2 * width, (box[1] + box[3]) / 2 * height
        gaps = max(column - x, x - column - 1), max(row - y, y - row - 1)
        return misfits[anchor] <= max(2.5, min(misfits)) and gaps[0] <= min(0.5, w / 10) and gaps[1] <= min(0.5, h / 10)

    total, answering, class_losses = 0, 0, []
    for image, output in enumerate(outputs):
        for index, (box, objectness, scores) in enumerate(decode(output, anchors)):
            place = (*divmod(index // len(anchors), width), index % len(anchors))
            rivals = [
                (not ignored and claims(true_box, *place), iou(box, true_box), order, true_box, class_id, ignored)
                for order, (owner, true_box, class_id, ignored) in enumerate(objects)
                if owner == image
            ]
            claimed, overlap, _, true_box, class_id, ignored = max(rivals, default=(False, 0, 0, None, 0, False))
            if claimed:
                target, answering = (1 + overlap) / 2, answering + 1
                total += 3 * (1 - giou(box, true_box))
                total -= target * math.log(objectness) + (1 - target) * math.log(1 - objectness)
            elif overlap <= 0.6:
                total -= math.log(1 - objectness)
            if claimed or (overlap > 0.5 and not ignored):
                surprises = [-math.log(score / objectness) for score in scores]
                class_losses.append(0.95 * surprises[class_id] + 0.05 * sum(surprises) / len(scores))
    return total / max(answering, 1) + sum(class_losses) / max(len(class_losses), 1)
