"""How much of a file was read, against how much it says it has.

Most of FFmpeg's demuxers take a file that was cut between two packets for a whole one, and its HLS demuxer passes
over a segment that it can't get without a word.
"""

from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

_SLACK_FRAMES = 2.5
_SHORTEST_SEGMENT_SECONDS = 0.75


class Extent:
    def __init__(self, container: InputContainer, video: VideoStream, frame_seconds: float) -> None:
        self.end = 0.0  # of any stream, since the stated length may be the sound's
        self._video, self._frame_seconds = video, frame_seconds
        self._format = container.format.name.partition(",")[0]
        self._stated = (container.duration or 0) / av.time_base
        self._slack = _SLACK_FRAMES * frame_seconds
        self._last_video_time: float | None = None
        self._covered, self._leaps, self._video_packets = frame_seconds, 0, 0

    def add(self, packet: "av.Packet[Any]") -> None:
        stamps = [stamp for stamp in (packet.dts, packet.pts) if stamp is not None]
        if not stamps:
            return
        tick = float(packet.time_base)
        self.end = max(self.end, (stamps[-1] + (packet.duration or 0)) * tick)
        if packet.stream is self._video:
            self._video_packets += 1
            previous, self._last_video_time = self._last_video_time, stamps[0] * tick
            if previous is not None:
                step = self._last_video_time - previous
                leap = step > max(_SHORTEST_SEGMENT_SECONDS, self._slack)
                self._leaps += leap
                self._covered += self._frame_seconds if leap or step < 0 else step

    def holes(self) -> str | None:
        if self._leaps and self._playlist_is_short():
            return f"lacks {self._stated - self._covered:.1f} s of {self._stated:.1f} s: a segment could not be read"
        return None

    def shortfall(self) -> str | None:
        video, stated, end = self._video, self._stated, self.end
        match self._format:
            case "hls":
                short, end = self._playlist_is_short(), self._covered
            case "mov":  # its index is exact, whereas edit lists blur its duration
                short = self._video_packets < len(video.index_entries)
            case "avi":  # FFmpeg shrinks a short AVI's duration to fit, but not its count
                stated = video.frames * float(video.time_base or 0)
                short = end < stated - self._slack
            case kind:
                short = kind in ("flv", "matroska") and end < stated - self._slack
        return f"is cut short at {end:.1f} s of {stated:.1f} s" if short else None

    def _playlist_is_short(self) -> bool:
        return self._format == "hls" and self._covered < self._stated - max(_SHORTEST_SEGMENT_SECONDS, self._slack)
