"""Every picture of a source, in the order shown."""

import errno
import time
from collections.abc import Generator, Iterator
from itertools import islice
from math import inf
from typing import Any, cast

import av
from av.container import InputContainer
from av.format import Flags

from lookonce.downloads import arrives_whole
from lookonce.errors import BadMediaError, UnfinishedError
from lookonce.sources import Source
from lookonce.urls import scheme_of
from lookonce.video.clock import MediaClock
from lookonce.video.images import read_image
from lookonce.video.losses import Losses
from lookonce.video.opening import OPEN_SECONDS, choose_stream, open_container
from lookonce.video.pictures import MAX_PIXELS, Orientation, Picture
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shedding import Shedder

_DEFAULT_RATE = 25
_CLOCKLESS_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg would make up a rate for these
_MAX_STEP_SECONDS = 10.0  # in formats whose clock may be reset, a longer leap is a reset and not a pause
_THREADED_PIXELS = 2_500_000  # above 1080p, one core can't keep a small network busy


class _ShortcutError(BadMediaError):
    """A faster way of decoding has failed where one CPU thread may not.

    With frame threads, PyAV drops the frames that follow a bad one among a file's last few. NVDEC may lack memory.
    """


class _DoubtError(UnfinishedError):
    """A remote file looks damaged, but a lost connection looks just the same."""


def read_pictures(source: Source, gpu: int | None = None) -> Generator[Picture, None, None]:
    """Yield every picture that decodes, and only then raise what went wrong.

    BadMediaError means that the source is damaged; UnfinishedError that it may read whole another time.
    """
    if source.is_image:
        yield read_image(source.location)
        return
    count, threads, trusted = 0, not source.live, not source.is_remote
    while True:
        try:
            for picture in islice(_read_video(source, threads, trusted, gpu), count, None):
                count += 1
                yield picture
            return
        except _ShortcutError:
            threads, gpu = False, None
        except BadMediaError:
            if source.live and count:  # a camera's passing damage is not why its stream ended
                return
            if gpu is None or count:
                raise
            gpu = None
        except _DoubtError:
            if source.live or not arrives_whole(source.location):
                raise
            trusted = True


def _read_video(source: Source, threads: bool, trusted: bool, gpu: int | None) -> Iterator[Picture]:
    playlist = LocalPlaylist(source.location) if not source.is_remote and source.suffix == ".m3u8" else None
    started = time.monotonic()
    try:
        with open_container(source, playlist, gpu) as container:
            if container.format.name == "hls" and source.is_remote and not source.live and not container.duration:
                raise BadMediaError("is a playlist with no end: pass --live to follow it as a camera")
            yield from _Video(container, source, threads, trusted, playlist).pictures()
    # PyAV's messages hold the whole URL, password included, so only the cause is kept and nothing is chained.
    except (av.FFmpegError, OSError) as error:
        if source.is_remote and (trouble := _connection_trouble(source, error, time.monotonic() - started)):
            raise UnfinishedError(trouble) from None
        no_video = isinstance(error, av.InvalidDataError | av.ArgumentError | av.EOFError)
        if isinstance(error, FileNotFoundError | PermissionError) or (source.is_remote and not no_video):
            raise UnfinishedError(f"cannot be read: {_cause(error)}") from None
        kind = BadMediaError if trusted else _DoubtError
        raise kind(f"is not a video in a supported format, or its header is damaged ({_cause(error)})") from None


def _connection_trouble(source: Source, error: av.FFmpegError | OSError, seconds: float) -> str | None:
    """Where FFmpeg's own words would mislead."""
    if isinstance(error, av.HTTPUnauthorizedError):
        return "needs a user and password that it accepts"
    if error.errno == errno.EIO and scheme_of(source.location) in ("https", "rtsps", "rtmps"):
        return "failed TLS: its certificate may be untrusted, out of date or for another name"
    if source.live and isinstance(error, av.ExitError | av.InvalidDataError) and seconds >= OPEN_SECONDS:
        return f"gives no answer within {OPEN_SECONDS:.0f} s"
    return None


def _cause(error: av.FFmpegError | OSError) -> str | None:
    return "timed out" if isinstance(error, av.ExitError) else error.strerror


class _Video:
    def __init__(
        self, container: InputContainer, source: Source, threads: bool, trusted: bool, playlist: LocalPlaylist | None
    ) -> None:
        self._container, self._trusted, self._playlist = container, trusted, playlist
        self._stream, self._format = choose_stream(container), container.format.name
        self._codec = self._stream.codec_context
        self._cpu_may_retry = self._codec.is_hwaccel and not source.live
        self._shedder = Shedder() if source.live else None
        self._arrived_at, self._shed, self._bytes_read = 0.0, 0, 0
        self._size = inf if source.is_remote or source.live or playlist else container.size or inf
        self._by_arrival = source.live and source.is_remote and self._format in _CLOCKLESS_FORMATS
        self._threaded = threads and not self._codec.is_hwaccel
        self._threaded &= self._codec.width * self._codec.height > _THREADED_PIXELS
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

        index, aspect, orientation = -1, 0.0, Orientation()
        for frame in self._frames():
            shed, self._shed = self._shed, 0
            index += 1 + shed
            # AVI stores frames in decoding order and has no presentation times.
            stamp = frame.dts if self._format == "avi" else frame.best_effort_timestamp
            seconds = clock.tick(
                self._arrived_at if self._by_arrival else None if stamp is None else stamp * tick_seconds
            )
            if frame.key_frame or not aspect:  # the codec's runs ahead of the frames that it holds back
                aspect = float(fixed_aspect or self._codec.sample_aspect_ratio or 1)
            orientation = Orientation.of(frame) or orientation  # H.264 may state it once for all that follows
            share = seconds / duration if duration < inf else self._bytes_read / self._size
            yield Picture(frame, orientation, aspect, index, seconds, min(1.0, share), self._arrived_at, shed)
        if index < 0 and not self._codec.width:  # FFmpeg forgets a size that it refuses
            raise BadMediaError(f"has pictures of no readable size, or over the limit of {MAX_PIXELS:,} pixels")
        if self._damage or index < 0:
            raise BadMediaError(self._damage or "has no frame that decodes")

    def _frames(self) -> Iterator[av.VideoFrame]:
        last_sent = last_decoded = -inf
        count = 0
        for packet in self._admitted(self._shedder) if self._shedder else self._packets():
            self._arrived_at = time.monotonic()
            if packet is not None and packet.pts is not None and not packet.is_discard:
                last_sent = max(last_sent, packet.pts)
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError as error:
                if self._cpu_may_retry:
                    raise _ShortcutError from None
                self._note(f"has a packet that does not decode, after {count} frames: {error.strerror}")
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self._note(f"has a damaged picture at frame {count}")
                last_decoded = max(last_decoded, -inf if frame.pts is None else frame.pts)
                count += 1
                yield frame
        if self._threaded and last_decoded < last_sent:
            raise _ShortcutError

    def _admitted(self, shedder: Shedder) -> Iterator["av.Packet[Any] | None"]:
        asked_at, last_stamp, tick_seconds = time.monotonic(), None, float(self._stream.time_base or 0)
        for packet in self._packets():
            if packet is None:
                yield packet
                return
            stamp = None if self._by_arrival else packet.dts
            duration = 0.0 if stamp is None or last_stamp is None else max(0.0, (stamp - last_stamp) * tick_seconds)
            stands_alone = packet.is_keyframe or bool(self._codec.codec.intra_only)
            if shedder.admits(asked_at, time.monotonic(), duration, stands_alone):
                yield packet
            else:
                self._shed += 1
            asked_at, last_stamp = time.monotonic(), stamp

    def _packets(self) -> Iterator["av.Packet[Any] | None"]:
        """The video's packets, then None, which makes the decoder give up the frames that it holds back."""
        losses = Losses(self._container, self._stream, self._frame_seconds)
        try:
            for packet in self._container.demux():
                losses.add(packet)
                self._bytes_read += packet.size
                self._note(losses.hole)
                # In MPEG-TS the flag also marks a mere join between two recordings.
                if packet.is_corrupt and self._format not in ("mpegts", "hls", "rtsp"):
                    self._cut_short("is cut short in the middle of a packet")
                if packet.stream is self._stream and packet.size:
                    yield packet
        except BadMediaError as error:
            self._note(str(error))
        except av.FFmpegError as error:
            self._cut_short(f"cannot be read past {losses.end:.1f} s: {_cause(error)}")
        else:
            self._check_ending(losses)
        yield None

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
        if not self._trusted:
            raise (UnfinishedError if self._format == "hls" else _DoubtError)(message) from None
        self._note(message)

    def _note(self, damage: str | None) -> None:
        self._damage = self._damage or damage
