"""One file read as pieces, by many decoders at once, and stored in order. Pure policy: no Ray, no Redis, no clock.

A piece is read before those ahead of it, so it has to assume how they will end. It is stored only if they do end so.
Otherwise the split is given up, and the file is read in order from what is stored.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import ceil, inf
from typing import NamedTuple

from lookonce.bookmarks import BOOKMARK_SECONDS, Bookmark, slot_of
from lookonce.sources import Source
from lookonce.tasks import Hand, Piece, Restart, Task

# A piece is lost with its node and stored in one step, so it is kept short; but opening a remote file takes time.
PIECE_WORK_SECONDS, PIECE_FRAMES = 10.0, 2000
_PIECES_PER_READER = 4  # that may be read or held at once
_numbers = count(1)


class Cut(NamedTuple):
    """A decoder has stopped reading a file, so that the rest can be shared out."""

    name: str
    restart: Restart
    duration: float


class PieceRead(NamedTuple):
    """A piece's detections are held by its lane. Its frames and events are counted from its first keyframe."""

    name: str
    key: str
    first: Bookmark | None  # None if it is of no use
    last: Restart | None  # None if it ends the file
    work_seconds: float


class Turn(NamedTuple):
    """A held piece is to be stored, with its true place in the file."""

    hand: Hand
    source: Source
    key: str
    start: Restart
    stop: Restart | None
    share: float  # of the file, once it is stored


@dataclass
class _Part:
    task: Task
    piece: Piece
    hand: Hand | None = None  # None while it waits to be dealt
    read: PieceRead | None = None
    crashes: int = 0


class Split:
    def __init__(self, source: Source, cut: Cut) -> None:
        self.source = source
        self.storing = 0  # turns that have been given, and are not over
        self.trouble_until: float | None = None  # once it is given up: the time up to which pieces are of no use
        self._true: Restart | None = cut.restart
        self._like, self._duration = cut.restart.bookmark, cut.duration
        self._start = slot_of(self._like.seconds) * BOOKMARK_SECONDS
        self._length, self._longest = BOOKMARK_SECONDS, PIECE_FRAMES * self._like.seconds / cut.restart.seq
        self._parts: deque[_Part] = deque()

    def __len__(self) -> int:
        """The pieces that are being read or held."""
        return len(self._parts)

    @property
    def over(self) -> bool:
        """Whether no more of its pieces will be stored."""
        return self._true is None

    @property
    def pieces_left(self) -> int:
        """That are yet to be dealt, roughly."""
        new = 0 if self._start == inf else ceil((self._duration - self._start) / self._length)
        return 0 if self.over else new + sum(part.hand is None for part in self._parts)

    def deal(self, hand: Hand, readers: int) -> Task | None:
        """`readers` is its share of the pieces that the cluster reads at once."""
        if self.over:
            return None
        part = next((part for part in self._parts if part.hand is None), None)
        if not part:
            if self._start == inf or len(self._parts) + self.storing >= _PIECES_PER_READER * readers:
                return None
            length = min(self._length, (self._duration - self._start) / readers / 2)  # so that all end together
            stop = self._start + max(1, length // BOOKMARK_SECONDS) * BOOKMARK_SECONDS
            piece = Piece(next(_numbers), self._like, self._start, stop if stop < self._duration else inf)
            self._parts.append(part := _Part(Task(self.source, piece=piece), piece))
            self._start = piece.stop
        part.hand = hand
        return part.task

    def note_read(self, read: PieceRead) -> bool:
        """Returns whether it is still wanted."""
        part = next((part for part in self._parts if part.task.key == read.key), None)
        if not part or self.over:
            return False
        part.read = read
        if read.first and read.last:
            pace = (read.last.bookmark.seconds - read.first.seconds) / max(read.work_seconds, 0.001)
            self._length = max(BOOKMARK_SECONDS, min(PIECE_WORK_SECONDS * pace, self._longest))
        return True

    def lose(self, hand: Hand, decoder_died: bool) -> None:
        """A piece that keeps crashing its decoder is left to be read in order, which finds the frame to blame."""
        for part in (part for part in self._parts if part.hand is hand):
            part.crashes += decoder_died and not part.read
            hopeless = PieceRead(self.source.name, part.task.key, None, None, 0) if part.crashes > 1 else None
            part.hand, part.read = hand if hopeless else None, hopeless

    def turns(self) -> Iterator[Turn]:
        while self._true and self._parts and (read := self._parts[0].read):
            part, start = self._parts[0], self._true
            if not read.first or not start.bookmark.joins(read.first):
                self.give_up(part.piece.stop)
                return
            self._parts.popleft()
            self._true = read.last and Restart(read.last.bookmark.after(start.bookmark), start.seq + read.last.seq)
            self.storing += 1
            share = min(1.0, self._true.bookmark.seconds / self._duration) if self._true else 1.0
            assert part.hand
            yield Turn(part.hand, self.source, read.key, start, self._true, share)

    def give_up(self, trouble_until: float = 0.0) -> None:
        self._true, self.trouble_until = None, max(trouble_until, self.trouble_until or 0)

    def held(self) -> list[tuple[Hand, str]]:
        """The pieces that are read, and have not had their turn."""
        return [(part.hand, part.task.key) for part in self._parts if part.hand and part.read]
