"""Pictures and clips of coloured squares, which the marker model finds, made by the tests themselves."""

from fractions import Fraction

import av
import numpy as np
import pytest

WIDTH, HEIGHT, RATE = 320, 192, 10
SIDE = 30
TENTHS = [index / 10 for index in range(40)]


def centres(index=0, width=WIDTH, height=HEIGHT):
    """The red square moves, so a frame can be told from its boxes. No turn or mirror maps the two onto themselves."""
    return {"red": ((40 + 8 * (index % 20)) * width / WIDTH, height / 4), "blue": (width * 0.85, height * 0.7)}


def scene(index=0, width=WIDTH, height=HEIGHT):
    pixels = np.full((height, width, 3), 110, np.uint8)
    half = SIDE * width / WIDTH / 2
    for (x, y), colour in zip(centres(index, width, height).values(), [(255, 0, 0), (0, 0, 255)], strict=True):
        pixels[round(y - half) : round(y + half), round(x - half) : round(x + half)] = colour
    return pixels


def assert_shows_scene(event, index=None, size=(WIDTH, HEIGHT)):
    assert (event["width"], event["height"]) == size
    found = [(each["label"], each["box"]) for each in event["detections"]]
    assert_boxes_show_scene(found, event["frame"] if index is None else index, size)


def assert_boxes_show_scene(found, index=0, size=(WIDTH, HEIGHT)):
    assert sorted(label for label, _ in found) == ["blue", "red"]
    for label, (x1, y1, x2, y2) in found:
        expected = centres(index, *size)[label]
        assert ((x1 + x2) / 2, (y1 + y2) / 2) == pytest.approx(expected, abs=3.9 * size[0] / WIDTH)


def assert_clean(result, count=20, size=(WIDTH, HEIGHT)):
    frames, end = result
    assert (end["status"], end["error"], end["frames"]) == ("ok", None, count)
    assert [frame["pts_s"] for frame in frames] == pytest.approx(TENTHS[:count], abs=1e-3)
    for frame in frames:
        assert_shows_scene(frame, size=size)


def write_clip(
    target,
    frames=20,
    codec="libx264",
    pix_fmt="yuv420p",
    draw=scene,
    times=None,
    options=None,
    prepare=lambda container, stream: None,
    convert=None,
    **container_settings,
):
    """`times` are in tenths of a second. `prepare` may change the stream, and `convert` says how RGB is stored."""
    times = range(frames) if times is None else times
    with av.open(
        target if hasattr(target, "write") else str(target.absolute()), "w", **container_settings
    ) as container:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, RATE, options={"g": "10", "crf": "16", **quiet, **(options or {})})
        stream.height, stream.width = draw(0).shape[:2]
        stream.pix_fmt, stream.bit_rate = pix_fmt, 0 if codec.startswith("lib") else 4_000_000
        prepare(container, stream)
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw(index)), "rgb24")
            frame = frame.reformat(format=pix_fmt, **(convert or {}))
            frame.pts, frame.time_base = time, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return target


def packet_spans(path):
    """Where each video packet lies in the file."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
