"""What keeps a camera's latency from growing, with the time passed in; and once against a real socket."""

import time
from itertools import pairwise

import pytest

from lookonce import metrics
from lookonce.batching import LIVE_BATCH_SECONDS, BatchLimit, FrameQueue
from lookonce.camera import retry_seconds
from lookonce.decoding import Decoding
from lookonce.placement import Canvas
from lookonce.restarts import RestartBudget
from lookonce.sources import Source
from lookonce.tasks import Task
from lookonce.video.pictures import Scaler
from lookonce.video.shedding import Shedder
from tests.servers import camera_handler, serving
from tests.test_policy import frame


def read(arrivals, decode_seconds, duration=0.04, gop=25):
    """The index of each packet that is decoded, and how long it had lain in the socket."""
    shedder, now, decoded = Shedder(), 1.0, {}
    for index, arrival in enumerate(arrivals):
        asked_at, now = now, max(now + 1e-5, 1 + arrival)
        if shedder.admits(asked_at, now, duration, index % gop == 0):
            decoded[index], now = now - 1 - arrival, now + decode_seconds
    return decoded


@pytest.mark.parametrize(("duration", "gop"), [(0.04, 25), (0.04, 1), (0, 1)], ids=["H.264", "intra", "clockless"])
def test_a_slow_decoder_sheds_from_a_frame_to_the_next_keyframe_and_builds_no_backlog(duration, gop):
    decoded = read([index * 0.04 for index in range(5000)], 0.12, duration, gop)
    assert max(decoded.values()) < 0.35
    assert len(decoded) > 500
    assert all(after == before + 1 or after % gop == 0 for before, after in pairwise(decoded))


@pytest.mark.parametrize(
    "arrivals",
    [
        [index * 0.04 for index in range(5000)],
        [index * 0.06 for index in range(5000)],  # its clock is wrong
        [index // 150 * 6 for index in range(5000)],  # HLS
        [max(index * 0.04, 42) if index > 1000 else index * 0.04 for index in range(5000)],  # a stall, then a burst
    ],
)
def test_a_decoder_that_keeps_up_sheds_nothing(arrivals):
    assert len(read(arrivals, 0.03)) == len(arrivals)


@pytest.mark.parametrize("frame_seconds", [0.0001, 0.004, 0.017, 0.3])
def test_with_cameras_a_batch_takes_a_short_time_on_any_device(frame_seconds):
    limit, size, sizes = BatchLimit(96), 0, []
    for _ in range(60):
        sizes.append(size := limit.next_size(size * frame_seconds, live=True))
        limit.note_taken(size)
    best = min(96, max(1, LIVE_BATCH_SECONDS / frame_seconds))
    assert all(0.6 * best <= size <= 1.35 * best for size in sizes[30:])
    assert limit.next_size(9, live=False) == 96


def test_a_stale_frame_gives_way_only_to_a_fresher_one():
    queue = FrameQueue(4)
    for item in (
        frame("cam1", 0, at=0),
        frame("cam1", 1, at=0.2),
        frame("cam2", 0, at=0),
        frame("cam3", 0, at=0.25),
        frame("cam3", 1, at=0.29),
    ):
        queue.put(item)
    assert queue.drop_stale(0.3) == ["cam1"]
    assert [(item.event.source[-1], item.event.frame) for item in queue.take(9)] == [
        ("1", 1),
        ("2", 0),
        ("3", 0),
        ("3", 1),
    ]


def test_retries_are_quick_after_a_short_outage_and_spread_out():
    short, long = ({retry_seconds(outage) for _ in range(50)} for outage in (10, 86400))
    assert (max(short) <= 1, 7 < min(long) < max(long) <= 15) == (True, True)


def test_cameras_survive_rare_crashes_for_ever_but_not_a_loop():
    def fails_at(seconds_apart, live):
        budget = RestartBudget()
        for count in range(1, 100):
            budget.note_progress()
            if budget.spend(count * seconds_apart, 1, live):
                return count
        return None

    assert [fails_at(3600, live=True), fails_at(10, live=True), fails_at(10, live=False)] == [None, 11, None]


def test_frames_shed_from_a_real_socket_are_counted(monkeypatch):
    scale = Scaler.__call__
    monkeypatch.setattr(Scaler, "__call__", lambda *arguments: time.sleep(0.06) or scale(*arguments))
    with serving(camera_handler(60, frames=150)) as host:
        decoding, events = Decoding(Canvas(32, 32, "stretch"), 4, file_threads=1), []
        decoding.add([Task(Source("cam", f"http://{host}/", live=True))])
        while not events or events[-1].type != "source_down":
            events += [item.event for item in decoding.take(0.1)[0]]
        decoding.stop()
    decoded, dropped = decoding.tally.totals(metrics.DECODED)["cam"], decoding.tally.totals(metrics.DROPPED)
    assert decoded == events[-2].frame + 1 == len(events) - 2 + dropped.total()
    assert dropped["behind"] > 50
