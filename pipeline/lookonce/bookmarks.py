"""Places in a video file from which it can be read on, with the same result as from its start."""

import msgspec

# A file's bookmarks are the first keyframe in each stretch of media time this long.
BOOKMARK_SECONDS = 10.0


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """A keyframe, and what the reader knew once it had given it."""

    index: int  # among the file's frames
    seconds: float
    position: int  # of its packet, in bytes
