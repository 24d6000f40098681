"""An open video's frames given their time, their shape as shown, and bookmarks."""

import zlib
from collections.abc import Iterator
from math import inf
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer

from lookonce.bookmarks import Bookmark, slot_of
from lookonce.errors import BadMediaError
from lookonce.sources import Source
from lookonce.video.frames import Frames, is_keyframe, position_of
from lookonce.video.packets import SEEKABLE_FORMATS
from lookonce.video.pictures import MAX_PIXELS, Orientation, Picture
from lookonce.video.playlist import LocalPlaylist
from lookonce.video.shortcuts import Shortcut, ShortcutError

_AVI_LEAD_FRAMES = 16  # how much later than its packet's time a frame may be shown
# Those that carry nothing past a keyframe but headers. Others may keep a palette, or leave part of a picture as it was.
_ENTERABLE_CODECS = "h264 hevc av1 vp9 vp8 mpeg1video mpeg2video mpeg4 mjpeg prores dnxhd dvvideo ffv1".split()


class Playback:
    """Can be read once, in one of three ways."""

    def __init__(
        self, container: InputContainer, source: Source, shortcuts: Shortcut, playlist: LocalPlaylist | None
    ) -> None:
        self._frames = frames = Frames(container, source, shortcuts, playlist)
        self._format = frames.packets.format
        self._clock = frames.clock
        self._duration = (container.duration or inf) / av.time_base
        self._size = inf if source.live or self._format == "hls" else container.size or inf
        # An aspect that the container states outranks the codec's, which may change mid-stream.
        stated_aspect = frames.stream.sample_aspect_ratio
        self._fixed_aspect = stated_aspect if stated_aspect != frames.codec.sample_aspect_ratio else None
        self._aspect, self._orientation = 0.0, Orientation()
        self._has_bookmarks = not source.live and self._format != "hls"
        self._bookmarked_slot = -1
        self._enterable = frames.codec.codec.canonical_name in _ENTERABLE_CODECS
        self._seeks = Shortcut.SEEKING in shortcuts and self._enterable and self._format in SEEKABLE_FORMATS
        self._split_seconds = self._duration if self._has_bookmarks and self._seeks and self._duration < inf else None

    def from_start(self) -> Iterator[Picture]:
        for frame in self._frames.from_start():
            self._tick(frame)
            yield self._picture(frame)
        if self._frames.index < 0 and not self._frames.codec.width:  # FFmpeg forgets a size that it refuses
            raise BadMediaError(f"has pictures of no readable size, or over the limit of {MAX_PIXELS:,} pixels")
        if self._frames.damage or self._frames.index < 0:
            raise BadMediaError(self._frames.damage or "has no frame that decodes")

    def after(self, bookmark: Bookmark) -> Iterator[Picture]:
        packets = self._frames.packets
        if self._seeks and bookmark.stamp is not None:
            packets.seek(bookmark.stamp * self._frames.tick_seconds, bookmark.position)
        frames = self._frames.from_keyframe(
            bookmark, lambda packet: packet.is_keyframe and (packet.pos or 0) >= (bookmark.position or 0), False
        )
        keyframe, self._orientation = next(frames, None), Orientation(*bookmark.orientation)
        self._clock.set(bookmark.seconds, bookmark.clock_offset)
        found = None if keyframe is None else self._picture(keyframe).bookmark
        if found is None or not bookmark.joins(found):
            raise ShortcutError(Shortcut.SEEKING if packets.leapt else Shortcut.ENTERING, "differs from its bookmark")
        yield from self._rest(frames)

    def piece(self, like: Bookmark, start: float) -> Iterator[Picture]:
        """From the first keyframe at or after `start`, if all before it is as it was at `like`."""
        if not self._seeks or like.clock_offset is None:
            raise ShortcutError(Shortcut.SEEKING, "cannot be sought in")
        offset, tick_seconds, packets = like.clock_offset, self._frames.tick_seconds, self._frames.packets
        earliest = start - (_AVI_LEAD_FRAMES * self._frames.frame_seconds if self._format == "avi" else 0)
        packets.seek(earliest - offset)
        landed_before = not packets.leapt

        def is_entry(packet: "av.Packet[Any]") -> bool:
            nonlocal landed_before
            stamp = packet.dts if self._format == "avi" else packet.pts
            if stamp is None:
                return False
            reached = stamp * tick_seconds + offset >= earliest
            if reached and not landed_before:
                raise ShortcutError(Shortcut.SEEKING, "was sought too far")
            landed_before = True
            return reached and packet.is_keyframe and not packet.is_discard

        frames = self._frames.from_keyframe(like, is_entry, always_wary=True)
        self._orientation = Orientation(*like.orientation)
        for frame in frames:
            stamp = self._stamp(frame) if is_keyframe(frame) else None
            if stamp is not None and (seconds := stamp * tick_seconds + offset) >= start:
                self._frames.index = 0
                self._clock.set(seconds, offset)
                yield self._picture(frame)
                yield from self._rest(frames, steady_offset=offset)
                return
        if not landed_before and start < self._duration:
            raise ShortcutError(Shortcut.SEEKING, "was sought too far")

    def _rest(self, frames: Iterator[av.VideoFrame], steady_offset: float | None = None) -> Iterator[Picture]:
        for frame in frames:
            self._tick(frame)
            if not self._enterable or (steady_offset is not None and self._clock.offset != steady_offset):
                raise ShortcutError(Shortcut.ENTERING, "has timestamps out of order")
            yield self._picture(frame)
        if self._frames.damage:
            raise BadMediaError(self._frames.damage)

    def _stamp(self, frame: av.VideoFrame) -> int | None:
        if self._format == "avi":  # which stores frames in decoding order and has no presentation times
            return frame.dts
        stamp: int | None = frame.best_effort_timestamp
        if stamp != frame.pts and frame.pts is not None:
            self._enterable = False  # FFmpeg has chosen by the faults that it has counted since the first frame
        return stamp

    def _tick(self, frame: av.VideoFrame) -> None:
        stamp, frames = self._stamp(frame), self._frames
        seconds = frames.arrived_at if frames.by_arrival else None if stamp is None else stamp * frames.tick_seconds
        self._clock.tick(seconds, after_gap=frames.skipped > 0)

    def _picture(self, frame: av.VideoFrame) -> Picture:
        frames, seconds = self._frames, self._clock.now
        if frame.key_frame or not self._aspect:  # the codec's runs ahead of the frames that it holds back
            self._aspect = float(self._fixed_aspect or frames.codec.sample_aspect_ratio or 1)
        self._orientation = Orientation.of(frame) or self._orientation  # H.264 may state it once for all that follows
        share = seconds / self._duration if self._duration < inf else frames.packets.bytes_read / self._size
        return Picture(
            frame,
            self._orientation,
            self._aspect,
            frames.index,
            seconds,
            min(1.0, share),
            frames.arrived_at,
            frames.shed,
            self._bookmark(frame) if self._has_bookmarks else None,
            self._split_seconds,
        )

    def _bookmark(self, frame: av.VideoFrame) -> Bookmark | None:
        frames, seconds = self._frames, self._clock.now
        if self._bookmarked_slot >= 0 and not is_keyframe(frame):
            return None
        # Damage can leave its mark on the decoder for a whole GOP more, which starting there would not repeat.
        after_damage, frames.fresh_damage = frames.fresh_damage, False
        if self._bookmarked_slot >= 0 and (after_damage or slot_of(seconds) <= self._bookmarked_slot):
            return None
        self._bookmarked_slot, stamp = slot_of(seconds), self._stamp(frame)
        enterable = self._enterable and is_keyframe(frame)
        return Bookmark(
            frames.index,
            seconds,
            position_of(frame) if enterable else None,
            stamp,
            self._clock.offset,
            self._orientation[:],
            self._aspect,
            frames.codec.reorder_depth,
            _checksum(frame) if enterable and frame.format.name != "cuda" else None,
            frames.damage,
        )


def _checksum(frame: av.VideoFrame) -> int:
    """Of every seventh row of the first plane, less its padding."""
    plane = frame.planes[0]
    rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)
    return zlib.crc32(rows[::7, : plane.width].tobytes())
