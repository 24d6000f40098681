"""A file read on from a bookmark, or in pieces, gives what it gives from its start."""

import msgspec
import numpy as np
import pytest

from lookonce.bookmarks import Bookmark, UnsafeSplitError
from lookonce.errors import BadMediaError
from lookonce.sources import Source
from lookonce.video.playback import Playback
from lookonce.video.reader import read_pictures, read_piece
from tests.clips import packet_spans
from tests.long_clips import (
    FRAMES,
    bookmarks_of,
    long_clip,
    outcome,
    panning,
    read_in_pieces,
    with_sound,
    write_long_clip,
)
from tests.servers import Site, serving
from tests.test_remote_files import listed
from tests.test_video import squeeze

SPLITTABLE = [
    *(f"h264-open.{kind}" for kind in ["mp4", "mkv", "ts", "flv", "avi"]),
    *(f"hevc-open.{kind}" for kind in ["mp4", "ts"]),
    *["h264.mp4", "h264.avi", "mpeg2-open.ts", "mpeg4.avi", "vp9.webm", "av1.mkv", "mjpeg.avi"],
]


def check(path, monkeypatch=None):
    """With `monkeypatch`, resuming must also do without decoding from the start. Returns the pieces redone."""
    source = Source("a", str(path))
    given, error = outcome(read_pictures(source))
    pieces, redone = read_in_pieces(source)
    assert pieces == (given, error)
    if monkeypatch:
        monkeypatch.delattr(Playback, "from_start")
    for bookmark in bookmarks_of(given)[1:]:
        stored = msgspec.json.decode(msgspec.json.encode(bookmark), type=Bookmark)
        assert outcome(read_pictures(source, after=stored)) == (given[bookmark.index + 1 :], error)
    assert len(bookmarks_of(given)) > 2
    return redone


@pytest.mark.parametrize("name", SPLITTABLE)
def test_healthy_files_resume_and_split_with_no_second_try(monkeypatch, name):
    assert next(read_pictures(Source("a", str(long_clip(name))))).duration == pytest.approx(FRAMES / 10, abs=0.5)
    assert check(long_clip(name), monkeypatch) == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("edit-list.mp4", {"times": range(-7, FRAMES)}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("turned.mp4", {"prepare": lambda _, stream: stream.set_display_rotation(90)}),
        ("squeezed.ts", {"prepare": squeeze}),
        ("wraps.ts", {"times": range(954_200, 954_200 + FRAMES)}),
        ("pauses.mkv", {"times": [*range(90), *range(330, 400), *range(420, 900, 3)]}),
    ],
)
def test_awkward_files_do_too(tmp_path, monkeypatch, name, settings):
    assert check(write_long_clip(tmp_path / name, "h264-open", **settings), monkeypatch) == 0


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_that_outlasts_the_video_is_no_damage(tmp_path, monkeypatch, name):
    assert check(with_sound(long_clip("h264.mp4"), tmp_path / name, 50), monkeypatch) == 0


@pytest.mark.parametrize("name", ["h264-open.h264", "hevc-open.hevc"])
def test_formats_that_cannot_be_split_still_resume_without_decoding_the_start(monkeypatch, name):
    assert next(read_pictures(Source("a", str(long_clip(name))))).duration is None
    assert check(long_clip(name), monkeypatch) > 0


def test_recordings_joined_end_to_end(tmp_path, monkeypatch):
    other = write_long_clip(tmp_path / "b.ts", "h264", range(250), lambda index: panning(index)[:48], prepare=squeeze)
    (tmp_path / "a.ts").write_bytes(other.read_bytes() + long_clip("h264-open.ts").read_bytes())
    assert check(tmp_path / "a.ts", monkeypatch) > 0


def test_intra_refresh_has_no_place_to_split():
    source = Source("a", str(long_clip("h264-refresh.ts")))
    given, _ = outcome(read_pictures(source))
    (first,) = bookmarks_of(given)
    with pytest.raises(UnsafeSplitError):
        next(read_piece(source, None, first, 20))


@pytest.mark.parametrize("name", ["h264.mp4", "h264-open.mkv", "h264-open.ts", "h264-open.flv", "h264.avi"])
@pytest.mark.parametrize("start", [50, 500])
def test_a_piece_past_the_last_keyframe_is_empty(name, start):
    source = Source("a", str(long_clip(name)))
    assert list(read_piece(source, None, next(read_pictures(source)).bookmark, start)) == []


def test_a_bookmark_that_does_not_fit_costs_only_time():
    source = Source("a", str(long_clip("h264.mp4")))
    given, _ = outcome(read_pictures(source))
    bookmark = bookmarks_of(given)[2]
    for change in [{"position": bookmark.position + 1}, {"stamp": 1 << 40}, {"checksum": 1}]:
        wrong = msgspec.structs.replace(bookmark, **change)
        assert not wrong.joins(bookmark)
        assert outcome(read_pictures(source, after=wrong)) == (given[bookmark.index + 1 :], None)


def test_a_piece_ends_with_the_damage_that_it_was_told_of(tmp_path):
    whole = long_clip("h264-open.ts")
    (tmp_path / "a.ts").write_bytes(whole.read_bytes()[packet_spans(whole)[4][0] :])
    source = Source("a", str(tmp_path / "a.ts"))
    with pytest.raises(BadMediaError, match="starts between keyframes"):
        list(read_piece(source, None, next(read_pictures(source)).bookmark, 30))
    assert check(tmp_path / "a.ts") == 0


@pytest.mark.parametrize("seed", range(8))
def test_damaged_files(tmp_path, seed):
    name = ["h264-open.mkv", "h264-open.ts", "h264-open.flv", "h264.avi"][seed % 4]
    data, spans, random = (
        bytearray(long_clip(name).read_bytes()),
        packet_spans(long_clip(name)),
        np.random.default_rng(seed),
    )
    packet = random.integers(250, FRAMES - 40)
    start, size = spans[packet]
    if seed % 3 == 0:
        del data[start + random.integers(size) :]
    else:
        stop = start + size if seed % 3 == 1 else spans[packet + random.integers(1, 40)][0]
        data[start:stop] = bytes(stop - start)
    (tmp_path / name).write_bytes(data)
    check(tmp_path / name)


def test_a_keyframe_just_after_a_hole_is_no_bookmark(tmp_path):
    whole = long_clip("h264-open.flv")
    data, spans = bytearray(whole.read_bytes()), packet_spans(whole)
    data[spans[290][0] : spans[319][0]] = bytes(spans[319][0] - spans[290][0])
    (tmp_path / "a.flv").write_bytes(data)
    check(tmp_path / "a.flv")
    given, _ = outcome(read_pictures(Source("a", str(tmp_path / "a.flv"))))
    assert bookmarks_of(given)[3].seconds > 34  # and not the keyframe at 32.2 s


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_file_on_the_web(monkeypatch, has_ranges):
    path = long_clip("h264-open.mkv")
    given, _ = outcome(read_pictures(Source("a", str(path))))
    bookmark = bookmarks_of(given)[3]
    with serving(Site(path.read_bytes(), has_ranges=has_ranges)) as host:
        source = listed(f"http://{host}/a.mkv")
        assert (next(read_pictures(source)).duration is not None) == has_ranges
        assert read_in_pieces(source) == ((given, None), 0 if has_ranges else 4)
        monkeypatch.delattr(Playback, "from_start")
        assert outcome(read_pictures(source, after=bookmark)) == (given[bookmark.index + 1 :], None)
