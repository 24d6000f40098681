"""Which of a file's packets need decoding when its frames are sampled.

Packets are read a group at a time, from one keyframe to the next, and their timestamps tell which frames will be
wanted. That holds only while each packet is one frame and time runs on evenly, so anything else gives skipping up.
"""

from collections import deque
from collections.abc import Iterator
from copy import copy
from enum import Enum, auto
from typing import Any, NoReturn

import av
from av.video.codeccontext import VideoCodecContext

from lookonce.bookmarks import slot_of
from lookonce.video.clock import MediaClock, Sampler
from lookonce.video.shortcuts import Shortcut, ShortcutError

MAX_GROUP_BYTES = 64 << 20  # two groups are held at once
_PACKET_OVERHEAD_BYTES = 1 << 10
_HEADER_CODECS = ("h264", "hevc", "mpeg2video")  # any packet may bring a header that lasts past the next keyframe
# In others, such as VP8 and MPEG-4 part 2, a packet may show no frame.
_CODECS = (*_HEADER_CODECS, "vp9", "av1", "mjpeg", "prores", "dnxhd", "dvvideo")

Group = list["av.Packet[Any]"]


class Effort(Enum):
    WHOLE = auto()
    IF_REFERRED_TO = auto()
    HEADERS = auto()
    AFRESH = auto()  # a keyframe, when the frames before it were not decoded


Step = tuple["av.Packet[Any]", Effort]


def can_skip(codec: VideoCodecContext, container_format: str) -> bool:
    """AVI has no presentation times."""
    return codec.codec.canonical_name in _CODECS and (container_format != "avi" or bool(codec.codec.intra_only))


class Skipper:
    def __init__(self, fps: float, codec: VideoCodecContext, clock: MediaClock, tick_seconds: float) -> None:
        """`clock` is the reader's own, which times each frame before the next packet is asked for."""
        self.active = False
        self._codec, self._clock, self._tick_seconds, self._sampler = codec, clock, tick_seconds, Sampler(fps)
        self._planned: deque[int] = deque()  # the stamps of the frames to come, in order
        self._wanted: set[int] = set()
        self._last_stamp: int | None = None
        self._may_have_fields = False  # H.264 can store each as a packet
        self._keyframe_slot = self._passed = 0

    def steps(self, packets: Iterator["av.Packet[Any]"]) -> Iterator[Step]:
        sent: list[int | None] = []
        for packet in packets:  # until the first frame has set the clock
            sent += [] if packet.is_discard else [packet.pts]
            yield packet, Effort.WHOLE
            if self._clock.now >= 0:
                break
        shown, offset = self._last_stamp, self._clock.offset
        timed = shown is not None and offset is not None and shown * self._tick_seconds + offset == self._clock.now
        if shown is None or not timed or None in sent or self._may_have_fields:
            yield from ((packet, Effort.WHOLE) for packet in packets)
            return
        self.active, self._clock, self._keyframe_slot = True, copy(self._clock), slot_of(self._clock.now)
        self._sampler.takes(self._clock.now)
        groups, on_their_way = _groups(packets), [stamp for stamp in sent if stamp is not None and stamp > shown]
        first = next(groups)
        self._plan(on_their_way + [stamp for stamp in _stamps(first) if stamp > shown], None)
        self._wanted.update(on_their_way)
        yield from self._group_steps(first, groups)

    def passed_before(self, frame: av.VideoFrame) -> int | None:
        """How many frames were passed over since the last wanted one, or None if this one isn't wanted either."""
        stamp = self._last_stamp = frame.pts
        self._may_have_fields = frame.interlaced_frame and self._codec.name == "h264"
        if not self.active:
            return 0
        if stamp is None or stamp != frame.best_effort_timestamp or self._may_have_fields:
            _give_up()
        while self._planned and self._planned[0] < stamp:
            if self._planned.popleft() in self._wanted:
                _give_up()
            self._passed += 1
        if not self._planned or self._planned[0] != stamp:
            _give_up()
        if stamp not in self._wanted:
            return None
        self._wanted.remove(self._planned.popleft())
        passed, self._passed = self._passed, 0
        return passed

    def finish(self) -> None:
        if self._wanted:
            _give_up()

    def _plan(self, stamps: list[int], keyframe: int | None) -> None:
        offset = self._clock.offset
        for stamp in sorted(stamps):
            before, seconds = self._clock.now, self._clock.tick(stamp * self._tick_seconds)
            if self._clock.offset != offset or seconds <= before:
                _give_up()
            self._planned.append(stamp)
            if self._sampler.takes(seconds):
                self._wanted.add(stamp)
            if stamp == keyframe and slot_of(seconds) > self._keyframe_slot:  # a bookmark
                self._keyframe_slot = slot_of(seconds)
                self._wanted.add(stamp)

    def _group_steps(self, group: Group, later: Iterator[Group]) -> Iterator[Step]:
        unbroken = True  # every frame that another may refer to is decoded, up to this group
        for following in later:
            stamps = _stamps(following)
            self._plan(stamps, stamps[0])
            # In an open GOP, frames that are shown before their keyframe build on the group before.
            all_needed = any(stamp < stamps[0] and stamp in self._wanted for stamp in stamps)
            needed = len(group) if all_needed else self._needed(group)
            yield from self._some_steps(group, needed, unbroken)
            group, unbroken = following, needed == len(group)
        yield from self._some_steps(group, self._needed(group), unbroken)

    def _needed(self, group: Group) -> int:
        return max((at + 1 for at, packet in enumerate(group) if packet.pts in self._wanted), default=0)

    def _some_steps(self, group: Group, needed: int, unbroken: bool) -> Iterator[Step]:
        for at, packet in enumerate(group[:needed]):
            if at == 0 and not unbroken and not self._codec.codec.intra_only:
                self._wanted.update(_stamps([packet]))  # so that it is seen to be a true keyframe
                yield packet, Effort.AFRESH
            else:
                yield packet, Effort.WHOLE if packet.pts in self._wanted else Effort.IF_REFERRED_TO
        if self._codec.name in _HEADER_CODECS:
            yield from ((packet, Effort.HEADERS) for packet in group[needed:])


def _groups(packets: Iterator["av.Packet[Any]"]) -> Iterator[Group]:
    """The first is whatever comes before a keyframe, and may be empty."""
    group: Group = []
    size = 0
    for packet in packets:
        if packet.is_keyframe and not packet.is_discard:
            yield group
            group, size = [], 0
        group.append(packet)
        size += packet.size + _PACKET_OVERHEAD_BYTES
        if size > MAX_GROUP_BYTES or packet.pts is None or packet.is_corrupt:
            _give_up()
    yield group


def _stamps(group: Group) -> list[int]:
    return [packet.pts for packet in group if packet.pts is not None and not packet.is_discard]


def _give_up() -> NoReturn:
    raise ShortcutError(Shortcut.SKIPPING, "has frames that its packets don't foretell")
