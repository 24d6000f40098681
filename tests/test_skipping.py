"""Sampling a file gives the frames that it would if all were decoded, for less work."""

import pytest

from lookonce.sources import Source
from lookonce.video import skipping
from lookonce.video.clock import Sampler
from lookonce.video.frames import Frames
from lookonce.video.reader import read_pictures
from tests.clips import packet_spans
from tests.long_clips import FRAMES, bookmarks_of, long_clip, outcome, read_in_pieces, write_long_clip


def sampled(result, fps):
    given, error = result
    sampler = Sampler(fps)
    return [each for each in given if sampler.takes(each[1]) or bookmarks_of([each])], error


def check(path, rates=(0.07, 1.3)):
    """Returns how many pictures the reader gave at the first rate."""
    whole, counts = outcome(read_pictures(Source("a", str(path)))), []
    for fps in rates:
        result = outcome(read_pictures(Source("a", str(path), fps=fps)))
        assert sampled(result, fps) == sampled(whole, fps)
        counts.append(len(result[0]))
    assert sampled(read_in_pieces(Source("a", str(path), fps=rates[0]))[0], rates[0]) == sampled(whole, rates[0])
    return counts[0]


@pytest.mark.parametrize(
    "name", ["h264.mp4", "h264-open.ts", "hevc-open.mp4", "mpeg2-open.ts", "vp9.webm", "av1.mkv", "mjpeg.avi"]
)
def test_the_same_frames_and_few_others(name):
    assert check(long_clip(name)) < 20


@pytest.mark.parametrize(
    ("name", "times"), [("edit-list.mp4", range(-7, 150)), ("pauses.mkv", [*range(50), *range(330, 600, 3)])]
)
def test_uneven_times(tmp_path, name, times):
    assert check(write_long_clip(tmp_path / name, "h264-open", times)) < 20


@pytest.mark.parametrize("name", ["h264-open.avi", "h264-open.h264", "h264-refresh.ts", "mpeg4.avi"])
def test_frames_that_packets_do_not_foretell_are_all_decoded(name):
    assert check(long_clip(name), [0.9]) > FRAMES * 0.9


def test_a_clock_that_goes_back(tmp_path):
    (tmp_path / "a.ts").write_bytes(long_clip("h264-open.ts").read_bytes() * 2)
    assert FRAMES <= check(tmp_path / "a.ts", [0.9]) < FRAMES * 1.5


def test_a_file_cut_short_ends_as_it_would_unsampled(tmp_path):
    whole = long_clip("h264-open.mkv")
    (tmp_path / "a.mkv").write_bytes(whole.read_bytes()[: packet_spans(whole)[300][0]])
    assert check(tmp_path / "a.mkv", [0.9]) < 150


def test_a_group_too_large_to_hold(monkeypatch):
    monkeypatch.setattr(skipping, "MAX_GROUP_BYTES", 10_000)
    assert check(long_clip("h264.mp4"), [0.9]) == FRAMES


def test_threads(monkeypatch):
    monkeypatch.setattr("lookonce.video.frames._THREADED_PIXELS", 0)
    assert check(long_clip("h264-open.ts"), [0.9]) < 100


@pytest.mark.parametrize(("fps", "most"), [(0.1, 0.1), (2, 0.7)])
def test_unwanted_frames_are_not_decoded(monkeypatch, fps, most):
    decoded = []

    def send(frames, packet, real=Frames._send):
        decoded.extend(more := real(frames, packet))
        return more

    monkeypatch.setattr(Frames, "_send", send)
    given = list(read_pictures(Source("a", str(long_clip("h264.mp4")), fps=fps)))
    assert len(given) <= len(decoded) < most * FRAMES
