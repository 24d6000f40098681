import os
from urllib.parse import unquote, urlsplit

import pytest

from lookonce import Config
from lookonce.config_file import load_config
from lookonce.errors import UsageError
from lookonce.sources import resolve_sources
from lookonce.urls import without_secrets
from tests.servers import file_handler, serving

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
    ],
)
def test_names(given, expected):
    assert names(*given) == expected


def test_a_url_is_named_without_its_secrets_and_is_checked(tmp_path):
    with serving(file_handler(tmp_path)) as host:
        assert names(f"http://me:secret@{host}/a/x.mp4?key=secret") == [f"http://{host}/a/x.mp4"]
        with pytest.raises(UsageError, match=f"^source http://{host}/nope.mp4 answered with HTTP status 404$"):
            names("a", f"http://me:secret@{host}/nope.mp4?key=secret")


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
        (["rtsp://me:secret@cam.example:port/"], "no valid host and port"),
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


@pytest.mark.parametrize(
    ("typed", "password"),
    [
        ("plain", "plain"),
        ("already%40escaped", "already@escaped"),
        ("100%", "100%"),
        *((password, password) for password in ["a@b", "a:b", "a/b", "a#b", "a?b", "12#4", "[a] b", "@:/#?%41"]),
    ],
)
def test_a_password_may_be_typed_as_it_is(typed, password):
    (source,) = resolve_sources(Config(sources=[f"rtsp://me:{typed}@cam.example:554/live?channel=1"]))
    parts = urlsplit(source.location)
    assert (parts.username, unquote(parts.password), parts.hostname) == ("me", password, "cam.example")
    assert source.name == resolve_sources(Config(sources=["rtsp://cam.example:554/live?channel=1"]))[0].name


@pytest.mark.parametrize(
    "url", ["rtsp://me:12/hunter2@cam/", "rtsp://me:a@b/hunter2@cam/", "rtsp://me:hunter2@cam/?a=b@c"]
)
def test_an_ambiguous_password_is_refused_and_not_shown(url):
    with pytest.raises(UsageError, match="may or may not end a password") as refusal:
        resolve_sources(Config(sources=[url]))
    assert "hunter2" not in f"{refusal.value} {without_secrets(url)}"


def test_a_variable_in_a_password_is_taken_literally(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "12/%41@b")
    monkeypatch.setenv("PLACE", "cam:554/a")
    (tmp_path / "job.toml").write_text('[sources.a]\nurl = "rtsp://me:${SECRET}@${PLACE}"')
    assert resolve_sources(load_config(tmp_path / "job.toml"))[0].location == "rtsp://me:12%2F%2541%40b@cam:554/a"
