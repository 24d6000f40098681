"""An open video's decoded frames in the order shown, from its start or from a keyframe, and their first damage."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from math import inf
from typing import Any

import av
from av.container import InputContainer

from lookonce.bookmarks import Bookmark
from lookonce.sources import Source
from lookonce.video.opening import choose_stream
from lookonce.video.packets import Packets
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shedding import Shedder
from lookonce.video.shortcuts import Shortcut, ShortcutError

_DEFAULT_RATE = 25
_CLOCKLESS_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg would make up a rate for these
_THREADED_PIXELS = 2_500_000  # above 1080p, one core can't keep a small network busy
_MAX_REORDERED_FRAMES = 32
_NO_POSITION = -1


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
        self,
        container: InputContainer,
        source: Source,
        shortcuts: Shortcut,
        trusted: bool,
        playlist: LocalPlaylist | None,
    ) -> None:
        self.stream = choose_stream(container)
        self.codec = codec = self.stream.codec_context
        self.frame_seconds = float(1 / (self.stream.guessed_rate or _DEFAULT_RATE))
        self.tick_seconds = float(self.stream.time_base or 0)
        self.packets = Packets(container, self.stream, self.frame_seconds, trusted, playlist, self._note)
        self.by_arrival = source.live and source.is_remote and self.packets.format in _CLOCKLESS_FORMATS
        self.index = -1  # of the frame last given
        self.shed = 0  # a camera's frames that were thrown away just before it
        self.arrived_at = 0.0
        self.damage: str | None = None
        self._live, self._cpu_may_retry = source.live, codec.is_hwaccel and not source.live
        self._threaded = Shortcut.THREADS in shortcuts and not codec.is_hwaccel
        self._threaded &= codec.width * codec.height > _THREADED_PIXELS
        # Slice threads would only fight the other sources for cores, and H.264 can't conceal damage with them.
        codec.thread_type, codec.thread_count = "FRAME", 0 if self._threaded else 1
        self._passing = False  # over the packets before the entry
        self._wary = False  # that damage would be concealed with pictures from before the entry, or is unforeseen
        self._entry_pts: float | None = None  # until the entry's frame is out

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
        # In an open GOP, frames that are stored after the keyframe but shown before it build on ones that we lack.
        nearby = zip(range(_MAX_REORDERED_FRAMES), frames, strict=False)
        keyframe = next((frame for _, frame in nearby if is_keyframe(frame)), None)
        if keyframe is None or position_of(keyframe) != entry.pos:
            raise ShortcutError(Shortcut.ENTERING, "has a keyframe that does not decode by itself")
        self._entry_pts = None
        yield self._counted(keyframe)
        for frame in frames:
            self._wary &= always_wary or not is_keyframe(frame)
            yield self._counted(frame)

    def _counted(self, frame: av.VideoFrame) -> av.VideoFrame:
        self.index += 1 + self.shed
        if frame.is_corrupt:
            self._note(f"has a damaged picture at frame {self.index}", by_decoder=True)
        return frame

    def _decode(self, packets: Iterator["av.Packet[Any]"]) -> Iterator[av.VideoFrame]:
        last_sent = last_decoded = -inf
        for packet in chain(packets, [None]):  # None makes the decoder give up the frames that it holds back
            self.arrived_at, pts = time.monotonic(), None
            if packet is not None:
                _label(packet)
                if (pts := packet.pts) is not None and not packet.is_discard:
                    last_sent = max(last_sent, pts)
            try:
                frames = self.codec.decode(packet)
            except av.FFmpegError as error:
                if self._cpu_may_retry:
                    raise ShortcutError(Shortcut.GPU | Shortcut.THREADS, "does not decode on the GPU") from None
                if self._entry_pts is None or (pts is not None and pts >= self._entry_pts):
                    damage = f"has a packet that does not decode, after {self.index + 1} frames: {error.strerror}"
                    self._note(damage, by_decoder=True)
                continue
            for frame in frames:
                last_decoded = max(last_decoded, -inf if frame.pts is None else frame.pts)
                yield frame
        if self._threaded and last_decoded < last_sent:
            raise ShortcutError(Shortcut.THREADS, "lost its last frames")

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
        if self._wary:
            raise ShortcutError(Shortcut.ENTERING, damage)
        if self.packets.leapt and not by_decoder and not self.damage:  # its words count from the file's start
            raise ShortcutError(Shortcut.SEEKING, damage)
        self.damage = self.damage or damage
