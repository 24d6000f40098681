"""Places in a video file from which it can be read on, with the same result as from its start."""

import msgspec
from msgspec.structs import replace

# A file's bookmarks are its first frame, and then the first keyframe in each stretch of media time this long.
# A keyframe just after damage doesn't count.
BOOKMARK_SECONDS = 10.0


class UnsafeSplitError(Exception):
    """A part of a file might not read by itself as it does after the parts before it."""


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """A keyframe, and what the reader knew once it had given it."""

    index: int  # among the file's frames
    seconds: float
    position: int | None = None  # of its packet, in bytes; None where decoding can't start
    stamp: int | None = None  # in the stream's own ticks
    clock_offset: float | None = None  # from the stream's time to media time
    orientation: tuple[bool, bool, bool] = (False, False, False)
    pixel_aspect: float = 1.0
    reorder_depth: int = 0  # frames that the decoder holds back, which it may have had to learn
    checksum: int | None = None  # of its pixels, which may depend on a header far before it; None on a GPU
    damage: str | None = None  # the first so far

    def joins(self, other: "Bookmark") -> bool:
        """Whether both are the same keyframe in the same state, index aside, so that the same pictures follow."""
        checksum = self.checksum if None in (self.checksum, other.checksum) else other.checksum
        return self.position is not None and self == replace(other, index=self.index, checksum=checksum)

    def after(self, true_start: "Bookmark") -> "Bookmark":
        """A piece's bookmark as it is in the whole file, given the true one that the piece's first joins."""
        return replace(self, index=true_start.index + self.index)


def slot_of(seconds: float) -> int:
    return int(seconds // BOOKMARK_SECONDS)
