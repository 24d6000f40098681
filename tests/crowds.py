"""Made-up people whose true identities are known, as a detector would report them."""

import numpy as np

WIDTH, HEIGHT, RATE = 1920, 1080, 25


def observe(paths, heights, random, fps=RATE, hidden=lambda seconds, x: False, drop=0.0):
    """Each frame's time, boxes, scores and identities, best first. `paths` is [frames, people, 2], of their feet.

    Someone mostly behind a nearer person scores low, or is not seen at all.
    """
    for index in range(0, len(paths), RATE // fps):
        if random.random() < drop:
            continue
        (xs, ys), seconds = paths[index].T, index / RATE
        boxes = np.column_stack([xs - heights * 0.2, ys - heights, xs + heights * 0.2, ys])
        sides = (np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])).clip(0)
        covered = (sides.prod(axis=2) * (ys > ys[:, None])).max(axis=1) / (0.4 * heights**2)
        scores = np.where(covered > 0.4, random.uniform(0.12, 0.24, len(xs)), random.uniform(0.5, 0.95, len(xs)))
        seen = np.flatnonzero((covered < 0.75) & ~np.array([hidden(seconds, x) for x in xs]))
        seen = seen[np.argsort(-scores[seen])]
        noisy = boxes + random.normal(0, 0.015, boxes.shape) * heights[:, None]
        yield seconds, noisy[seen].astype(np.float32), scores[seen].astype(np.float32), seen


def crossing(seed, **options):
    """Two people walk towards each other, and one passes behind the other."""
    random, seconds = np.random.default_rng(seed), np.arange(6 * RATE)[:, None] / RATE
    xs = WIDTH / 2 + (seconds - 3) * random.uniform(100, 180, 2) * (1, -1)
    ys = np.broadcast_to([700, 700 + random.uniform(2, 30)], xs.shape)
    return observe(np.dstack([xs, ys]), random.uniform(180, 220, 2), random, **options)


def occlusion(seed, **options):
    """Three people walk in file behind a pillar, which hides each for about a second."""
    random, seconds = np.random.default_rng(seed), np.arange(9 * RATE)[:, None] / RATE
    xs = seconds * random.uniform(135, 150, 3) + [0, 200, 400]
    paths = np.dstack([xs, np.broadcast_to(random.uniform(680, 720, 3), xs.shape)])
    return observe(paths, random.uniform(180, 220, 3), random, hidden=lambda _, x: 800 < x < 940, **options)


def crowd(seed, people=20, seconds=10, **options):
    """People wander about. The more there are, the smaller they look."""
    random = np.random.default_rng(seed)
    heights = random.uniform(0.8, 1.2, people) * 540 / people**0.5
    turns = random.uniform(0, 2 * np.pi, people) + random.normal(0, 0.04, (seconds * RATE, people)).cumsum(axis=0)
    steps = np.dstack([np.cos(turns), np.sin(turns) / 2]) * 0.7 * heights[:, None] / RATE
    return observe(random.random((people, 2)) * (WIDTH, HEIGHT) + steps.cumsum(axis=0), heights, random, **options)


def follow(tracker):
    """From a frame to each reported identity's track id."""

    def step(seconds, boxes, scores, identities):
        ids = tracker.update(seconds, boxes, np.zeros(len(boxes), int), int((scores > 0.25).sum()))
        return zip(identities.tolist(), ids, strict=False)

    return step


def switches(frames, step):
    """How often someone's track id is not the one that they last had."""
    last, count = {}, 0
    for frame in frames:
        for identity, track_id in step(*frame):
            count += last.get(identity, track_id) != track_id
            last[identity] = track_id
    return count
