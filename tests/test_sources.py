import os

import pytest

from lookonce import Config
from lookonce.errors import UsageError
from lookonce.sources import resolve_sources
from lookonce.urls import without_secrets

FILES = ["a/x.mp4", "a/deep/y.JPG", "b/x.mp4", "b/[1] é 100%d.MOV", "k=v.mp4", "cam1:2.mp4", "c[1]/z.png"]
STRAYS = ["a/notes.txt", "a/._x.mp4", "a/.cache/z.mp4", "b/take.raw"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in FILES + STRAYS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()


def names(*sources):
    return [source.name for source in resolve_sources(Config(sources=list(sources)))]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a", "b"], ["a/x.mp4", "a/deep/y.JPG", "b/[1] é 100%d.MOV", "b/x.mp4"]),
        (["**/x.mp4"], ["a/x.mp4", "b/x.mp4"]),
        (["a/*"], ["a/deep/y.JPG", "a/x.mp4"]),
        (["c[1]/*.png"], ["c[1]/z.png"]),
        (["b/*.raw"], ["b/take.raw"]),
        (["b/[1] é 100%d.MOV", "k=v.mp4", "cam1:2.mp4"], ["b/[1] é 100%d.MOV", "k=v.mp4", "cam1:2.mp4"]),
        (["gate=a/x.mp4", "all=a"], ["gate", "all/x.mp4", "all/deep/y.JPG"]),
        (["a/x.mp4", "a"], ["a/x.mp4", "a/deep/y.JPG"]),
        (["https://me:secret@host.example/v/a.mp4?key=secret"], ["https://host.example/v/a.mp4"]),
    ],
)
def test_names(given, expected):
    assert names(*given) == expected


def test_a_loop_of_links_and_a_name_that_is_not_utf_8(tmp_path):
    (tmp_path / "empty" / "loop").symlink_to(tmp_path / "empty")
    (tmp_path / "empty" / os.fsdecode(b"caf\xe9.mp4")).touch()
    assert names("empty") == names(os.fsdecode(b"empty/caf\xe9.mp4")) == ["empty/caf\\xe9.mp4"]


def test_a_camera_is_named_by_its_host_and_keeps_its_name_when_its_password_changes():
    one, two = names("rtsp://me:secret@cam.example/secret?channel=1", "rtsp://me:secret@cam.example/secret?channel=2")
    assert (one[:-6], two[:-6]) == ("cam.example-", "cam.example-")
    assert names("rtsp://me:other@cam.example/secret?channel=1") == [one]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "no sources given"),
        (["nope.mp4"], "nope.mp4 does not exist"),
        (["*.webm"], r"\*.webm matches no video"),
        (["empty"], "empty holds no video"),
        (["x=a/x.mp4", "x=b/x.mp4"], "two sources are named x"),
        (["ftp://host.example/a.mp4"], "ftp:// is not supported"),
        (["rtsp://me:sec/ret@cam.example/"], "write / \\? # as"),
        (["rtsp:/me:secret@cam.example/"], "does not exist"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(UsageError, match=message) as refusal:
        names(*given)
    assert "sec" not in str(refusal.value)


@pytest.mark.parametrize("password", ["plain", "a@b", "a/b", "a?b", "a#b", "a:b", "a%40b"])
def test_no_password_survives(password):
    assert without_secrets(f"redis://me:{password}@host:1/0?password=x") == "redis://host:1/0"
