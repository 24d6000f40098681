"""Telling from a file's packets that some are missing.

FFmpeg's demuxers report little of it: most take a file that was cut between two packets for a whole one, and skip
over a damaged stretch or a segment that they can't get.
"""

from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

_SLACK_FRAMES = 2.5
_REORDERED_PACKETS = 4
_SHORTEST_SEGMENT_SECONDS = 0.75
_UNKNOWN_AVI_FRAMES = 1 << 30  # what a writer that can't seek back leaves in the header
# The most bytes that a healthy file has between two packets. Other formats interleave too freely to tell.
_MAX_FRAMING_BYTES = {"matroska": 1 << 10, "flv": 1 << 10, "asf": 1 << 16, "ogg": 1 << 16}


class Losses:
    def __init__(self, container: InputContainer, video: VideoStream, frame_seconds: float, from_start: bool) -> None:
        self.end = 0.0  # of any stream, since the stated length may be the sound's
        self._from_start = from_start  # or else it may see losses that are none, and words them wrongly
        self._video, self._frame_seconds, self._slack = video, frame_seconds, _SLACK_FRAMES * frame_seconds
        self._format, self._size = container.format.name.partition(",")[0], container.size or 0
        self._stated = (container.duration or 0) / av.time_base
        self._tick_seconds = [float(stream.time_base or 0) for stream in container.streams]
        self._video_packets, self._video_time = 0, 0.0
        self._furthest_byte = 0
        self._doubtful_packets = 0  # the next few after bytes were skipped or a packet was flagged
        self._covered = frame_seconds  # a playlist's time, less leaps from one segment to another
        self._leapt_at: float | None = None

    def add(self, packet: "av.Packet[Any]") -> str | None:
        """What was lost just before this packet."""
        if packet.pos is not None:
            skipped = packet.pos - self._furthest_byte
            if skipped > _MAX_FRAMING_BYTES.get(self._format, skipped):
                self._doubtful_packets = _REORDERED_PACKETS
            self._furthest_byte = max(self._furthest_byte, packet.pos + packet.size)
        tick_seconds = self._tick_seconds[packet.stream_index]
        stamps = [stamp * tick_seconds for stamp in (packet.dts, packet.pts) if stamp is not None]
        if stamps:
            self.end = max(self.end, stamps[-1] + (packet.duration or 0) * tick_seconds)
        if packet.stream is self._video and packet.size:
            return self._add_video(packet, stamps[0] if stamps else self._video_time + self._frame_seconds)
        return None

    def _add_video(self, packet: "av.Packet[Any]", time: float) -> str | None:
        step, self._video_time = time - self._video_time, time
        self._video_packets += 1
        if self._video_packets == 1:
            self._doubtful_packets = 0
            whole = packet.is_keyframe or not self._from_start
            return None if whole else "starts between keyframes, so its first frames do not decode"
        transport = self._format in ("mpegts", "hls")
        if transport and packet.is_corrupt:
            self._doubtful_packets = _REORDERED_PACKETS
        # A pause in a variable rate skips no bytes, and a join between two recordings lands on a keyframe.
        broken = self._doubtful_packets > 0 and not (transport and packet.is_keyframe)
        is_hole = step > self._slack and (broken or self._format == "mxf")  # whose rate never varies
        self._doubtful_packets -= 1
        if packet.is_keyframe and step > max(_SHORTEST_SEGMENT_SECONDS, self._slack):
            self._leapt_at, step = self._leapt_at or self._covered, self._frame_seconds
        self._covered += step if step >= 0 else self._frame_seconds
        return f"has a damaged stretch after {self._video_packets - 1} frames" if is_hole else None

    def shortfall(self) -> str | None:
        """What is missing from the end of a file, once all its packets are read."""
        video, stated = self._video, self._stated
        if self._format == "avi":  # FFmpeg shrinks a short AVI's duration to fit, but not its count
            stated = video.frames * float(video.time_base or 0) if video.frames < _UNKNOWN_AVI_FRAMES else 0
        if self._format == "mov":  # its index is exact, whereas edit lists blur its duration
            fragments_unread = not video.frames and self._size - self._furthest_byte > max(4096, self._size // 50)
            entries = video.index_entries
            if self._from_start:
                short = fragments_unread or self._video_packets < len(entries)
            else:
                short = fragments_unread or (len(entries) > 0 and self._furthest_byte <= entries[-1].pos)
        else:
            short = self._format in ("avi", "flv", "matroska", "mxf") and self.end < stated - self._slack
        return f"is cut short at {self.end:.1f} s" if short else None

    def segments_lost(self) -> tuple[str, bool] | None:
        """For a playlist whose segments we can't watch being opened: what is missing, and whether only its end."""
        lost = self._stated - self._covered
        if self._format != "hls" or lost <= max(_SHORTEST_SEGMENT_SECONDS, self._slack):
            return None
        if self._leapt_at is None:
            return f"is cut short at {self._covered:.1f} s", True
        return f"lacks {lost:.1f} s after {self._leapt_at:.1f} s, where a segment could not be read", False
