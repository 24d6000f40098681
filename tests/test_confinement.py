"""A source can make lookonce open only what the user meant, and a network fault is not a bad file."""

import shutil
import ssl
import subprocess

import pytest
from PIL import Image

from lookonce import downloads
from tests.clips import assert_clean, packet_spans, scene, write_clip
from tests.servers import file_handler, free_port, serving

PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_PAUSES", (0, 0))


@pytest.fixture
def uploads(tmp_path):
    """A folder of files from elsewhere, beside a private video."""
    write_clip(tmp_path / "private.ts")
    (tmp_path / "uploads").mkdir()
    return tmp_path / "uploads"


@pytest.mark.parametrize("target", ["../private.ts", "{root}/private.ts", "file:{root}/private.ts", "link.ts"])
def test_a_local_playlist_stays_in_its_folder(read, uploads, target):
    (uploads / "link.ts").symlink_to(uploads.parent / "private.ts")
    (uploads / "a.m3u8").write_text(PLAYLIST.format(target.format(root=uploads.parent)))
    frames, end = read(uploads / "a.m3u8")
    assert (frames, end["status"]) == ([], "failed")


def test_a_local_playlist_makes_no_request(read, uploads):
    with serving(file_handler(uploads.parent, requests := [])) as host:
        (uploads / "a.m3u8").write_text(PLAYLIST.format(f"http://{host}/private.ts"))
        assert (read(uploads / "a.m3u8")[1]["status"], requests) == ("failed", [])


def test_a_remote_playlist_opens_no_local_file(read, uploads):
    (uploads / "a.m3u8").write_text(PLAYLIST.format(f"file://{uploads.parent}/private.ts"))
    with serving(file_handler(uploads)) as host:
        assert read(f"http://{host}/a.m3u8")[0] == []


@pytest.mark.parametrize("content", ["ffconcat version 1.0\nfile other.ts\n", PLAYLIST.format("other.ts")])
def test_a_list_disguised_as_video_opens_nothing(read, uploads, content):
    write_clip(uploads / "other.ts")
    (uploads / "a.mp4").write_text(content)
    with serving(file_handler(uploads, requests := [])) as host:
        for frames, end in (read(uploads / "a.mp4"), read(f"http://{host}/a.mp4")):
            assert (frames, end["status"]) == ([], "failed")
    assert set(requests) == {"/a.mp4"}


@pytest.mark.parametrize(("missing", "cause"), [(1, "lacks its segment a1.ts"), (2, "lacks its segment a2.ts")])
def test_a_missing_segment_makes_a_playlist_partial(read, tmp_path, missing, cause):
    write_clip(tmp_path / "a.m3u8", 30, options={"sc_threshold": "0"}, container_options={"hls_time": "1"})
    (tmp_path / f"a{missing}.ts").unlink()
    frames, end = read(tmp_path / "a.m3u8")
    assert (len(frames), end["status"], end["error"][: len(cause)]) == (20, "partial", cause)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.m3u8"])
def test_http(read, tmp_path, name):
    write_clip(tmp_path / name)
    with serving(file_handler(tmp_path)) as host:
        assert_clean(read(f"http://{host}/{name}?token=1"))


def test_a_server_that_stops_sending_segments_leaves_the_playlist_unfinished(read, tmp_path):
    write_clip(tmp_path / "a.m3u8", 30, options={"sc_threshold": "0"}, container_options={"hls_time": "1"})
    (tmp_path / "a2.ts").unlink()
    with serving(file_handler(tmp_path)) as host:
        frames, cause = read(f"http://{host}/a.m3u8")
    assert (len(frames) <= 20, cause) == (True, "is cut short at 2.0 s")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_lost_connection_leaves_a_file_without_an_end(read, tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_clip(tmp_path / name, 200, container_options=options)
    whole = read(path)[0]
    with serving(file_handler(tmp_path, cut_after=packet_spans(path)[150][0] + 9)) as host:
        frames, cause = read(f"http://user:hunter2@{host}/{name}")
    assert isinstance(cause, str)
    assert "hunter2" not in cause
    assert frames == whole[: len(frames)]


def test_an_unreachable_server_leaves_a_file_without_an_end(read):
    assert read(f"http://user:hunter2@127.0.0.1:{free_port()}/a.mp4") == ([], "cannot be read: Connection refused")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates_are_verified(read, tmp_path, monkeypatch):
    write_clip(tmp_path / "a.mkv")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:localhost"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(file_handler(tmp_path), tls=tls) as host:
        url = f"https://localhost:{host.partition(':')[2]}/a.mkv"
        assert read(url)[0] == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert_clean(read(url))
        assert read(f"https://{host}/a.mkv")[0] == []  # a trusted certificate, but for another name


def test_a_hole_in_a_remote_playlist_makes_it_partial(read, tmp_path):
    write_clip(tmp_path / "a.m3u8", 30, options={"sc_threshold": "0"}, container_options={"hls_time": "1"})
    (tmp_path / "a1.ts").unlink()
    with serving(file_handler(tmp_path)) as host:
        frames, end = read(f"http://{host}/a.m3u8")
    assert (len(frames), end["status"], end["error"][:23]) == (20, "partial", "lacks 1.0 s after 1.0 s")


def test_a_playlist_with_no_end_marker(read, tmp_path):
    options = {"hls_time": "1", "hls_list_size": "0", "hls_flags": "omit_endlist"}
    frames, end = read(write_clip(tmp_path / "a.m3u8", 60, container_options=options))
    assert (len(frames), end["status"], "no end marker" in end["error"]) == (60, "partial", True)
    with serving(file_handler(tmp_path)) as host:
        assert "pass --live" in read(f"http://{host}/a.m3u8")[1]["error"]


def test_a_playlist_with_pauses_and_a_byte_order_mark_in_an_oddly_named_folder(read, tmp_path):
    (tmp_path / "plain").mkdir()
    write_clip(tmp_path / "plain" / "a.m3u8", times=[*range(10), *range(30, 40)], container_options={"hls_time": "1"})
    playlist = (tmp_path / "plain").rename(tmp_path / "odd #1?") / "a.m3u8"
    playlist.write_text("\ufeff" + playlist.read_text())
    frames, end = read(playlist)
    assert (end["status"], len(frames), frames[10]["pts_s"]) == ("ok", 20, 3)


def test_a_damaged_file_on_a_sound_server_ends_as_it_would_on_disk(read, tmp_path):
    video, image = write_clip(tmp_path / "a.mkv"), tmp_path / "a.jpg"
    Image.fromarray(scene()).save(image)
    for path in (video, image):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    (tmp_path / "a.mp4").write_text("<html>Sign in</html>")
    Image.fromarray(scene()).save(tmp_path / "a.tiff")
    with serving(file_handler(tmp_path)) as host:
        for name, status in {"a.mkv": "partial", "a.jpg": "failed", "a.mp4": "failed", "a.tiff": "ok"}.items():
            frames, end = read(f"http://{host}/{name}?key=1")
            assert (frames, end["status"]) == (read(tmp_path / name)[0], status)
