"""A file, or a piece of one, read into events."""

import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace

from lookonce.batching import Item
from lookonce.bookmarks import BOOKMARK_SECONDS, Bookmark, UnsafeSplitError
from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.events import End, Status
from lookonce.framing import Framer
from lookonce.intake import Intake, StoppedError
from lookonce.motion import Gate
from lookonce.splitting import PIECE_FRAMES, Cut, PieceRead
from lookonce.tasks import Piece, Restart, Task
from lookonce.video.clock import Sampler
from lookonce.video.pictures import Picture
from lookonce.video.reader import read_pictures, read_piece

_MOST_HELD_FRAMES = 10 * PIECE_FRAMES  # where keyframes stop coming


class FileReading:
    def __init__(self, task: Task, own_framer: Callable[[], Framer], intake: Intake, careful_frames: int) -> None:
        self._task, self._own_framer, self._intake = task, own_framer, intake
        self._source = replace(task.source, name=task.key) if task.piece else task.source
        self._careful_until = task.seq + careful_frames if task.careful else 0
        self._sampler, self._gate = Sampler(task.source.fps), Gate()
        self._gated = bool(task.source.rules and task.source.rules.motion_refresh)
        self._restart: Restart | None = None
        self._seq = 0

    def read_in_order(self, wants_cut: Callable[[], bool]) -> None:
        task = self._task
        if task.give_up:
            self._end(task.give_up)
            return
        self._check_same_file()
        if task.restart:
            self._start_after(task.restart)
        after = task.restart.bookmark if task.restart else None
        try:
            with closing(read_pictures(task.source, self._own_framer().gpu_for(task.source), after)) as pictures:
                for picture in pictures:
                    if self._put(picture) and wants_cut() and (cut := self._cut_at(picture)):
                        self._hand_over(cut)
                        return
        except BadMediaError as error:
            self._end(str(error))
        else:
            self._end(None)

    def read_piece(self, piece: Piece) -> None:
        """Any trouble only makes the piece useless. Reading in order then meets it again, and says what it is."""
        task, started = self._task, time.monotonic()
        first: Bookmark | None = None
        last = None
        try:
            self._check_same_file()
            gpu = self._own_framer().gpu_for(task.source)
            with closing(read_piece(task.source, gpu, piece.like, piece.start)) as pictures:
                if (keyframe := next(pictures, None)) and (first := keyframe.bookmark):
                    self._start_after(Restart(first, 0))
                    last = self._read_until(piece.stop, pictures)
        except StoppedError:
            raise
        except Exception:
            first = None
        self._hand_over(PieceRead(task.source.name, task.key, first, last, time.monotonic() - started))

    def _check_same_file(self) -> None:
        source = self._task.source
        if self._task.far_away and not source.is_remote and source.size is not None:
            with suppress(OSError):  # opening it says why
                if (size := os.stat(source.location).st_size) != source.size:
                    raise UnfinishedError(f"has {size:,} bytes, where the job listed {source.size:,}")

    def _read_until(self, seconds: float, pictures: Generator[Picture, None, None]) -> Restart | None:
        """None if the file ends first."""
        while self._restart and self._restart.bookmark.seconds < seconds:
            try:
                picture = next(pictures)
            except (StopIteration, BadMediaError) as ending:
                self._end(str(ending) or None)
                return None
            if self._seq > _MOST_HELD_FRAMES:
                raise UnsafeSplitError
            self._put(picture)
        return self._restart

    def _start_after(self, restart: Restart) -> None:
        """Nothing is carried past a bookmark but what it holds, so it makes no difference where reading began."""
        self._restart, self._seq = restart, restart.seq
        self._sampler.takes(restart.bookmark.seconds)
        self._gate.reset()

    def _put(self, picture: Picture) -> bool:
        """Returns whether it is bookmarked."""
        if self._intake.stopped:
            raise StoppedError
        item = None
        if self._sampler.takes(picture.pts_s):
            if self._seq >= self._task.seq or self._gated:  # the gate has to see what is stored already, too
                item = self._own_framer()(self._source, picture, self._gate, seq=self._seq)
            self._seq += 1
        if picture.bookmark:
            self._start_after(Restart(picture.bookmark, self._seq))
        if item and item.event.seq >= self._task.seq:
            item.restart = self._restart
            item.stored = threading.Event() if item.event.seq < self._careful_until else None
            self._intake.put(item)
            if item.stored:
                item.stored.wait()
        return bool(picture.bookmark)

    def _cut_at(self, picture: Picture) -> Cut | None:
        """Never at the first frame, which doesn't show that more keyframes will come."""
        task, restart = self._task, self._restart
        if not (restart and picture.index and picture.duration) or self._seq < max(task.seq, self._careful_until):
            return None
        worth_it = task.whole_until <= picture.pts_s < picture.duration - 2 * BOOKMARK_SECONDS
        return Cut(task.source.name, restart, picture.duration) if worth_it else None

    def _end(self, problem: str | None) -> None:
        seq = max(self._seq, self._task.seq)
        status: Status = "ok" if not problem else "partial" if seq or self._task.piece else "failed"
        end = End(source=self._source.name, seq=seq, frames=seq, status=status, error=problem)
        self._intake.put(Item(end, False, time.monotonic(), rules=self._source.rules))

    def _hand_over(self, handover: Cut | PieceRead) -> None:
        """It queues behind the frames, so that it is reported only once they are stored or held."""
        never_stored = End(source=self._source.name, frames=0, status="ok")
        self._intake.put(Item(never_stored, False, time.monotonic(), handover=handover))
