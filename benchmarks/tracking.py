"""The tracker's identity switches and its time, beside the ByteTrack of Roboflow's `trackers` if that is installed."""

import time
from importlib.util import find_spec

import numpy as np

from benchmarks.common import describe_machine, print_table
from lookonce.analytics.analyst import Scene
from lookonce.analytics.tracker import Tracker
from lookonce.events import Detection, Frame
from lookonce.sources import Rules
from tests import crowds

SEEDS = 20
RULES = Rules(
    track=True,
    zones={
        "left": ((0, 0), (0.5, 0), (0.4, 1), (0, 1)),
        "bay": ((0.6, 0.2), (0.9, 0.3), (0.9, 0.8), (0.7, 0.6), (0.6, 0.8)),
    },
    lines={"across": ((0, 0.5), (1, 0.5)), "down": ((0.5, 0), (0.5, 1))},
)


def peer():
    """Given the media time, our threshold, and our two seconds for a lost track."""
    from supervision import Detections
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(lost_track_buffer=60, track_activation_threshold=0.25, high_conf_det_threshold=0.25)

    def step(seconds, boxes, scores, identities):
        found = tracker.update(Detections(boxes, confidence=scores, class_id=identities), timestamp=seconds)
        reported = found[(found.confidence > 0.25) & (found.tracker_id >= 0)] if len(found) else None
        return zip(reported.class_id.tolist(), reported.tracker_id.tolist(), strict=True) if reported else ()

    return step


def ours_ms(frames):
    scene, spent = Scene(RULES), 0.0
    for seconds, boxes, scores, _ in frames:
        detections = [Detection("person", 0, 1.0, tuple(box)) for box in boxes[scores > 0.25].tolist()]
        frame = Frame(
            source="", frame=0, pts_s=seconds, width=crowds.WIDTH, height=crowds.HEIGHT, detections=detections
        )
        class_ids, started = np.zeros(len(boxes), int), time.perf_counter()
        scene.observe(frame, boxes, class_ids)
        spent += time.perf_counter() - started
    return 1000 * spent / len(frames)


def peer_ms(frames):
    step, started = peer(), time.perf_counter()
    for frame in frames:
        step(*frame)
    return 1000 * (time.perf_counter() - started) / len(frames)


def main():
    print(describe_machine())
    trackers = {"lookonce": lambda: crowds.follow(Tracker())} | ({"trackers": peer} if find_spec("trackers") else {})
    rows = []
    for scene in (crowds.crossing, crowds.occlusion, crowds.crowd):
        row = [scene.__name__]
        for fps, drop in ((25, 0), (25, 0.5), (5, 0), (2, 0)):
            counts = [
                sum(crowds.switches(scene(seed, fps=fps, drop=drop), make()) for seed in range(SEEDS))
                for make in trackers.values()
            ]
            row.append(" / ".join(map(str, counts)))
        rows.append(row)
    print_table(
        [f"Switches in {SEEDS} scenes: {' / '.join(trackers)}", "25 fps", "Half dropped", "5 fps", "2 fps"], rows
    )

    rows, timers = [], [ours_ms, peer_ms][: len(trackers)]
    for people in (2, 20, 200):
        frames = list(crowds.crowd(0, people, seconds=4))
        rows.append([people, *(f"{min(timer(frames) for _ in range(3)):.2f}" for timer in timers)])
    print_table(
        ["Objects", "ms a frame, with two zones and two lines", "trackers, tracking alone"][: len(rows[0])], rows
    )


if __name__ == "__main__":
    main()
