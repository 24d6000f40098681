"""Batching, dealing and media time: the pure parts of the pipeline."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookonce.batching import FRAMES_PER_CAMERA, LINGER_SECONDS, BurstPacer, FrameQueue, Item
from lookonce.dealing import Dealer
from lookonce.events import Frame, SourceUp
from lookonce.sources import Source
from lookonce.tasks import Hand, Task
from lookonce.video.clock import MediaClock


def frame(source, index, at=0.0):
    live = source.startswith("cam")
    return Item(Frame(source=source, epoch=int(live), seq=index, frame=index, pts_s=0, width=1, height=1), live, at)


@given(st.lists(st.sampled_from(["cam1", "cam2", "file1", "file2"]) | st.integers(1, 4), max_size=80))
def test_the_queue_is_bounded_keeps_order_and_accounts_for_every_frame(steps):
    queue, offered, dropped, taken = FrameQueue(4), Counter(), Counter(), []
    for step in steps:
        if isinstance(step, int):
            taken += (batch := queue.take(step))
            assert len(batch) <= step
        elif queue.has_room(item := frame(step, offered[step])):
            offered[step] += 1
            dropped[step] += queue.put(item)
        assert offered.total() - dropped.total() - len(taken) <= 4 + 2 * FRAMES_PER_CAMERA
    taken += queue.take(99)
    assert dropped["file1"] == dropped["file2"] == 0
    for source in offered:
        events = [item.event for item in taken if item.event.source == source]
        assert [event.seq for event in events] == list(range(offered[source] - dropped[source]))
        assert [event.frame for event in events] == sorted({event.frame for event in events})
        assert events[-1].frame == offered[source] - 1  # the freshest is never the one dropped


def test_cameras_share_batches_fairly_and_come_before_files():
    queue, served = FrameQueue(4), Counter()
    queue.put(frame("file", 0))
    for index in range(30):
        for camera in ("cam1", "cam1", "cam1", "cam2", "cam3"):
            queue.put(frame(camera, index))
        served.update(item.event.source for item in queue.take(2))
    assert served == {"cam1": 20, "cam2": 20, "cam3": 20}


def test_a_notice_is_never_dropped():
    queue = FrameQueue(4)
    for item in [Item(SourceUp(source="cam", epoch=1), True, 0), *(frame("cam", index) for index in range(9))]:
        queue.put(item)
    assert [(item.event.type, item.event.seq) for item in queue.take(9)] == [
        ("source_up", 0),
        ("frame", 1),
        ("frame", 2),
    ]


def test_files_linger_for_a_fuller_batch_but_cameras_never_wait():
    queue = FrameQueue(4)
    assert queue.wait_seconds(10) is None
    queue.put(frame("file", 0, at=10))
    assert queue.wait_seconds(10.01) == pytest.approx(LINGER_SECONDS - 0.01)
    queue.put(frame("cam", 0, at=10))
    assert queue.wait_seconds(10.01) == 0


def file_tasks(*names):
    return [Task(Source(name, name)) for name in names]


def test_a_few_files_spread_over_the_decoders_and_many_are_dealt_as_needed():
    dealer, hands = Dealer(), [Hand(2), Hand(2)]
    dealer.add(file_tasks("a", "b"))
    assert [len(tasks) for tasks in dealer.deal(hands)] == [1, 1]
    dealer.add(file_tasks(*map(str, range(100))))
    assert [len(tasks) for tasks in dealer.deal(hands)] == [2, 2]
    hands[0].finish("a")
    assert [len(tasks) for tasks in dealer.deal(hands)] == [3, 0]


@pytest.mark.parametrize("gets_further", [False, True])
def test_only_a_file_that_keeps_crashing_alone_at_one_place_is_given_up(gets_further):
    dealer, hand, finished = Dealer(), Hand(2), {}
    dealer.add(file_tasks("a", "poison", "b"))
    for attempt in range(12):
        dealer.deal([hand])
        if "poison" in hand.files and not hand.files["poison"].give_up and attempt < 9:
            resume = {name: replace(task, seq=attempt * gets_further) for name, task in hand.files.items()}
            dealer.take_back(hand, resume, decoder_died=True)
            hand = Hand(2)
        for name, task in list(hand.files.items()):
            finished[name] = task.give_up
            hand.finish(name)
    assert finished == {"a": None, "b": None, "poison": None if gets_further else "crashes the decoder"}


def test_suspects_hold_up_no_other_hand_and_run_together_once_cleared():
    dealer, crashed, other = Dealer(), Hand(2), Hand(2)
    dealer.add(file_tasks(*"abcdefgh"))
    dealer.deal([crashed, other])
    dealer.take_back(crashed, crashed.files, decoder_died=True)
    other.finish("b")
    dealer.deal([new := Hand(2), other])
    assert (list(new.files), list(other.files)) == (["a"], ["d", "f", "g", "h"])
    dealer.note_reached("a", 100, batch_size=8)
    dealer.deal([new, other])
    assert list(new.files) == ["a", "c"]


@given(st.lists(st.none() | st.floats(-1e9, 1e9), min_size=1))
def test_media_time_starts_at_zero_and_never_goes_back(stamps):
    clock = MediaClock(0.04, max_step=10)
    times = [clock.tick(stamp) for stamp in stamps]
    assert (times[0], times) == (0, sorted(times))
    assert times[-1] <= 10 * len(times)


def test_a_burst_may_wait_at_twice_real_time_and_a_punctual_frame_not_at_all():
    pacer = BurstPacer()
    assert [pacer.wait_seconds(index / 10, now=100 + index / 10) for index in range(5)] == [0] * 5
    now = 110.0
    for index in range(5, 26):
        now += pacer.wait_seconds(index / 10, now)
    assert now == pytest.approx(111)
