"""Small clips that are long in media time, in the layouts that make seeking and skipping hard."""

import tempfile
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np

from lookonce.bookmarks import BOOKMARK_SECONDS, UnsafeSplitError
from lookonce.errors import BadMediaError
from lookonce.video.reader import read_pictures, read_piece
from tests.clips import write_clip

FRAMES = 450  # 45 s
_X264 = {"g": "23", "bf": "3", "sc_threshold": "0", "preset": "veryfast", "x264-params": "b-adapt=0"}
_X265 = "log-level=none:keyint=23:scenecut=0:b-adapt=0:bframes=4:pools=none:frame-threads=1"
CODINGS = {
    "h264": ("libx264", _X264),
    "h264-open": ("libx264", _X264 | {"x264-params": "b-adapt=0:open-gop=1"}),
    "h264-refresh": ("libx264", _X264 | {"bf": "0", "x264-params": "intra-refresh=1"}),
    "hevc-open": ("libx265", {"preset": "ultrafast", "x265-params": _X265}),
    "mpeg2-open": ("mpeg2video", {"g": "15", "bf": "2"}),
    "mpeg4": ("mpeg4", {"g": "23", "bf": "2"}),
    "vp9": ("libvpx-vp9", {"g": "23", "deadline": "realtime", "cpu-used": "8"}),
    "av1": ("libsvtav1", {"g": "23", "preset": "12"}),
    "mjpeg": ("mjpeg", {}),
}
_TEXTURE = np.random.default_rng(0).integers(0, 256, (16, 256, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def panning(index):
    """No two frames are alike, and each is best built from its neighbours."""
    return _TEXTURE[:, index : index + 64]


def write_long_clip(path, coding, times=range(FRAMES), draw=panning, **settings):
    codec, options = CODINGS[coding]
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    return write_clip(path, codec=codec, pix_fmt=pix_fmt, draw=draw, times=times, options=options, **settings)


_folder = cache(tempfile.TemporaryDirectory)


@cache
def long_clip(name):
    """Made once for all tests, in the coding that its stem names."""
    return write_long_clip(Path(_folder().name, name), name.partition(".")[0])


def with_sound(path, target, seconds):
    with av.open(str(path)) as source, av.open(str(target), "w") as container:
        video, sound = container.add_stream_from_template(source.streams.video[0]), container.add_stream("mp2", 16000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 16000 * seconds), np.int16), "s16", "stereo")
        silence.sample_rate, silence.pts, silence.time_base = 16000, 0, Fraction(1, 16000)
        container.mux([*sound.encode(silence), *sound.encode(None)])
        for packet in list(source.demux())[:-1]:
            packet.stream = video
            container.mux(packet)
    return target


def facts(picture):
    return picture.index, picture.pts_s, picture.size, picture.orientation, picture.bookmark, _pixels(picture)


def _pixels(picture):
    return hash(picture.frame.to_ndarray().tobytes())


def outcome(pictures):
    """The facts of each picture, and how the read ended."""
    given = []
    try:
        given.extend(map(facts, pictures))
    except BadMediaError as error:
        return given, str(error)
    return given, None


def bookmarks_of(given):
    return [bookmark for *_, bookmark, _ in given if bookmark]


def read_in_pieces(source):
    """As a job does it. Returns the outcome, and how many pieces had to be read again in order."""
    first = next(read_pictures(source))
    given, redone = [facts(first)], 0
    for stop in np.arange(1, 100) * BOOKMARK_SECONDS:
        true_start = bookmarks_of(given)[-1]
        if true_start.seconds >= stop:
            continue
        stretch = None
        if true_start.index:
            try:
                stretch = joined(read_piece(source, None, first.bookmark, stop - BOOKMARK_SECONDS), true_start, stop)
            except UnsafeSplitError:
                stretch = None
            redone += stretch is None
        more, error = stretch or outcome(until(read_pictures(source, after=true_start), stop))
        given += more
        if bookmarks_of(given)[-1].seconds < stop:
            return (given, error), redone
    raise AssertionError("no end")


def until(pictures, stop):
    for picture in pictures:
        yield picture
        if picture.bookmark and picture.bookmark.seconds >= stop:
            return


def joined(piece, true_start, stop):
    first = next(piece, None)
    if first is None or not true_start.joins(first.bookmark):
        return None
    assert first.index == 0
    return outcome(
        replace(each, index=true_start.index + each.index, bookmark=each.bookmark and each.bookmark.after(true_start))
        for each in until(piece, stop)
    )
