"""The live view: who may read it, what it costs, and the page itself in Chromium."""

import base64
import shutil
import signal
import socket
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from lookonce.config import MetricsConfig
from lookonce.events import End, Frame
from lookonce.metrics import Tally
from lookonce.sources import Rules
from lookonce.video.images import picture_from_array
from lookonce.video.previews import Previews
from lookonce_workers.web import Health, board, serve
from lookonce_workers.web.access import refusal
from tests.clips import scene
from tests.commands import Background
from tests.servers import camera_handler, free_port, serving, wait_until

TOKEN = "correct horse é"
BASIC = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()


def status(address, path, headers, body=None):
    connection = HTTPConnection(address.removeprefix("http://"), timeout=10)
    connection.request("POST" if path == "/state" else "GET", path, body, headers)
    return connection.getresponse().status


@contextmanager
def view(**settings):
    tally = Tally()
    shown = board.Board("main", tally)
    shown.reset_camera("gate")
    with serve(MetricsConfig(port=0, **settings), tally, Health(), shown) as address:
        yield address, shown


def test_on_loopback_only_the_page_itself_may_read_it():
    with view() as (address, _):
        for headers in ({}, {"Origin": address, "Sec-Fetch-Site": "same-origin"}, {"Host": "localhost:8000"}):
            assert status(address, "/state", headers) == 200
        for headers in (
            {"Origin": "https://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
            {"Host": "site.example", "Origin": "http://site.example"},
            {"Host": "127.0.0.1.site.example"},
        ):
            assert status(address, "/state", headers) == 403
        assert status(address, "/", {"Sec-Fetch-Site": "cross-site"}) == 200
        assert status(address, "/state", {}, "[1") == 400


def test_a_token_is_needed_if_there_is_one_and_beyond_loopback_there_must_be():
    with view(view_token=TOKEN) as (address, _):
        for path in ("/", "/view.js", "/state"):
            assert [status(address, path, {"Authorization": given}) for given in ("", "Bearer x", "Basic é")] == [
                401
            ] * 3
            assert status(address, path, {"Authorization": BASIC, "Host": "cameras.example"}) == 200
        assert status(address, "/state", {"Authorization": f"Bearer {TOKEN}".encode()}) == 200
        assert status(address, "/state", {"Authorization": BASIC, "Origin": "https://site.example"}) == 403
        assert status(address, "/metrics", {}) == 200
    for listening_on in ("0.0.0.0", "::", "192.0.2.1"):
        assert "until LOOKONCE_VIEW_TOKEN is set" in refusal({"Host": "localhost"}, listening_on, None, True)[1]


def test_nothing_is_kept_or_drawn_unless_it_is_watched(monkeypatch):
    previews, shown = Previews(), board.Board("main", Tally())
    for name in ("gate", "yard"):
        shown.reset_camera(name)
    shown.state()
    assert (shown.watched(), previews.wants("gate")) == ([], False)
    assert shown.pictures({"gate": 0, "unknown": 0}) == {}
    previews.exchange(shown.watched())
    assert [previews.wants(name) for name in ("gate", "gate", "yard")] == [True, False, False]
    previews.offer(Frame(source="gate", frame=0, pts_s=0, width=320, height=192), picture_from_array(scene()), None)
    shown.update({}, [], wait_until(lambda: previews.exchange(["gate"])))

    monkeypatch.setattr(board, "_WATCH_SECONDS", 0)
    number, jpeg = shown.pictures({"gate": 0})["gate"]
    assert jpeg.startswith(b"\xff\xd8")
    assert (shown.pictures({"gate": number}), shown.watched(), shown.pictures({"gate": 0})) == ({}, [], {})


def test_a_watched_camera_is_drawn_with_its_zones_as_they_are_now():
    def drawn(previews, rules):
        previews.exchange(["gate"])
        frame = Frame(source="gate", frame=0, pts_s=0, width=320, height=192)
        previews.offer(frame, picture_from_array(scene()), rules)
        return wait_until(lambda: previews.exchange(["gate"]))

    previews, edited = Previews(), Rules(zones={"porch": ((0.1, 0.1), (0.9, 0.1), (0.5, 0.9))})
    assert drawn(previews, None) != drawn(previews, edited) == drawn(Previews(), edited)


def test_a_viewer_who_never_reads_holds_up_no_one_and_a_large_job_has_few_tiles():
    with view() as (address, shown), socket.create_connection(address.removeprefix("http://").split(":")) as stuck:
        shown.update({}, [End(source=str(at), frames=1, status="ok") for at in range(5000)], {"gate": bytes(20 << 20)})
        stuck.sendall(b'POST /state HTTP/1.0\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n{"gate":0}')
        assert wait_until(shown.watched) == ["gate"]
        shown.update({"f": (1, 0.5)}, [], {})
        assert status(address, "/state", {}) == 200
        assert [tile.name for tile in shown.tiles()] == ["gate", "f", *map(str, range(4999, 4991, -1))]


@contextmanager
def chromium_page(**options):
    """In a browser that can look up no name, so that it reaches nothing but loopback."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser.new_page(**options)


def test_the_page_shows_a_real_job(model, long_clip, tmp_path, redis_server, monkeypatch):
    odd_name = "<img src=x onerror=alert(1)>.h264"
    (tmp_path / "clips").mkdir()
    shutil.copy(long_clip, tmp_path / "clips" / odd_name)
    monkeypatch.setenv("LOOKONCE_VIEW_TOKEN", TOKEN)
    credentials = {"username": "me", "password": TOKEN}
    with (
        chromium_page(http_credentials=credentials, viewport={"width": 1400, "height": 900}) as page,
        serving(camera_handler(20)) as host,
    ):
        cameras = {"gate": host, "yard": f"127.0.0.1:{free_port()}"}
        tables = [
            f'[sources.{name}]\nurl = "http://{at}/"\nlive = true\ntrack = true\n' for name, at in cameras.items()
        ]
        (tmp_path / "job.toml").write_text("".join(tables) + '[sources.clips]\nurl = "clips"')
        with Background("run", "--config", tmp_path / "job.toml", "--model", model, "--redis", redis_server.url) as job:
            requests, errors = [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            wait_until(lambda: "gate is up" in job.stderr)
            page.set_default_timeout(90_000)
            page.goto(job.address)
            gate, yard, clip = (page.locator("article", has_text=name) for name in ("gate", "yard", odd_name))
            for tile, selector, text in (
                (gate, ".state", "up"),
                (gate, ".rate", "fps"),
                (gate, ".latency", "ms"),
                (yard, ".error", "refused"),
                (clip, ".last", "%"),
            ):
                tile.locator(selector, has_text=text).wait_for()
            gate.locator("canvas").wait_for()
            blue = gate.locator("canvas").evaluate("it => [...it.getContext('2d').getImageData(272, 134, 1, 1).data]")
            assert blue == pytest.approx([0, 0, 255, 255], abs=25)
            assert clip.locator("h2").text_content() == f"clips/{odd_name}"
            assert "1 of 2 cameras up" in page.locator("#summary").text_content()
            assert (page.locator("img").count(), errors) == (0, [])
            assert all(url.startswith(job.address) for url in requests)
            job.process.send_signal(signal.SIGTERM)
            page.locator("#summary", has_text="has ended").wait_for()
            assert TOKEN not in job.stderr
