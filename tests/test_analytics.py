"""Tracks, zones and lines, on made-up boxes."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lookonce.analytics import tracker as tracking
from lookonce.analytics.analyst import Analyst, Scene
from lookonce.analytics.tracker import Tracker
from lookonce.config import SourceConfig, validated
from lookonce.detections import BatchDetections
from lookonce.errors import UsageError
from lookonce.events import Crossing, Detection, Frame
from lookonce.sources import Rules
from tests import crowds

ACROSS = Rules(track=True, lines={"gate": ((0.2, 0.5), (0.8, 0.5))})


def observed(scene, seconds, boxes, size=(1000, 1000), weak=0):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    detections = [Detection("person", 0, 0.9, tuple(box)) for box in boxes[: len(boxes) - weak].tolist()]
    frame = Frame(source="s", frame=0, pts_s=seconds, width=size[0], height=size[1], detections=detections)
    scene.observe(frame, boxes, np.zeros(len(boxes), int))
    return frame


def standing(x, y):
    return x - 40, y - 200, x + 40, y


def ids(tracker, seconds, boxes, class_ids=None, strong=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return tracker.update(
        seconds, boxes, np.array(class_ids or [0] * len(boxes)), len(boxes) if strong is None else strong
    )


@pytest.mark.parametrize("sampling", [{}, {"drop": 0.5}, {"fps": 5}, {"fps": 2}], ids=str)
@pytest.mark.parametrize(("scene", "most"), [(crowds.crossing, 2), (crowds.occlusion, 0)])
def test_identities_last_through_crossings_and_occlusions(scene, most, sampling):
    assert sum(crowds.switches(scene(seed, **sampling), crowds.follow(Tracker())) for seed in range(10)) <= most


def test_the_filter_is_the_textbook_kalman_filter():
    random, tracker = np.random.default_rng(0), Tracker()
    times = random.uniform(0.02, 0.3, 30).cumsum()
    lefts = 50 * times + random.normal(0, 2, 30)
    mean, spread = np.array([lefts[0], 0]), np.diag([tracking._MEASUREMENT_VARIANCE, tracking._FIRST_VELOCITY_VARIANCE])
    ids(tracker, times[0], [lefts[0], 0, lefts[0] + 80, 200])
    for seconds, step, left in zip(times[1:], np.diff(times), lefts[1:], strict=True):
        move = np.array([[1, step], [0, 1]])
        noise = tracking._ACCELERATION_DENSITY * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        mean, spread = move @ mean, move @ spread @ move.T + noise
        gain = spread[:, 0] / (spread[0, 0] + tracking._MEASUREMENT_VARIANCE)
        mean, spread = mean + gain * (left - mean[0]), spread - np.outer(gain, spread[0])
        assert ids(tracker, seconds, [left, 0, left + 80, 200]) == [1]
        np.testing.assert_allclose(tracker._tracks[0, [0, 4, 8, 9, 10]], [*mean, *spread[0], spread[1, 1]])


def test_weak_boxes_carry_a_track_but_start_none_and_an_id_is_never_used_again():
    tracker, here = Tracker(), standing(100, 500)
    assert ids(tracker, 0, [here, standing(600, 500)], strong=1) == [1]
    for tenth in range(1, 50):
        assert ids(tracker, tenth / 10, [here], strong=0) == []
    assert ids(tracker, 5, [here]) == [1]
    for tenth in range(51, 80):
        ids(tracker, tenth / 10, [])
    assert ids(tracker, 8, [here]) == [2]
    assert ids(tracker, 68, [here]) == [2]  # no frame has shown it gone


def test_a_flickering_label_keeps_its_track_but_a_rider_does_not_take_the_bicycles():
    tracker, rider, bicycle = Tracker(), (100, 0, 180, 200), (80, 80, 200, 240)
    assert ids(tracker, 0, [bicycle], [1]) == ids(tracker, 0.1, [bicycle], [13]) == [1]
    assert ids(tracker, 0.2, [rider], [14]) == [2]
    assert ids(tracker, 0.3, [np.add(bicycle, (60, 0, 60, 0))], [13]) == [1]  # held to its latest label, not its first


@given(st.integers(0, 1000), st.integers(1, 48))
def test_a_scene_restored_from_its_memory_carries_on_the_same(seed, stop):
    whole, resumed = Scene(ACROSS), Scene(ACROSS)
    for index, (seconds, boxes, scores, _) in enumerate(crowds.crowd(seed, people=8, fps=5)):
        resumed = Scene(ACROSS, resumed.memory()) if index == stop else resumed
        ours, expected = (
            observed(each, seconds, boxes, (1920, 1080), (scores < 0.25).sum()) for each in (resumed, whole)
        )
        assert ours == expected
        assert len({found.track_id for found in ours.detections}) == len(ours.detections)


def winds_around(polygon, x, y):
    angles = [math.atan2(corner_y - y, corner_x - x) for corner_x, corner_y in (*polygon, polygon[0])]
    return abs(sum((b - a + math.pi) % math.tau - math.pi for a, b in itertools.pairwise(angles))) > 1


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 10)] * 2), min_size=3, max_size=5), min_size=1, max_size=2))
def test_zones_match_the_winding_number(polygons):
    try:
        zones = {f"z{at}": (np.array(corners) / 10).tolist() for at, corners in enumerate(polygons)}
        zones = validated(SourceConfig, {"url": "x", "zones": zones}).zones
    except UsageError:
        assume(False)
    points = np.random.default_rng(0).random((40, 2)).astype(np.float32)
    frame = observed(Scene(Rules(zones=zones)), 0, [standing(*point) for point in points * (2000, 1000)], (2000, 1000))
    for found, point in zip(frame.detections, points, strict=True):
        assert found.zones == [name for name, polygon in zones.items() if winds_around(polygon, *point)]
        assert found.track_id is None


def test_someone_cut_off_by_the_bottom_edge_is_in_a_zone_that_reaches_it_at_any_size():
    scene = Scene(Rules(zones={"near": ((0, 0.8), (1, 0.8), (1, 1), (0, 1))}))
    for size in ((640, 360), (1920, 1080)):
        assert observed(scene, 0, [standing(300, size[1])], size).detections[0].zones == ["near"]


def crossings(path):
    scene = Scene(ACROSS)
    return [each for at, point in enumerate(path) for each in observed(scene, at / 25, [standing(*point)]).crossings]


def test_a_crossing_counts_once_however_long_a_box_jitters_on_the_line():
    jitter = 500 + np.random.default_rng(0).uniform(-15, 15, 200)
    down = [(500, y) for y in (*range(400, 500, 5), *jitter, *range(500, 600, 5))]
    assert crossings(down + down[::-1]) == [Crossing("gate", 1, "person", "in"), Crossing("gate", 1, "person", "out")]
    assert crossings(down[:-20] + down[20::-1]) == []  # up to the line, and back


def test_going_round_a_lines_end_is_no_crossing():
    round_the_end = [(x, 400) for x in range(500, 900, 8)] + [(900, y) for y in range(400, 600, 8)]
    assert crossings(round_the_end + [(x, 600) for x in range(900, 500, -8)]) == []


def test_weak_boxes_are_not_reported_and_a_new_epoch_starts_afresh():
    analyst, boxes = Analyst(["person"], 0.25), np.float32([standing(100, 300), standing(500, 300)] * 3)
    frames = [
        Frame(source=name, epoch=epoch, frame=0, pts_s=0, width=999, height=999)
        for name, epoch in (("a", 1), ("b", 1), ("a", 2))
    ]
    analyst.fill(
        frames,
        BatchDetections([2] * 3, boxes, np.float32([0.9, 0.8, 0.9, 0.25, 0.9, 0.2]), np.zeros(6, int)),
        {"a": ACROSS},
    )
    assert [[found.track_id for found in frame.detections] for frame in frames] == [[1, 2], [None], [1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"zones": {"a": [[0, 0], [640, 0], [640, 360]]}}, "zones.a: should be fractions .* not pixels"),
        ({"zones": {"a": [0, 0, 1, 0, 1, 1]}}, "should be a list of points"),
        ({"zones": {"a": []}}, "at least three corners"),
        ({"zones": {"a": [[0, 0], [0.5, 0.5], [1, 1]]}}, "not in a line"),
        ({"zones": {"a": [[0, 0], [1, 0], [0, 1], [1, 1]]}}, "edges that cross"),
        ({"zones": {"a b": [[0, 0], [1, 0], [0, 1]]}}, "not a valid name"),
        ({"lines": {"a": [[0, 0], [0, 0]]}}, "two different points"),
        ({"lines": {"a": [[0, -1], [1, 0]]}}, "greater than or equal to 0"),
        ({"lines": {"a": [[0, 0], [1, 0]]}, "track": False}, "lines need tracking"),
    ],
)
def test_a_bad_shape_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        validated(SourceConfig, {"url": "x", **settings})
