"""Files in S3 and on web servers read as they would on disk, or are unfinished."""

import base64
import gzip
import os
import random
import shutil
import ssl
import subprocess
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from PIL import Image

from lookonce import Config, downloads, remote_file, s3
from lookonce.downloads import Address
from lookonce.errors import UnfinishedError, UsageError
from lookonce.remote_file import BLOCK_BYTES, RemoteFile
from lookonce.sources import resolve_sources
from lookonce.video.images import read_image
from lookonce.video.opening import open_container, reads_reliably
from lookonce.video.reader import read_pictures
from tests.clips import scene, write_clip
from tests.object_store import bucket as bucket
from tests.servers import Site, file_handler, serving

NOISE = random.Random(0).randbytes(6_000_001)
NAMES = ["a.mp4", "a.mkv", "a.ts", "a.avi"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_PAUSES", (0, 0))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A clip of many blocks."""
    folder = tmp_path_factory.mktemp("noisy")

    def draw(index):
        return np.random.default_rng(index).integers(0, 256, (96, 128, 3), np.uint8)

    return cache(lambda name: write_clip(folder / name, 60, draw=draw, options={"preset": "ultrafast"}))


def listed(location, **settings):
    (source,) = resolve_sources(Config(sources={"clip": {"url": location, **settings}}))
    return source


def pictures(source, found=None):
    found = [] if found is None else found
    for picture in read_pictures(source):
        found.append((picture.pts_s, picture.frame.to_ndarray().tobytes()))
    return found


def rest_of(file):
    with closing(file):
        return b"".join(iter(lambda: file.read(10_000), b""))


@pytest.mark.parametrize("manners", [{}, {"has_ranges": False}, {"cut_after": 100_000}])
def test_reads_and_seeks_match_the_bytes(manners):
    chance = random.Random(1)
    with serving(Site(NOISE, **manners)) as host, closing(RemoteFile(Address(f"http://{host}/a"))) as file:
        file.read(1)
        for _ in range(60):
            at = chance.choice([chance.randrange(len(NOISE)), file.tell() + chance.randrange(500_000), len(NOISE) - 1])
            assert file.seek(at - len(NOISE), os.SEEK_END) == at
            content = file.read(chance.randrange(1, 2 * BLOCK_BYTES))
            assert (content, bool(content)) == (NOISE[at : at + len(content)], at < len(NOISE))


def test_only_a_far_seek_makes_a_request():
    with serving(site := Site(NOISE)) as host, closing(RemoteFile(Address(f"http://{host}/a"))) as file:
        for at in (0, 500_000, 10, 180 * BLOCK_BYTES, 600_000, 180 * BLOCK_BYTES + 50_000, 2_000_000):
            file.seek(at)
            assert file.read(5) == NOISE[at : at + 5]
    assert site.requests == [0, 180 * BLOCK_BYTES]


def test_a_broken_connection_is_taken_up_at_the_block_where_it_broke():
    with serving(site := Site(NOISE, cut_after=60 * BLOCK_BYTES + 5, statuses=[503, 429])) as host:
        assert rest_of(RemoteFile(Address(f"http://{host}/a"))) == NOISE
    assert site.requests == [blocks * BLOCK_BYTES for blocks in (0, 0, 0, 60, 120, 180)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "manners", [{"cut_after": 70_000}, {"has_ranges": False}, {"has_ranges": False, "states_size": False}], ids=str
)
def test_a_video_is_the_same_from_any_server(noisy, monkeypatch, name, manners):
    monkeypatch.setattr(remote_file, "_KEPT_BLOCKS", 2)
    with serving(Site(noisy(name).read_bytes(), **manners)) as host:
        source = listed(f"http://{host}/{name}")
        assert (reads_reliably(source), source.has_ranges) == (True, "has_ranges" not in manners)
        assert pictures(source) == pictures(listed(noisy(name)))


@pytest.mark.parametrize("name", NAMES)
def test_a_video_is_the_same_from_s3(noisy, bucket, monkeypatch, name):
    monkeypatch.setattr(remote_file, "_KEPT_BLOCKS", 2)
    source = listed(bucket.put(f"x?y#z %41@/{name}", noisy(name).read_bytes()))
    assert pictures(source) == pictures(listed(noisy(name)))


@pytest.mark.parametrize("name", NAMES)
def test_opening_and_seeking_take_few_requests(noisy, monkeypatch, name):
    monkeypatch.setattr(remote_file, "_SKIPPED_BLOCKS", 1)
    site = Site(noisy(name).read_bytes())
    with serving(site) as host, open_container(listed(f"http://{host}/{name}"), None) as container:
        container.seek(4_000_000)
        packet = next(container.demux())
        assert packet.dts * packet.time_base > 2.5
    assert len(site.requests) <= 4  # the check, the head, the index, the place


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [0, 0.7, 0.9999])
def test_a_lasting_fault_is_neither_an_end_nor_damage_and_prints_nothing(noisy, capfd, name, share):
    content, found, whole = noisy(name).read_bytes(), [], pictures(listed(noisy(name)))
    with serving(site := Site(content)) as host:
        source = listed(f"http://me:hunter2@{host}/{name}?key=hunter2")
        site.lost_from = int(len(content) * share)
        with pytest.raises(UnfinishedError, match=r"^cannot be read: IncompleteRead$"):
            pictures(source, found)
        assert (found, capfd.readouterr().err) == (whole[: len(found)], "")
        site.lost_from = None
        assert pictures(source) == whole


def test_a_file_that_changes_is_never_mixed():
    with serving(site := Site(NOISE, cut_after=2 * BLOCK_BYTES)) as host:
        source, file = listed(f"http://{host}/a.mp4"), RemoteFile(Address(f"http://{host}/a.mp4"))
        file.read(1)
        site.content = NOISE[::-1]
        for attempt in (lambda: rest_of(file), lambda: pictures(source)):
            with pytest.raises(UnfinishedError, match="has changed since the job listed it"):
                attempt()


def test_an_object_that_changes_or_goes_is_unfinished(bucket):
    video, image = listed(bucket.put("a.mp4", b"first")), listed(bucket.put("a.png", b"first"))
    bucket.put("a.mp4", b"other"), bucket.put("a.png", b"other")
    for attempt in (lambda: pictures(video), lambda: read_image(image)):
        with pytest.raises(UnfinishedError, match=r"^has changed since the job listed it$"):
            attempt()
    s3.client().delete_object(Bucket=bucket.name, Key="a.mp4")
    with pytest.raises(UnfinishedError, match=r"^does not exist$"):
        pictures(video)


def test_an_empty_object_fails_and_an_image_is_read(read, bucket, tmp_path):
    Image.fromarray(scene()).save(tmp_path / "a.png")
    assert read(bucket.put("a?.png", (tmp_path / "a.png").read_bytes())) == read(tmp_path / "a.png")
    assert read(bucket.put("a.mp4", b""))[1]["status"] == "failed"
    with serving(Site(b"")) as host:
        assert listed(f"http://{host}/a.mp4").size == 0


def test_a_server_that_compresses_unasked():
    with serving(Site(gzip.compress(NOISE[:100_000]), headers={"Content-Encoding": "gzip"})) as host:
        source = listed(f"http://{host}/a.mp4")
        assert rest_of(RemoteFile(source.address, source.size, source.version)) == NOISE[:100_000]


@pytest.mark.parametrize(
    ("challenge", "expected"),
    [("Basic", "Basic " + base64.b64encode("me:é€@x".encode()).decode()), ('Digest realm="r", nonce="n"', "Digest ")],
)
def test_credentials_in_a_url(challenge, expected):
    site = Site(b"abc", headers={"WWW-Authenticate": challenge}, authorizes=lambda header: header.startswith(expected))
    with serving(site) as host:
        assert rest_of(RemoteFile(listed(f"http://me:é€@x@{host}/a.mp4").address)) == b"abc"
        with pytest.raises(UsageError, match="HTTP status 401"):
            listed(f"http://{host}/a.mp4")
    assert {header.partition(" ")[0] for header in site.authorizations} == {"", challenge.split()[0]}


def test_a_playlist_is_known_by_its_type(tmp_path):
    playlist = write_clip(tmp_path / "a.m3u8")
    with serving(file_handler(tmp_path)) as segments:
        content = playlist.read_text().replace("a0.ts", f"http://{segments}/a0.ts").encode()
        with serving(Site(content, headers={"Content-Type": "application/vnd.apple.mpegurl"})) as host:
            source = listed(f"http://{host}/play?id=1")
            assert (reads_reliably(source), len(pictures(source))) == (False, 20)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_source_with_its_own_certificate(noisy, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=nvr"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:nvr"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(Site(noisy("a.mkv").read_bytes()), tls=tls) as host:
        url, trust = f"https://{host}/a.mkv", {"certificate": tmp_path / "cert", "certificate_name": "nvr"}
        assert len(pictures(listed(url, **trust))) == 60
        for lacking in ({"certificate": None}, {"certificate_name": None}, {"certificate_name": "other"}):
            with pytest.raises(UsageError, match="failed TLS"):
                listed(url, **trust | lacking)
