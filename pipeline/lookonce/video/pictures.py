"""A decoded picture, and its conversion to RGB as a player would show it."""

from dataclasses import dataclass
from math import atan2, degrees
from typing import NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from lookonce.bookmarks import Bookmark
from lookonce.errors import BadMediaError
from lookonce.placement import Canvas, Pixels, Scaled

MAX_PIXELS = 250_000_000  # 16K video has 133 million, and the largest phone cameras 200 million

# By their H.273 codes. FFmpeg can't convert these: a reserved code is taken as untagged, BT.2020's constant luminance
# as its usual form.
_NEAREST_MATRICES = {3: 2, 10: 9}
_UNSUPPORTED_MATRICES = {8: "YCgCo", 14: "ICtCp"}
# FFmpeg's RGB output is vectorised only where the size stays the same, so shrinking first takes under half the time.
_SHRUNK_FORMATS = {"yuv420p": "yuv422p", "yuvj420p": "yuvj422p"}


class Orientation(NamedTuple):
    """What turns the stored picture upright, in this order."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation | None":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return None
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
        if min(abs(a), abs(b)) > 0.02 * max(abs(a), abs(b)):
            raise BadMediaError(
                f"is rotated by {degrees(atan2(-b, a)):.0f} degrees; only multiples of 90 are supported"
            )
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)


@dataclass(slots=True)
class Picture:
    frame: av.VideoFrame
    orientation: Orientation = Orientation()  # noqa: RUF009 (a tuple)
    pixel_aspect: float = 1.0
    index: int = 0  # among the source's decoded frames
    pts_s: float = 0.0
    share_read: float = 0.0  # of the file, from 0 to 1; 0 where its length is unknown
    arrived_at: float = 0.0  # by the monotonic clock, when the packet that completed it was read
    shed: int = 0  # a camera's frames that were thrown away undecoded, just before this one
    bookmark: Bookmark | None = None  # where a file can be read on from
    duration: float | None = None  # the file's, in seconds, if it looks fit to be read in pieces

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as shown."""
        width, height = max(1, round(self.frame.width * self.pixel_aspect)), self.frame.height
        return (height, width) if self.orientation.transpose else (width, height)


class Converter:
    """Makes upright RGB of any size. It keeps FFmpeg's tables between calls, so use one for each thread."""

    def __init__(self) -> None:
        self._shrinker, self._reformatter = VideoReformatter(), VideoReformatter()
        self._field_filter: tuple[object, Graph] | None = None

    def rgb(self, picture: Picture, width: int, height: int) -> Pixels:
        """The large picture is read once; turning and mirroring are views of the small result."""
        frame, (transpose, mirror_x, mirror_y) = picture.frame, picture.orientation
        stored_size = (height, width) if transpose else (width, height)
        if frame.colorspace in _UNSUPPORTED_MATRICES:
            raise BadMediaError(
                f"uses the {_UNSUPPORTED_MATRICES[frame.colorspace]} colour matrix, which is not supported"
            )
        frame.colorspace = _NEAREST_MATRICES.get(frame.colorspace, frame.colorspace)
        try:
            frame = self._one_field(frame) if frame.interlaced_frame and frame.height > 2 else frame
            # Area averaging, because FFmpeg's bilinear filter blurs away over a point of mAP, and is slower.
            if (smaller := _SHRUNK_FORMATS.get(frame.format.name)) and stored_size[1] < frame.height:
                frame = self._shrinker.reformat(frame, *stored_size, smaller, interpolation="AREA", threads=1)
            pixels = self._reformatter.reformat(
                frame, *stored_size, "rgb24", interpolation="AREA", threads=1
            ).to_ndarray()
        except av.FFmpegError as error:
            raise BadMediaError(f"cannot convert its {frame.format.name} picture: {error.strerror}") from None
        pixels = pixels.swapaxes(0, 1) if transpose else pixels
        return pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1].view(np.uint8)

    def _one_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The two fields show different instants, which would smear whatever moves."""
        kind = (frame.width, frame.height, frame.format.name)
        if self._field_filter is None or self._field_filter[0] != kind:
            graph = Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
            self._field_filter = kind, graph
        self._field_filter[1].vpush(frame)
        return self._field_filter[1].vpull()


class Scaler(Converter):
    """Makes pictures the size that they have in the network's input."""

    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self.canvas = canvas

    def __call__(self, picture: Picture) -> Scaled:
        placement = self.canvas.place(*picture.size)
        return Scaled(self.rgb(picture, placement.width, placement.height), placement)
