"""The pictures of a source in the order shown: all of them, those after a bookmark, or a later part's."""

import errno
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import av

from lookonce.bookmarks import Bookmark, UnsafeSplitError
from lookonce.downloads import UNTRUSTED
from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.sources import Source
from lookonce.urls import scheme_of
from lookonce.video.images import read_image
from lookonce.video.opening import OPEN_SECONDS, open_container, reads_reliably
from lookonce.video.packets import cause_of
from lookonce.video.pictures import Picture
from lookonce.video.playback import Playback
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shortcuts import Shortcut, ShortcutError


def read_pictures(
    source: Source, gpu: int | None = None, after: Bookmark | None = None
) -> Generator[Picture, None, None]:
    """Yield every picture that decodes, or those after a bookmark of this file, and only then raise what went wrong.

    With `source.fps`, a file's pictures that a Sampler would not take may be left out, unless they have a bookmark.
    BadMediaError means that the source is damaged; UnfinishedError that it may read whole another time.
    """
    if source.is_image:
        yield read_image(source)
        return
    shortcuts = _shortcuts(source, gpu)
    first_index = next_index = after.index + 1 if after else 0
    # Another try starts from the last bookmark but one, since damage just after an entry makes it useless.
    entries = deque([after], maxlen=2)
    while True:
        entry = entries[0] if Shortcut.ENTERING in shortcuts else None
        try:
            with _open(source, gpu, shortcuts) as playback:
                for picture in playback.after(entry) if entry and _is_useful(entry) else playback.from_start():
                    if picture.index >= next_index:
                        next_index = picture.index + 1
                        if picture.bookmark:
                            entries.append(picture.bookmark)
                        yield picture
            return
        except ShortcutError as error:
            shortcuts &= ~error.shortcuts
        except BadMediaError:
            if source.live and next_index:  # a camera's passing damage is not why its stream ended
                return
            if Shortcut.GPU not in shortcuts or next_index > first_index:
                raise
            shortcuts &= ~Shortcut.GPU


def read_piece(source: Source, gpu: int | None, like: Bookmark, start: float) -> Generator[Picture, None, None]:
    """Yield the pictures from the first keyframe at or after `start`, if there is one, indexed from there.

    This guesses that nothing has changed since `like`, an earlier bookmark. The pictures are right if the first one's
    bookmark joins the true one. UnsafeSplitError means that the rest must be read in order, as must all if none come.
    """
    shortcuts, next_index = _shortcuts(source, gpu), 0
    while True:
        try:
            with _open(source, gpu, shortcuts) as playback:
                for picture in playback.piece(like, start):
                    if picture.index >= next_index:
                        next_index = picture.index + 1
                        yield picture
            return
        except ShortcutError as error:
            if error.shortcuts & (Shortcut.ENTERING | Shortcut.SEEKING):
                raise UnsafeSplitError(str(error)) from None
            shortcuts &= ~error.shortcuts
        except BadMediaError as error:
            if str(error) == like.damage:
                raise
            raise UnsafeSplitError(str(error)) from None


def _shortcuts(source: Source, gpu: int | None) -> Shortcut:
    shortcuts = Shortcut(0) if gpu is None else Shortcut.GPU
    if not source.live:
        shortcuts |= Shortcut.THREADS | Shortcut.ENTERING | Shortcut.SKIPPING
    if not source.live and source.has_ranges:
        shortcuts |= Shortcut.SEEKING
    return shortcuts


def _is_useful(entry: Bookmark) -> bool:
    return entry.index > 0 and entry.position is not None


@contextmanager
def _open(source: Source, gpu: int | None, shortcuts: Shortcut) -> Iterator[Playback]:
    playlist = LocalPlaylist(source.location) if not source.is_remote and source.suffix == ".m3u8" else None
    started = time.monotonic()
    try:
        with open_container(source, playlist, gpu if Shortcut.GPU in shortcuts else None) as container:
            if container.format.name == "hls" and source.is_remote and not source.live and not container.duration:
                raise BadMediaError("is a playlist with no end: pass --live to follow it as a camera")
            yield Playback(container, source, shortcuts, playlist)
    # PyAV's messages hold the whole URL, password included, so only the cause is kept and nothing is chained.
    except (av.FFmpegError, OSError) as error:
        if source.is_remote and (trouble := _connection_trouble(source, error, time.monotonic() - started)):
            raise UnfinishedError(trouble) from None
        no_video = isinstance(error, av.InvalidDataError | av.ArgumentError | av.EOFError)
        if isinstance(error, FileNotFoundError | PermissionError) or (source.is_remote and not no_video):
            raise UnfinishedError(f"cannot be read: {cause_of(error)}") from None
        kind = BadMediaError if reads_reliably(source) else UnfinishedError
        raise kind(f"is not a video in a supported format, or its header is damaged ({cause_of(error)})") from None


def _connection_trouble(source: Source, error: av.FFmpegError | OSError, seconds: float) -> str | None:
    """Where FFmpeg's own words would mislead."""
    if isinstance(error, av.HTTPUnauthorizedError):
        return "needs a user and password that it accepts"
    if error.errno == errno.EIO and scheme_of(source.location) in ("https", "rtsps", "rtmps"):
        return UNTRUSTED
    if source.live and isinstance(error, av.ExitError | av.InvalidDataError) and seconds >= OPEN_SECONDS:
        return f"gives no answer within {OPEN_SECONDS:.0f} s"
    return None
