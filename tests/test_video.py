"""Video as people really have it. Every clip shows the same scene, so the right boxes are known."""

import itertools
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from lookonce.sources import Source
from lookonce.video.annotate import plan_outputs
from lookonce.video.pictures import Converter, Picture
from lookonce.video.reader import read_pictures
from tests.clips import HEIGHT, TENTHS, WIDTH, assert_clean, assert_shows_scene, packet_spans, scene, write_clip


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        *((f"a.{kind}", "libx264", "yuv420p") for kind in ["mp4", "mkv", "ts", "flv", "avi", "h264", "m3u8"]),
        ("a.mp4", "libx264", "yuv420p10le"),
        ("a.mp4", "libx264", "yuv444p"),
        ("a.mp4", "libx265", "yuv420p10le"),
        ("a.hevc", "libx265", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.mkv", "libsvtav1", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.mkv", "ffv1", "yuva420p"),
        ("a.mov", "png", "rgba"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_codecs_and_containers(read, tmp_path, name, codec, pix_fmt):
    assert_clean(read(write_clip(tmp_path / name, codec=codec, pix_fmt=pix_fmt)))


@pytest.mark.parametrize(("degrees", "mirrored"), list(itertools.product([0, 90, 180, 270], [False, True])))
def test_every_turn_and_mirror(read, tmp_path, degrees, mirrored):
    def stored(index):  # what a player turns anticlockwise and then mirrors
        return np.rot90(scene(index)[:, ::-1] if mirrored else scene(index), -degrees // 90)

    path = tmp_path / "a.mp4"
    assert_clean(
        read(write_clip(path, draw=stored, prepare=lambda _, s: s.set_display_rotation(degrees, hflip=mirrored)))
    )


def test_an_oblique_turn_is_refused_rather_than_ignored(read, tmp_path):
    _, end = read(write_clip(tmp_path / "a.mp4", prepare=lambda _, stream: stream.set_display_rotation(30)))
    assert (end["status"], end["error"]) == ("failed", "is rotated by 30 degrees; only multiples of 90 are supported")


def squeeze(_, stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_pixels_that_are_not_square(read, tmp_path, name):
    assert_clean(read(write_clip(tmp_path / name, draw=lambda index: scene(index)[:, ::2], prepare=squeeze)))


def test_pixels_that_are_not_square_in_a_turned_picture(read, tmp_path):
    def prepare(container, stream):
        squeeze(container, stream)
        stream.set_display_rotation(90)

    assert_clean(read(write_clip(tmp_path / "a.mp4", draw=lambda at: np.rot90(scene(at), -1)[:, ::2], prepare=prepare)))


def test_an_odd_size(read, tmp_path):
    path = write_clip(tmp_path / "a.mkv", codec="ffv1", draw=lambda index: scene(index, 321, 193))
    assert_clean(read(path), size=(321, 193))


def test_size_aspect_and_clock_all_change_mid_stream(read, tmp_path):
    first = write_clip(tmp_path / "a.ts", draw=lambda index: scene(index)[:, ::2], prepare=squeeze)
    second = write_clip(tmp_path / "b.ts", draw=lambda index: scene(index, 640, 384))
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames, end = read(tmp_path / "joined.ts")
    assert (end["status"], [frame["pts_s"] for frame in frames]) == ("ok", pytest.approx(TENTHS))
    for frame in frames:
        assert_shows_scene(frame, size=(WIDTH, HEIGHT) if frame["frame"] < 20 else (640, 384))


def test_interlaced_video_gives_one_instant(read, tmp_path):
    def woven(index):
        pixels = scene(index)
        pixels[1::2] = scene(index + 7)[1::2]
        return pixels

    options = {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    assert_clean(read(write_clip(tmp_path / "a.ts", pix_fmt="yuv444p", draw=woven, options=options)))


@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1), ("BT2020", 9)])
@pytest.mark.parametrize(("levels", "levels_tag"), [("MPEG", 1), ("JPEG", 2)])
@pytest.mark.parametrize("interlaced", [False, True])
def test_colours_come_back_as_they_went_in(tmp_path, matrix, tag, levels, levels_tag, interlaced):
    def prepare(_, stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, levels_tag

    colour = np.full((64, 64, 3), (30, 220, 70), np.uint8)
    convert = {"dst_colorspace": matrix, "dst_color_range": levels}
    options = {"x264-params": "tff=1"} if interlaced else {}
    path = write_clip(tmp_path / "a.mkv", 1, draw=lambda _: colour, prepare=prepare, convert=convert, options=options)
    (picture,) = read_pictures(Source("a", str(path)))
    assert Converter().rgb(picture, 32, 32)[16, 16].tolist() == pytest.approx([30, 220, 70], abs=5)


@pytest.mark.parametrize("size", [(1, 1), (33, 20), (47, 31), (64, 37), (201, 120)])
@pytest.mark.parametrize(("pix_fmt", "levels"), [("yuv420p", "MPEG"), ("yuv420p", "JPEG"), ("yuvj420p", "JPEG")])
def test_shrinking_keeps_colours_up_to_the_edges(size, pix_fmt, levels):
    across, down = np.meshgrid(np.linspace(90, 170, WIDTH), np.linspace(30, 60, HEIGHT))
    image = Image.fromarray(np.dstack([across, down, 250 - across]).astype(np.uint8))
    frame = av.VideoFrame.from_image(image).reformat(format=pix_fmt, dst_colorspace="ITU709", dst_color_range=levels)
    shrunk = Converter().rgb(Picture(frame), *size).astype(float)
    assert np.abs(shrunk - image.resize(size, Image.BOX)).max() <= 7


def test_grey_video(tmp_path):
    path = write_clip(tmp_path / "a.mkv", 1, "ffv1", "gray", lambda _: np.full((64, 64, 3), 200, np.uint8))
    (picture,) = read_pictures(Source("a", str(path)))
    assert Converter().rgb(picture, 32, 32)[16, 16].tolist() == pytest.approx([200] * 3, abs=2)


def test_a_variable_rate_keeps_its_times_and_is_sampled_by_them(read, tmp_path):
    path = write_clip(tmp_path / "a.mp4", times=[0, 1, 2, 3, 12, 13, 200, 201])
    assert [frame["pts_s"] for frame in read(path)[0]] == [0, 0.1, 0.2, 0.3, 1.2, 1.3, 20, 20.1]
    frames, end = read(path, fps=1)
    assert ([frame["frame"] for frame in frames], end["frames"], end["status"]) == ([0, 4, 6], 3, "ok")


@pytest.mark.parametrize(("fps", "expected"), [(5, range(0, 20, 2)), (3, [0, 4, 7, 10, 14, 17]), (30, range(20))])
def test_sampling_and_resuming_it(read, clip, fps, expected):
    frames, _ = read(clip, fps)
    assert [frame["frame"] for frame in frames] == list(expected)
    assert read(clip, fps, seq=4)[0] == frames[4:]


@pytest.mark.parametrize("start", [50, 954_425])  # MPEG-TS's clock wraps at 95,443.7 s
def test_time_starts_at_zero_and_survives_a_wrap(read, tmp_path, start):
    assert_clean(read(write_clip(tmp_path / "a.ts", times=range(start, start + 20))))


def test_an_edit_list_hides_its_frames_and_is_no_damage(read, tmp_path):
    frames, end = read(write_clip(tmp_path / "a.mp4", times=range(-6, 14)))
    assert (end["status"], [frame["pts_s"] for frame in frames]) == ("ok", pytest.approx(TENTHS[:14]))
    assert_shows_scene(frames[0], index=6)


def test_cover_art_a_latin_1_tag_and_longer_sound(read, clip, tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(str(clip)) as source, av.open(str(path), "w", metadata_encoding="latin-1") as target:
        target.metadata["title"] = "café"
        cover = target.add_stream("mjpeg", 10, width=64, height=64, pix_fmt="yuvj420p")
        video, sound = target.add_stream_from_template(source.streams.video[0]), target.add_stream("pcm_s16le", 8000)
        target.mux([*cover.encode(av.VideoFrame(64, 64, "yuvj420p")), *cover.encode(None)])
        silence = av.AudioFrame("s16", "stereo", 5 * 8000)
        silence.sample_rate, silence.pts = 8000, 0
        target.mux(sound.encode(silence))
        for packet in list(source.demux())[:-1]:
            packet.stream = video
            target.mux(packet)
    assert_clean(read(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
@pytest.mark.parametrize("between_packets", [False, True])
def test_a_file_cut_short_gives_what_it_has(read, tmp_path, name, between_packets):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_clip(tmp_path / name, options={"bf": "0"}, container_options=options)
    start, size = packet_spans(path)[12]
    path.write_bytes(path.read_bytes()[: start + (0 if between_packets else size // 2)])
    frames, end = read(path)
    assert (end["status"], "cut short" in end["error"], len(frames) in (12, 13)) == ("partial", True, True)
    for frame in frames[:12]:
        assert_shows_scene(frame)


@pytest.mark.parametrize(("size", "bad"), [((WIDTH, HEIGHT), 5), ((2240, 1344), 5), ((2240, 1344), 18)])
def test_a_damaged_packet_costs_only_its_own_frame(read, tmp_path, size, bad):
    options = {"g": "1", "preset": "ultrafast"}
    path = write_clip(tmp_path / "a.mp4", draw=lambda index: scene(index, *size), options=options)
    start, length = packet_spans(path)[bad]
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * length + data[start + length :])
    frames, end = read(path)
    assert (end["status"], "does not decode" in end["error"]) == ("partial", True)
    assert [frame["pts_s"] for frame in frames] == TENTHS[:bad] + TENTHS[bad + 1 : 20]
    assert_shows_scene(frames[-1], 19, size)


def test_joining_between_keyframes(read, tmp_path):
    path = write_clip(tmp_path / "a.ts", options={"bf": "0", "sc_threshold": "0"})
    path.write_bytes(path.read_bytes()[packet_spans(path)[4][0] :])
    frames, end = read(path)
    assert (end["status"], end["error"]) == ("partial", "starts between keyframes, so its first frames do not decode")
    assert [frame["pts_s"] for frame in frames] == TENTHS[:10]
    assert_shows_scene(frames[0], index=10)


@pytest.mark.parametrize("content", [b"", b"not a video", bytes(range(256)) * 99])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264", "a.jpg", "a.txt"])
def test_what_is_no_video_fails_with_a_cause(read, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    frames, end = read(tmp_path / name)
    assert (frames, end["status"], bool(end["error"])) == ([], "failed", True)


@pytest.mark.parametrize("seed", range(24))
def test_mangled_video_always_ends(read, tmp_path, seed):
    path = write_clip(tmp_path / f"a.{['mp4', 'mkv', 'ts', 'avi'][seed % 4]}")
    data, random = np.fromfile(path, np.uint8), np.random.default_rng(seed)
    data[random.integers(0, len(data), seed + 1)] = random.integers(0, 256, seed + 1)
    data.tofile(path)
    frames, end = read(path)
    times = [frame["pts_s"] for frame in frames]
    assert (end["frames"], times) == (len(frames), sorted(times))


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.mp4", "a.ts"])
def test_a_stretch_that_the_demuxer_skips_is_reported(read, tmp_path, name):
    def grainy(index):  # so that packets have a realistic size
        return scene(index) ^ np.random.default_rng(index).integers(0, 16, (HEIGHT, WIDTH, 1), np.uint8)

    fragmented = {"movflags": "frag_keyframe+empty_moov"} if name == "a.mp4" else {}
    path = write_clip(tmp_path / name, 60, draw=grainy, options={"bf": "0"}, container_options=fragmented)
    data, spans = path.read_bytes(), packet_spans(path)
    start, stop = spans[15][0] - 188 * (name != "a.ts"), spans[34][0]
    path.write_bytes(data[:start] + bytes(stop - start) + data[stop:])
    frames, end = read(path)
    assert (end["status"], 14 <= len(frames) < 60) == ("partial", True)


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.mp4", "a.ts", "a.avi"])
def test_pauses_are_no_damage(read, tmp_path, name):
    times = [*range(10), *range(30, 35), *range(60, 65)]
    frames, end = read(write_clip(tmp_path / name, times=times, options={"bf": "0"}))
    assert (end["status"], [frame["pts_s"] for frame in frames]) == ("ok", [time / 10 for time in times])


def test_an_avi_that_was_written_to_a_pipe(read, tmp_path):
    with (tmp_path / "a.avi").open("wb") as file:
        write_clip(SimpleNamespace(write=file.write), codec="mpeg4", format="avi")
    assert_clean(read(tmp_path / "a.avi"))


@pytest.mark.parametrize(("tag", "error"), [(10, None), (8, "uses the YCgCo colour matrix, which is not supported")])
def test_rare_colour_matrices(read, tmp_path, tag, error):
    path = write_clip(tmp_path / "a.mp4", prepare=lambda _, stream: setattr(stream.codec_context, "colorspace", tag))
    assert read(path)[1]["error"] == error


def test_16k_video_is_read_and_anything_past_the_limit_is_refused_from_its_header(read, tmp_path):
    for width, height in [(15360, 8640), (16000, 16000)]:
        with (tmp_path / "a.y4m").open("wb") as file:
            file.write(f"YUV4MPEG2 W{width} H{height} F1:1 Cmono\nFRAME\n".encode())
            file.truncate(file.tell() + width * height)
        frames, end = read(tmp_path / "a.y4m")
        if width == 15360:
            assert (end["status"], frames[0]["width"]) == ("ok", width)
    assert (end["status"], "over the limit of 250,000,000 pixels" in end["error"]) == ("failed", True)


def test_a_webcam_that_is_unplugged_can_still_be_annotated(tmp_path):
    assert plan_outputs(tmp_path, [Source("door", "/dev/video999", live=True)]) == {"door": tmp_path / "door.mp4"}
