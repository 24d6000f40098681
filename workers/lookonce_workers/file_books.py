"""The supervisor's books on a job's files: how far each has got, and the storing of split files' pieces in order."""

import logging
import os
from collections.abc import Callable, Iterable

import ray

from lookonce import metrics
from lookonce.dealing import Dealer
from lookonce.errors import UsageError
from lookonce.events import End
from lookonce.sources import FILES, Source
from lookonce.splitting import Cut, Turn
from lookonce.streams.job import Job
from lookonce.tasks import Hand
from lookonce_workers.decoder import Report, root_cause
from lookonce_workers.lanes import Lane
from lookonce_workers.publisher import Receipt
from lookonce_workers.web.board import Board

log = logging.getLogger(__name__)

_LEAST_BYTES = 100_000  # a file weighs at least this, since opening it is work too


def _weight(source: Source) -> int:
    return max(source.size or 0, _LEAST_BYTES)


def _discard(lanes: list[Lane], hand: Hand, key: str) -> None:
    for lane in lanes:
        if lane.hand is hand:  # else it was replaced, and the piece went with it
            lane.discard(key)


class FileBooks:
    def __init__(self, job: Job, sources: list[Source], dealer: Dealer, tally: metrics.Tally, board: Board) -> None:
        self.unfinished: dict[str, str] = {}  # files that could not be read this time, and why
        self.left = 0
        self._worth_retrying = False  # whether another has ended since, which shows that an outage is over
        self._nodes_with_files: set[str] = set()
        self._sources = {source.name: source for source in sources if not source.live}
        self._job, self._dealer, self._tally, self._board = job, dealer, tally, board
        self._weight, self._weight_left = sum(map(_weight, self._sources.values())), 0
        self.reading: dict[str, tuple[int, float]] = {}  # each one's frames stored, and the share that they are
        self._storing: dict[str, list[tuple[ray.ObjectRef[Receipt], Turn]]] = {}

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def share_done(self) -> float:
        begun = sum(_weight(self._sources[name]) * share for name, (_, share) in self.reading.items())
        return 1 - (self._weight_left - begun) / self._weight

    def holding_pieces(self) -> set[Hand]:
        held = {hand for split in self._dealer.splits.values() for hand, _ in split.held()}
        return held | {turn.hand for storing in self._storing.values() for _, turn in storing}

    def find(self) -> bool:
        """Deal every file that has not ended. Also those that were reported done, since Redis may have rolled back."""
        if self._worth_retrying:
            self.unfinished, self._worth_retrying = {}, False
        tasks = self._job.tasks_left([source for name, source in self._sources.items() if name not in self.unfinished])
        self._dealer.add(tasks)
        self.left, self._weight_left = len(tasks), sum(_weight(task.source) for task in tasks)
        self._count_left()
        return bool(tasks)

    def absorb(self, lane: Lane, report: Report) -> None:
        hand = lane.hand
        for name, reached in report.reached.items():
            if name in hand.files and lane.device:
                self.reading[name] = reached
                self._dealer.note_reached(name, reached[0], lane.device.batch_size)
        for handover in report.handovers:
            if isinstance(handover, Cut):
                self._dealer.note_cut(hand, handover)
            elif not self._dealer.note_read(hand, handover):
                lane.discard(handover.key)
        ended = [notice.source for notice in report.notices if isinstance(notice, End)]
        self._worth_retrying |= bool(ended and self.unfinished)
        if any(not self._sources[name].is_remote for name in report.reached):
            self._nodes_with_files.add(lane.slot.node_id)
        for name, cause in report.unfinished:
            self._check_shared(lane, self._sources[name], cause)
            log.warning("%s is unfinished: %s", name, cause)
            self.unfinished[name] = cause
            self._board.mark_unfinished(name, cause)
        ended += [name for name, _ in report.unfinished]
        for name in ended:
            hand.finish(name)
        self.strike(ended)

    def strike(self, names: Iterable[str]) -> None:
        for name in names:
            self.reading.pop(name, None)
            self.left, self._weight_left = self.left - 1, self._weight_left - _weight(self._sources[name])
            self._count_left()

    def _count_left(self) -> None:
        if self._sources:
            self._tally.add(metrics.SOURCE_UP, FILES, amount=self.left > 0)
            self._tally.add(metrics.FILES_LEFT, amount=self.left)

    def _check_shared(self, lane: Lane, source: Source, cause: str) -> None:
        if source.is_remote or not lane.slot.is_far_away or lane.slot.node_id in self._nodes_with_files:
            return
        if os.access(source.location, os.R_OK) and os.path.getsize(source.location) == source.size:
            raise UsageError(
                f"on node {lane.slot.host}, {source.location} {cause}; every node needs the same files at the same "
                "paths, so use a shared disk, or s3:// or http(s):// sources"
            )

    def store_pieces(self, lanes: list[Lane]) -> None:
        """Each call waits for the one before it, on whichever node that is."""
        lane_of = {lane.hand: lane for lane in lanes}
        for name, split in self._dealer.splits.items():
            storing = self._storing.setdefault(name, [])
            for turn in split.turns():
                storing.append((lane_of[turn.hand].store(turn, after=storing[-1][0] if storing else None), turn))

    def settle_pieces(self, lanes: list[Lane], on_stored: Callable[[Report], None]) -> BaseException | None:
        """Take in what has been stored, and close the splits that are over. Returns what went wrong, if anything."""
        failure = None
        for name, split in list(self._dealer.splits.items()):
            storing = self._storing.setdefault(name, [])
            while storing and ray.wait([storing[0][0]], timeout=0)[0]:
                receipt, turn = storing.pop(0)
                split.storing -= 1
                try:
                    on_stored(self._report(turn, ray.get(receipt)))
                except ray.exceptions.RayError as error:
                    failure = failure or root_cause(error)
                    split.give_up()
                    _discard(lanes, turn.hand, turn.key)
            if split.over and not storing:
                rest = self._job.tasks_left([split.source])
                for hand, key in split.held():
                    _discard(lanes, hand, key)
                self._dealer.close_split(name, rest)
                del self._storing[name]
                self.strike([] if rest else [name])
        return failure

    def _report(self, turn: Turn, receipt: Receipt) -> Report:
        report = Report(notices=receipt.shown, numbers=receipt.numbers)
        if turn.stop:
            report.reached[turn.source.name] = self.reading[turn.source.name] = turn.stop.seq, turn.share
        return report
