"""Every kind of camera in one job, from a real server, with the troubles that cameras have."""

import re
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import streaming
from tests.clips import assert_shows_scene, scene, write_clip
from tests.commands import Background, lookonce, of_source, stored_events
from tests.servers import free_port, wait_until
from tests.streaming import MARKER, PASSWORD, media_server, sending
from tests.test_run import samples

pytestmark = pytest.mark.skipif(not streaming.AVAILABLE, reason="needs mediamtx and ffmpeg")
CAMERA_LIKE = {"g": "5", "bf": "0", "tune": "zerolatency"}


def shows_a_scene(frame, size=(320, 192)):
    red = next(found["box"] for found in frame["detections"] if found["label"] == "red")
    assert_shows_scene(frame, round(((red[0] + red[2]) / 2 * 320 / size[0] - 40) / 8), size)
    return True


def test_every_protocol_and_each_cameras_trouble_stays_its_own(model, tmp_path, redis_server, monkeypatch):
    clip = write_clip(tmp_path / "clip.mp4", options=CAMERA_LIKE)
    larger = write_clip(tmp_path / "larger.mp4", draw=lambda index: scene(index, 640, 384), options=CAMERA_LIKE)
    monkeypatch.setenv("PASSWORD", PASSWORD)

    def events(source, kind="frame"):
        return [
            event for event in of_source(stored_events(redis_server.client, "main"), source) if event["type"] == kind
        ]

    with ExitStack() as stack:
        at, silent = (
            stack.enter_context(media_server(tmp_path)),
            stack.enter_context(socket.create_server(("127.0.0.1", 0))),
        )
        tcp, udp = (f"127.0.0.1:{free_port()}" for _ in range(2))
        private = f"viewer:${{PASSWORD}}@{at['rtsp']}/private-{MARKER}"
        secure = f'"rtsps://{private.replace(at["rtsp"], at["rtsps"])}"'
        working = {
            "typed": f'"rtsp://viewer:{PASSWORD}@{at["rtsp"]}/private-{MARKER}?key={MARKER}"',
            "rtsp-udp": f'"rtsp://{private}"\ntransport = "udp"',
            "own-certificate": f'{secure}\ncertificate = "camera.pem"\ncertificate_name = "camera"',
            "rtmp": f'"rtmp://{at["rtmp"]}/open"',
            "hls": f'"http://{at["hls"]}/open/index.m3u8"\nlive = true',
            "ts-tcp": f'"tcp://{tcp}"',
            "ts-udp": f'"udp://{udp}?localaddr=127.0.0.1"',
        }
        troubled = {
            "flaky": f'"rtsp://{at["rtsp"]}/open-flaky"',
            "stranger": secure,
            "misnamed": f'{secure}\ncertificate = "camera.pem"',
            "refused": f'"rtsp://{private.replace("viewer:", "viewer:not-")}"',
            "silent": f'"rtsp://127.0.0.1:{silent.getsockname()[1]}/"',
        }
        tables = (f"[sources.{name}]\nurl = {rest}\n" for name, rest in (working | troubled).items())
        (tmp_path / "job.toml").write_text("".join(tables))
        for path in (f"private-{MARKER}", "open"):
            stack.enter_context(sending(clip, f"rtsp://{at['rtsp']}/{path}"))
        for url in (f"tcp://{tcp}?listen=1", f"udp://{udp}?pkt_size=1316&localaddr=127.0.0.1"):
            stack.enter_context(sending(clip, url, "-f", "mpegts"))
        job = stack.enter_context(
            Background("run", "--config", tmp_path / "job.toml", "--model", model, "--redis", redis_server.url)
        )

        with sending(clip, f"rtsp://{at['rtsp']}/open-flaky") as sender:
            wait_until(lambda: all(len(events(name)) > 5 for name in (*working, "flaky")), 40)
            sender.send_signal(signal.SIGSTOP)
            wait_until(lambda: events("flaky", "source_down")[-1:] and events("flaky", "source_down")[-1]["seq"])
        with sending(larger, f"rtsp://{at['rtsp']}/open-flaky"):
            wait_until(lambda: events("flaky")[-1]["width"] == 640, 20)
            wait_until(lambda: "silent is down" in job.stderr)
            time.sleep(2.2)  # until the runner next writes its cameras' states
            status = lookonce("job", "status", "--redis", redis_server.url).stdout
        processes = job.descendants()
        titles = [process.cmdline() for process in processes]
        logs = {Path(file.path) for process in processes if "raylet" in process.name() for file in process.open_files()}
        ray_logs = [
            path.read_bytes()
            for path in next(path for path in logs if path.parent.name == "logs").parent.rglob("*")
            if path.is_file()
        ]
        numbers = samples(job)
        job.process.send_signal(signal.SIGTERM)
        job.finish(status=0)
        said = job.stdout + job.stderr

    for name in working:
        assert len(events(name, "source_up")) == 1
        assert all(map(shows_a_scene, events(name)))
        assert re.search(rf"^{name} +up +- +\d+ +\d+\.\d +\d+", status, re.M)
    first, *_, last = events("flaky")
    assert (first["epoch"] < last["epoch"], shows_a_scene(last, (640, 384))) == (True, True)
    for name, cause in (
        ("stranger", "certificate"),
        ("misnamed", "certificate"),
        ("refused", "password"),
        ("silent", "no answer"),
    ):
        assert (events(name), len(events(name, "source_down"))) == ([], 1)
        assert re.search(rf"^{name} +down +- +0 +0.0 +0 .*{cause}", status, re.M), status

    stored = [redis_server.client.hgetall(f"lookonce:{{main}}:{key}") for key in ("info", "progress")]
    assert len(ray_logs) > 5
    assert (
        MARKER not in f"{said}{status}{numbers}{titles}{ray_logs}{stored}{stored_events(redis_server.client, 'main')}"
    )
