"""Motion gating, and reading a file on from where it stopped."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lookonce.analytics.analyst import Analyst
from lookonce.batching import Item, Parcel
from lookonce.config import ModelConfig
from lookonce.decoding import Decoding
from lookonce.events import Frame
from lookonce.models.loading import load_model
from lookonce.motion import Gate, Repeater, RepeatFinder
from lookonce.placement import Canvas, Scaled
from lookonce.predictor import Predictor
from lookonce.sources import Rules, Source
from lookonce.tasks import Task
from tests.chaos import OPEN_GOP, assert_same_events, halting
from tests.clips import assert_shows_scene, scene, write_clip

GATED = Rules(motion_refresh=2.0)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Source(
        "clip", str(write_clip(tmp_path_factory.mktemp("clip") / "a.ts", 250, draw=halting, options=OPEN_GOP))
    )


@pytest.fixture(scope="module")
def run(model):
    """A task's events, each one's restart, and the number of pictures that the network saw."""
    config = ModelConfig(name=model, device="cpu", precision="fp32")
    predictor = Predictor(load_model(config), config)

    def run(task):
        decoding, repeater, analyst = Decoding(predictor.canvas, 8, 1), Repeater(), Analyst(predictor.labels, 0.25)
        events, restarts, seen = [], [], 0
        decoding.add([task])
        while not decoding.exhausted:
            items, batch = decoding.take(0.05)
            parcel = Parcel.of(items)
            analyst.fill(parcel.events, repeater.expand(parcel, predictor(batch)), parcel.rules)
            events, seen = events + msgspec.to_builtins(parcel.events), seen + len(batch.placements)
            restarts += [item.restart for item in items]
        decoding.stop()
        return events, restarts, seen

    return run


def test_still_frames_skip_the_network_are_marked_and_are_refreshed(run, source):
    (*frames, _), _, seen = run(Task(replace(source, rules=GATED)))
    fresh = [frame["frame"] for frame in frames if not frame.get("reused")]
    assert (len(frames), len(fresh)) == (250, seen)
    assert fresh[:23] == [*range(20), 39, 50, 51]
    for frame in frames:
        assert_shows_scene(frame, min(frame["frame"] % 50, 19), (160, 96))


@pytest.mark.parametrize(("fps", "rules"), [(None, None), (None, GATED), (3, GATED)])
def test_a_file_carries_on_from_its_bookmark_with_the_same_events(run, source, fps, rules):
    source = replace(source, fps=fps, rules=rules)
    events, restarts, _ = run(Task(source))
    for seq in (round(len(events) * share) for share in (0.404, 0.52, 0.93)):
        restart = restarts[seq - 1]
        assert restart.bookmark.index in (100, 200)
        assert_same_events(run(Task(source, seq=seq, restart=restart))[0], events[seq:])


def judged(pictures):
    gate, items = Gate(), []
    for at, pixels in enumerate(pictures):
        event = Frame(source="a", frame=at, pts_s=at / 100, width=320, height=192)
        items.append(Item(event, True, 0, Scaled(pixels, Canvas(320, 192, "stretch").place(320, 192)), rules=GATED))
        gate.judge(items[-1])
    return items


def test_noise_is_no_motion_but_slow_change_adds_up():
    rng = np.random.default_rng(0)
    noisy = [(scene() + rng.normal(0, 8, (192, 320, 3))).clip(0, 255).astype(np.uint8) for _ in range(10)]
    assert [item.event.reused for item in judged(noisy)] == [False] + [True] * 9
    dawn = [np.full((192, 320, 3), 5 * at, np.uint8) for at in range(10)]
    assert [item.event.frame for item in judged(dawn) if not item.event.reused] == [0, 4, 8]


def test_if_the_frame_that_moved_is_dropped_the_next_takes_its_pixels_to_the_network():
    first, same, moved, after, later = judged([scene(0), scene(0), scene(5), scene(5), scene(5)])
    RepeatFinder()([first, same, after, later])
    assert [item.scaled is None for item in (first, same, after, later)] == [False, True, False, True]
    assert after.scaled is moved.scaled
