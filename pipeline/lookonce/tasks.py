"""The work that a decoder is given."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lookonce.bookmarks import Bookmark
from lookonce.sources import Source

# Files read at once on a GPU: two for each of the largest cards' seven decoders.
NVDEC_THREADS = 14
CAREFUL_BATCHES = 4  # the most that can be on their way at once, and so be lost in a crash
# Why a camera that was working is closed.
REMOVED, CHANGED, MOVED = "was removed", "was changed", "was moved to another device"


class Restart(NamedTuple):
    """Where reading a file can carry on from."""

    bookmark: Bookmark
    seq: int  # of the first event after it


class Piece(NamedTuple):
    """From a file's first keyframe at or after one time, to its first at or after another."""

    number: int
    like: Bookmark  # an earlier one, whose state is assumed still to hold
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class Task:
    """A source, and what is already stored of it."""

    source: Source
    epoch: int = 0
    seq: int = 0
    restart: Restart | None = None
    piece: Piece | None = None
    whole_until: float = 0.0  # the file may not be split before this time
    careful: bool = False  # store each frame before decoding the next, so that a crash takes none with it
    far_away: bool = False  # on another node than the driver's, where a path may lead to some other file
    give_up: str | None = None  # end the file with this error, without opening it; or stop reading the camera

    @property
    def key(self) -> str:
        """What its events call their source, until they are stored. No name holds a NUL."""
        return f"{self.source.name}\0{self.piece.number}" if self.piece else self.source.name


def is_piece(key: str) -> bool:
    return "\0" in key


@dataclass(eq=False)
class Hand:
    """The tasks that one decoder holds, by their keys."""

    file_threads: int
    saturated_by: int = 1  # files at once
    files: dict[str, Task] = field(default_factory=dict)
    cameras: dict[str, Task] = field(default_factory=dict)
    just_finished: int = 0

    def finish(self, name: str) -> None:
        del self.files[name]
        self.just_finished += 1
