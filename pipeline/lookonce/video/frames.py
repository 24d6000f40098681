"""An open video's decoded frames in the order shown, from its start or from a keyframe, and their first damage."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from math import inf
from typing import Any, Literal, cast

import av
from av.container import InputContainer
from av.format import Flags

from lookonce.bookmarks import Bookmark
from lookonce.sources import Source
from lookonce.video.clock import MediaClock
from lookonce.video.opening import choose_stream, reads_reliably
from lookonce.video.packets import Packets
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shedding import Shedder
from lookonce.video.shortcuts import Shortcut, ShortcutError
from lookonce.video.skipping import Effort, Skipper, can_skip

_DEFAULT_RATE = 25
_CLOCKLESS_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg would make up a rate for these
_MAX_STEP_SECONDS = 10.0  # in formats whose clock may be reset, a longer leap is a reset and not a pause
_THREADED_PIXELS = 2_500_000  # above 1080p, one core can't keep a small network busy
_MAX_REORDERED_FRAMES = 32
_NO_POSITION = -1
_SKIP_FRAME: dict[Effort, Literal["NONREF", "ALL"]] = {Effort.IF_REFERRED_TO: "NONREF", Effort.HEADERS: "ALL"}


def is_keyframe(frame: av.VideoFrame) -> bool:
    """Whether both the container and the decoder call it one."""
    return frame.key_frame and frame.duration != 0


def position_of(keyframe: av.VideoFrame) -> int | None:
    return None if keyframe.duration == _NO_POSITION else keyframe.duration - 1


def _label(packet: "av.Packet[Any]") -> None:
    """A frame inherits its packet's duration, which we have no use for, so a keyframe's position travels there.

    `opaque` is meant for this, but frame threads need the GIL to free it, even while the interpreter exits.
    """
    packet.duration = 0 if not packet.is_keyframe else _NO_POSITION if packet.pos is None else packet.pos + 1


class Frames:
    def __init__(
        self, container: InputContainer, source: Source, shortcuts: Shortcut, playlist: LocalPlaylist | None
    ) -> None:
        self.stream = choose_stream(container)
        self.codec = codec = self.stream.codec_context
        self.frame_seconds = float(1 / (self.stream.guessed_rate or _DEFAULT_RATE))
        self.tick_seconds = float(self.stream.time_base or 0)
        self.packets = Packets(container, self.stream, self.frame_seconds, reads_reliably(source), playlist, self._note)
        self.by_arrival = source.live and source.is_remote and self.packets.format in _CLOCKLESS_FORMATS
        may_reset = container.format.flags & cast(int, Flags.ts_discont.value)
        self.clock = MediaClock(self.frame_seconds, _MAX_STEP_SECONDS if may_reset else inf)  # for the caller to tick
        self.index = -1  # of the frame last given
        self.shed = 0  # a camera's frames that were thrown away just before it
        self.skipped = 0  # a file's, which sampling would not have taken
        self.arrived_at = 0.0
        self.damage: str | None = None
        self.fresh_damage = False  # since the caller last cleared this
        self._live, self._cpu_may_retry = source.live, codec.is_hwaccel and not source.live
        self._threaded = Shortcut.THREADS in shortcuts and not codec.is_hwaccel
        self._threaded &= codec.width * codec.height > _THREADED_PIXELS
        # Slice threads would only fight the other sources for cores, and H.264 can't conceal damage with them.
        codec.thread_type, codec.thread_count = "FRAME", 0 if self._threaded else 1
        self._passing = False  # over the packets before the entry
        self._wary = False  # that damage would be concealed with pictures from before the entry, or is unforeseen
        self._entry_pts: float | None = None  # of the keyframe that decoding last began at; inf if it has none
        self._last_sent = self._last_decoded = -inf
        self._skipper = None
        skips = Shortcut.SKIPPING in shortcuts and can_skip(codec, self.packets.format)
        if skips and source.fps and source.fps * self.frame_seconds < 1:
            self._skipper = Skipper(source.fps, codec, self.clock, self.tick_seconds)

    def from_start(self) -> Iterator[av.VideoFrame]:
        for frame in self._decode(self._admitted(Shedder()) if self._live else iter(self.packets)):
            yield self._counted(frame)
            self.shed = 0

    def from_keyframe(
        self, state: Bookmark, is_entry: Callable[["av.Packet[Any]"], bool], always_wary: bool
    ) -> Iterator[av.VideoFrame]:
        """From the first packet that `is_entry`, if any is, which is given the state's index and damage."""
        self.index, self.damage, self.codec.reorder_depth = state.index - 1, state.damage, state.reorder_depth
        packets, self._passing = iter(self.packets), True
        if (entry := next(filter(is_entry, packets), None)) is None:
            return
        self._passing, self._wary, self._entry_pts = False, True, inf if entry.pts is None else entry.pts
        frames = self._decode(chain([entry], packets))
        nearby = zip(range(_MAX_REORDERED_FRAMES), frames, strict=False)
        keyframe = next((frame for _, frame in nearby if is_keyframe(frame)), None)
        if keyframe is None or position_of(keyframe) != entry.pos:
            raise ShortcutError(Shortcut.ENTERING, "has a keyframe that does not decode by itself")
        self._entry_pts = None
        yield self._counted(keyframe)
        for frame in frames:
            yield self._counted(frame)
            self._wary &= always_wary or not is_keyframe(frame)

    def _counted(self, frame: av.VideoFrame) -> av.VideoFrame:
        self.index += 1 + self.shed + self.skipped
        if frame.is_corrupt:
            self._note(f"has a damaged picture at frame {self.index}", by_decoder=True)
        return frame

    def _decode(self, packets: Iterator["av.Packet[Any]"]) -> Iterator[av.VideoFrame]:
        if self._skipper:
            yield from self._decode_wanted(self._skipper, packets)
        else:
            for packet in chain(packets, [None]):  # None makes the decoder give up the frames that it holds back
                yield from self._send(packet)
        if self._threaded and self._last_decoded < self._last_sent and not (self._skipper and self._skipper.active):
            raise ShortcutError(Shortcut.THREADS, "lost its last frames")

    def _decode_wanted(self, skipper: Skipper, packets: Iterator["av.Packet[Any]"]) -> Iterator[av.VideoFrame]:
        for packet, effort in skipper.steps(packets):
            if effort is Effort.AFRESH:
                yield from self._wanted(skipper, self._send(None))
                self.codec.flush_buffers()
                self._entry_pts = packet.pts
            self.codec.skip_frame = _SKIP_FRAME.get(effort, "DEFAULT")
            yield from self._wanted(skipper, self._send(packet))
        yield from self._wanted(skipper, self._send(None))
        skipper.finish()

    def _wanted(self, skipper: Skipper, frames: list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        for frame in frames:
            if skipper.active and self._leads_entry(frame.pts):
                continue
            if skipper.active and (frame.is_corrupt or (frame.duration and not frame.key_frame)):
                raise ShortcutError(Shortcut.SKIPPING, "has a damaged picture, or a false keyframe")
            if (skipped := skipper.passed_before(frame)) is not None:
                self.skipped = skipped
                yield frame

    def _send(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        self.arrived_at, pts = time.monotonic(), None
        if packet is not None:
            _label(packet)
            if (pts := packet.pts) is not None and not packet.is_discard:
                self._last_sent = max(self._last_sent, pts)
        try:
            frames = self.codec.decode(packet)
        except av.FFmpegError as error:
            if self._cpu_may_retry:
                raise ShortcutError(Shortcut.GPU | Shortcut.THREADS, "does not decode on the GPU") from None
            if not self._leads_entry(pts):
                damage = f"has a packet that does not decode, after {self.index + 1} frames: {error.strerror}"
                self._note(damage, by_decoder=True)
            return []
        if self._threaded:
            self._last_decoded = max([self._last_decoded, *(frame.pts for frame in frames if frame.pts is not None)])
        return frames

    def _leads_entry(self, pts: int | None) -> bool:
        """In an open GOP, frames that are stored after the keyframe but shown before it build on ones that we lack."""
        return self._entry_pts is not None and (self._entry_pts == inf or (pts is not None and pts < self._entry_pts))

    def _admitted(self, shedder: Shedder) -> Iterator["av.Packet[Any]"]:
        asked_at, last_stamp = time.monotonic(), None
        for packet in self.packets:
            stamp = None if self.by_arrival else packet.dts
            step = 0 if stamp is None or last_stamp is None else max(0, stamp - last_stamp)
            stands_alone = packet.is_keyframe or bool(self.codec.codec.intra_only)
            if shedder.admits(asked_at, time.monotonic(), step * self.tick_seconds, stands_alone):
                yield packet
            else:
                self.shed += 1
            asked_at, last_stamp = time.monotonic(), stamp

    def _note(self, damage: str, by_decoder: bool = False) -> None:
        if self._passing:
            return
        if self._skipper and self._skipper.active:
            raise ShortcutError(Shortcut.SKIPPING, damage)
        if self._wary:
            raise ShortcutError(Shortcut.ENTERING, damage)
        if self.packets.leapt and not by_decoder and not self.damage:  # its words count from the file's start
            raise ShortcutError(Shortcut.SEEKING, damage)
        self.damage, self.fresh_damage = self.damage or damage, True
