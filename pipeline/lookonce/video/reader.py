"""Every picture of a source, in the order shown."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import Any, cast

import av
from av.container import InputContainer
from av.format import Flags

from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.sources import Source, is_image
from lookonce.urls import scheme_of
from lookonce.video.clock import MediaClock
from lookonce.video.extent import Extent
from lookonce.video.images import read_image
from lookonce.video.opening import choose_stream, open_container
from lookonce.video.pictures import Orientation, Picture

_DEFAULT_RATE = 25
_MAX_STEP_SECONDS = 10.0  # in formats whose clock may be reset, a longer leap is a reset and not a pause
_THREADED_PIXELS = 2_500_000  # above 1080p, one core can't keep a small network busy


class _LostTailError(BadMediaError):
    """With frame threads, PyAV drops the frames that follow a bad one among a file's last few."""


def read_pictures(source: Source) -> Iterator[Picture]:
    """Yield every picture that decodes, and only then raise what went wrong.

    BadMediaError means that the source is damaged; UnfinishedError that it may read whole another time.
    """
    remote = scheme_of(source.location) is not None
    try:
        if not remote and is_image(source.location):
            yield read_image(source.location)
            return
        count = 0
        try:
            for picture in _read_video(source, threads=not source.live):
                count += 1
                yield picture
        except _LostTailError:
            yield from islice(_read_video(source, threads=False), count, None)
    # PyAV's messages hold the whole URL, password included, so only `strerror` is kept and nothing is chained.
    except (av.FFmpegError, OSError) as error:
        cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
        no_video = isinstance(error, av.InvalidDataError | av.ArgumentError | av.EOFError)
        if isinstance(error, FileNotFoundError | PermissionError) or (remote and not no_video):
            raise UnfinishedError(f"cannot be read: {cause}") from None
        raise BadMediaError(f"is not a video in a supported format, or its header is damaged ({cause})") from None


def _read_video(source: Source, threads: bool) -> Iterator[Picture]:
    with open_container(source) as container:
        yield from _Video(container, source, threads).pictures()


class _Video:
    def __init__(self, container: InputContainer, source: Source, threads: bool) -> None:
        self._container, self._stream = container, choose_stream(container)
        self._format = container.format.name.partition(",")[0]
        self._remote = scheme_of(source.location) is not None
        self._codec = self._stream.codec_context
        self._threaded = threads and self._codec.width * self._codec.height > _THREADED_PIXELS
        # Slice threads would only fight the other sources for cores, and H.264 can't conceal damage with them.
        self._codec.thread_type, self._codec.thread_count = "FRAME", 0 if self._threaded else 1
        self._frame_seconds = float(1 / (self._stream.guessed_rate or _DEFAULT_RATE))
        self._damage: str | None = None

    def pictures(self) -> Iterator[Picture]:
        container, stream = self._container, self._stream
        may_reset = container.format.flags & cast(int, Flags.ts_discont.value)
        clock = MediaClock(self._frame_seconds, _MAX_STEP_SECONDS if may_reset else inf)
        tick_seconds, duration = float(stream.time_base or 0), (container.duration or inf) / av.time_base
        # An aspect that the container states outranks the codec's, which may change mid-stream.
        stated_aspect = stream.sample_aspect_ratio
        fixed_aspect = stated_aspect if stated_aspect != self._codec.sample_aspect_ratio else None

        index, aspect = -1, 0.0
        for index, frame in enumerate(self._frames()):
            # AVI stores frames in decoding order and has no presentation times.
            stamp = frame.dts if self._format == "avi" else frame.best_effort_timestamp
            seconds = clock.tick(None if stamp is None else stamp * tick_seconds)
            if frame.key_frame or not aspect:  # the codec's runs ahead of the frames that it holds back
                aspect = float(fixed_aspect or self._codec.sample_aspect_ratio or 1)
            yield Picture(frame, Orientation.of(frame), aspect, index, seconds, min(1.0, seconds / duration))
        if self._damage or index < 0:
            raise BadMediaError(self._damage or "has no frame that decodes")

    def _frames(self) -> Iterator[av.VideoFrame]:
        last_sent = last_decoded = -inf
        count = 0
        for packet in self._packets():
            if packet is not None and packet.pts is not None and not packet.is_discard:
                last_sent = max(last_sent, packet.pts)
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError as error:
                self._note(f"has a packet that does not decode, after {count} frames: {error.strerror}")
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self._note(f"has a damaged picture at frame {count}")
                last_decoded = max(last_decoded, -inf if frame.pts is None else frame.pts)
                count += 1
                yield frame
        if self._threaded and last_decoded < last_sent:
            raise _LostTailError

    def _packets(self) -> Iterator["av.Packet[Any] | None"]:
        """The video's packets, then None, which makes the decoder give up the frames that it holds back."""
        extent, first = Extent(self._container, self._stream, self._frame_seconds), True
        try:
            for packet in self._container.demux():  # all streams, since the stated length may be the sound's
                extent.add(packet)
                if packet.stream is not self._stream or not packet.size:
                    continue
                if first and not packet.is_keyframe:
                    self._note("starts between keyframes, so its first frames do not decode")
                # In MPEG-TS the flag also marks a mere join between two recordings.
                if packet.is_corrupt and self._format not in ("mpegts", "hls"):
                    self._cut_short("is cut short in the middle of a frame")
                first = False
                yield packet
        except BadMediaError as error:
            self._note(str(error))
        except av.FFmpegError as error:
            cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
            self._cut_short(f"cannot be read past {extent.end:.1f} s: {cause}")
        else:
            if holes := extent.holes():
                self._note(holes)
            elif shortfall := extent.shortfall():
                self._cut_short(shortfall)
        yield None

    def _cut_short(self, message: str) -> None:
        if self._remote:  # a lost connection looks just the same
            raise UnfinishedError(message) from None
        self._note(message)

    def _note(self, damage: str) -> None:
        self._damage = self._damage or damage
