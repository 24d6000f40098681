"""The policy by which a long file is shared out and joined again, with made-up decoders."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookonce.bookmarks import Bookmark, slot_of
from lookonce.dealing import Dealer
from lookonce.sources import Source
from lookonce.splitting import Cut, PieceRead
from lookonce.tasks import MOVED, Hand, Restart, Task
from lookonce_workers.fleet import devices_to_ask

FRAMES = 1000  # one a second
SOURCE = Source("long", "long")


class File:
    """From `reset_at` on, its clock has another offset, which a piece cannot know."""

    def __init__(self, gop, reset_at):
        self.reset_at = reset_at
        self.marked = sorted({slot_of(at): at for at in reversed(range(0, FRAMES, gop))}.values())

    def restart(self, at, origin=0, offset=None):
        offset = float(at >= self.reset_at) if offset is None else offset
        return Restart(Bookmark(at - origin, float(at), position=at, clock_offset=offset), at - origin + (not origin))

    def read(self, task):
        """What a decoder reports of a piece, and the frames that it holds."""
        piece = task.piece
        first, last = (next((at for at in self.marked if at >= time), None) for time in (piece.start, piece.stop))
        if first is None or first < self.reset_at <= (last or FRAMES):
            return PieceRead("long", task.key, None, None, 1), []
        ends = (at and self.restart(at, first, piece.like.clock_offset) for at in (first, last))
        read = PieceRead("long", task.key, next(ends).bookmark, next(ends), 1)
        return read, range(first + 1, last + 1 if last else FRAMES)


@given(st.sampled_from([1, 7, 25, 300]), st.integers(1, 2 * FRAMES), st.integers(1, 4), st.integers())
def test_every_frame_is_stored_once_and_in_order_whatever_fails(gop, reset_at, lanes, seed):
    file, rng, dealer = File(gop, reset_at), random.Random(seed), Dealer()
    hands, held, stored, pieces_stored = [Hand(2) for _ in range(lanes)], {}, [], 0
    dealer.add([Task(SOURCE)])
    for _ in range(20_000):
        dealer.deal(hands)
        hand = rng.choice(hands)
        task = rng.choice([*hand.files.values(), None])
        if rng.random() < 0.02:
            dealer.take_back(hand, {"long": Task(SOURCE, seq=len(stored))}, decoder_died=False)
            hands[hands.index(hand)] = Hand(2)
        elif task and task.piece:
            read, frames = file.read(task)
            held[hand, task.key] = frames
            dealer.note_read(hand, read)
        elif task:
            cut = next((at for at in file.marked if at >= max(len(stored), task.whole_until, 1)), None)
            stored += range(len(stored), cut + 1 if cut else FRAMES)
            dealer.note_cut(hand, Cut("long", file.restart(cut), FRAMES)) if cut else hand.finish("long")
        if (split := dealer.splits.get("long")) is not None:
            assert len(split) <= 8 * lanes
            for turn in split.turns():
                assert turn.hand in hands
                assert turn.start.seq == turn.start.bookmark.index + 1 == len(stored)
                stored += held.pop((turn.hand, turn.key))
                split.storing, pieces_stored = split.storing - 1, pieces_stored + 1
            if split.over:
                dealer.close_split("long", [Task(SOURCE, seq=len(stored))] if len(stored) < FRAMES else [])
        if len(stored) >= FRAMES and not dealer.splits:
            break
    assert stored == list(range(FRAMES))
    assert pieces_stored > 1 or reset_at <= FRAMES or gop == 300


def test_a_piece_that_keeps_crashing_its_decoder_is_read_in_order():
    dealer, hand = Dealer(), Hand(1)
    hand.files["long"] = Task(SOURCE)
    dealer.note_cut(hand, Cut("long", File(10, FRAMES).restart(10), FRAMES))
    for _ in range(2):
        ((task,),) = dealer.deal([hand := Hand(1)])
        assert task.piece.start == 10
        dealer.take_back(hand, {}, decoder_died=True)
    assert (list(dealer.splits["long"].turns()), dealer.splits["long"].over) == ([], True)
    dealer.close_split("long", [Task(SOURCE, seq=11)])
    assert dealer.deal([Hand(1)]) == [[Task(SOURCE, seq=11, whole_until=20)]]


def test_files_are_cut_only_when_nothing_waits_and_someone_could_do_more():
    dealer, hands = Dealer(), [Hand(1), Hand(1)]
    dealer.add(Task(Source(name, name)) for name in "abcde")
    dealer.deal(hands)
    assert not dealer.wants_cuts(hands, more_may_come=True)
    hands[0].finish("a")
    dealer.deal(hands)
    assert (dealer.wants_cuts(hands, more_may_come=False), dealer.wants_cuts(hands, more_may_come=True)) == (
        False,
        True,
    )
    assert dealer.wants_cuts([*hands, Hand(1)], more_may_come=False)


def test_cameras_move_to_a_new_device_one_at_a_time():
    dealer, old, new = Dealer(), Hand(1), Hand(1)
    dealer.add(Task(Source(name, name, live=True)) for name in "abcde")
    dealer.deal([old])
    for _ in range(2):
        (leaving,), _ = dealer.deal([old, new])
        assert (leaving.give_up, dealer.deal([old, new])) == (MOVED, [[], []])
        dealer.note_moved(old, leaving.source.name, epoch=7)
    assert dealer.deal([old, new]) == [[], [Task(leaving.source, epoch=7)]]
    assert (sorted(old.cameras), sorted(new.cameras)) == (["a", "b", "c"], ["d", "e"])


@pytest.mark.parametrize(
    ("devices", "backlog", "seconds_left", "asked"),
    [(0, 0, None, 1), (2, 99, None, 0), (2, 99, 200, 0), (2, 99, 900, 4), (2, 3, 900, 3), (2, 9999, 1e6, 64)],
)
def test_the_autoscaler_is_asked_for_what_would_finish_the_work_in_five_minutes(devices, backlog, seconds_left, asked):
    assert devices_to_ask(devices, backlog, seconds_left) == asked
