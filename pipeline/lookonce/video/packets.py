"""A video's packets in the order stored, from its start or from a keyframe, and what is wrong with them."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.video.losses import Losses
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shortcuts import Shortcut, ShortcutError

SEEKABLE_FORMATS = ("mov", "matroska", "mpegts", "flv", "avi")
_SEEK_MARGIN_SECONDS = 2.0  # some formats seek by decoding time, and MPEG-TS to any packet near the time


def cause_of(error: av.FFmpegError | OSError) -> str | None:
    return "timed out" if isinstance(error, av.ExitError) else error.strerror


class Packets:
    def __init__(
        self,
        container: InputContainer,
        stream: VideoStream,
        frame_seconds: float,
        trusted: bool,
        playlist: LocalPlaylist | None,
        note: Callable[[str], None],
    ) -> None:
        """`note` is told of each damage that they show."""
        self.format = container.format.name.partition(",")[0]
        self.bytes_read = 0
        self.leapt = False  # over packets whose losses it can't know
        self._container, self._stream, self._frame_seconds = container, stream, frame_seconds
        self._trusted, self._playlist, self._note = trusted, playlist, note

    def seek(self, seconds: float, position: int | None = None) -> None:
        """Go to somewhere before this time of the stream's own clock, or else before this byte."""
        stream, tick_seconds = self._stream, float(self._stream.time_base or 0) or inf
        target = round((seconds - _SEEK_MARGIN_SECONDS) / tick_seconds)
        try:
            if position is not None and self.format == "mpegts":  # whose clock may show the same time twice
                self._container.seek(position, unsupported_byte_offset=True)
            elif target > (stream.start_time or 0):
                self._container.seek(target, stream=stream)
            else:
                return
        except av.FFmpegError:
            raise ShortcutError(Shortcut.SEEKING, "cannot be sought in") from None
        self.leapt = True

    def __iter__(self) -> Iterator["av.Packet[Any]"]:
        losses = Losses(self._container, self._stream, self._frame_seconds, from_start=not self.leapt)
        try:
            for packet in self._container.demux():
                self.bytes_read = packet.pos or self.bytes_read
                if hole := losses.add(packet):
                    self._note(hole)
                # In MPEG-TS the flag also marks a mere join between two recordings.
                if packet.is_corrupt and self.format not in ("mpegts", "hls", "rtsp"):
                    self._cut_short("is cut short in the middle of a packet")
                if packet.stream is self._stream and packet.size:
                    self.bytes_read += packet.size
                    yield packet
        except BadMediaError as error:
            self._note(str(error))
        except av.FFmpegError as error:
            self._cut_short(f"cannot be read past {losses.end:.1f} s: {cause_of(error)}")
        else:
            self._check_ending(losses)

    def _check_ending(self, losses: Losses) -> None:
        if self._playlist and self._playlist.missing:
            self._note(f"lacks its segment {self._playlist.missing[0]}")
        elif self._playlist and not self._container.duration:
            self._note("is a playlist with no end marker, as an interrupted recording leaves")
        elif not self._playlist and (lost := losses.segments_lost()):
            message, only_its_end = lost
            if only_its_end:  # frames after a hole are already out, so another try could not fill it
                raise UnfinishedError(message)
            self._note(message)
        elif shortfall := losses.shortfall():
            self._cut_short(shortfall)

    def _cut_short(self, message: str) -> None:
        if not self._trusted:  # a lost connection looks just the same
            raise UnfinishedError(message) from None
        self._note(message)
