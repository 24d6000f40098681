"""Small clips that are long in media time, in the layouts that make seeking and skipping hard."""

from fractions import Fraction

import av
import numpy as np

from lookonce.errors import BadMediaError
from tests.clips import write_clip

FRAMES = 450  # 45 s
_X264 = {"g": "23", "bf": "3", "sc_threshold": "0", "preset": "veryfast", "x264-params": "b-adapt=0"}
_X265 = "log-level=none:keyint=23:scenecut=0:b-adapt=0:bframes=4:pools=none:frame-threads=1"
CODINGS = {
    "h264": ("libx264", _X264),
    "h264-plain": ("libx264", _X264 | {"bf": "0"}),
    "h264-open": ("libx264", _X264 | {"x264-params": "b-adapt=0:open-gop=1"}),
    "h264-refresh": ("libx264", _X264 | {"bf": "0", "x264-params": "intra-refresh=1"}),
    "hevc-open": ("libx265", {"preset": "ultrafast", "x265-params": _X265}),
    "hevc-layers": ("libx265", {"preset": "ultrafast", "x265-params": _X265 + ":temporal-layers=3"}),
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
