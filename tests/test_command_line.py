"""`detect`, `tail`, and the one line that each mistake gets."""

import os
import pty
import shutil
import signal
import socket
import subprocess
import sys

import av
import numpy as np
import pytest
import torch
from PIL import Image

from lookonce.events import End
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import Writer
from tests.clips import assert_clean, scene, write_clip
from tests.commands import PROGRAM, Background, json_lines, lookonce, of_source, refusal
from tests.servers import free_port, wait_until
from tests.test_streams import frames


@pytest.mark.parametrize(
    "code",
    ["import lookonce, lookonce_workers.cli", "import lookonce; lookonce.subscribe, lookonce.Config, lookonce.events"],
)
def test_the_heavy_libraries_load_only_when_needed(code):
    check = f"{code}; import sys; print(*sorted({{'torch', 'ray', 'av', 'numpy'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_detect_goes_through_a_folder_in_order_past_a_bad_file(model, tmp_path):
    write_clip(tmp_path / "cam1:2 (caméra) [100%d].MP4", format="mp4")
    (tmp_path / "bad\x1b[2J.mp4").write_text("no video")
    (tmp_path / "notes.txt").write_text("not a source")
    Image.fromarray(scene()).save(tmp_path / "still.png")
    result = lookonce("detect", ".", "--model", model, cwd=tmp_path, status=1)
    bad, *video, still, still_end = json_lines(result.stdout)
    assert (bad["source"], bad["status"]) == ("./bad\x1b[2J.mp4", "failed")
    assert_clean((video[:-1], video[-1]))
    assert_clean(([still], still_end), count=1)
    assert result.stderr.startswith("./bad\\x1b[2J.mp4 is not a video")


def test_flags_outrank_variables_which_outrank_the_file(model, clip, tmp_path, monkeypatch):
    config = tmp_path / "job.toml"
    config.write_text(f'fps = 1\n[model]\nname = "{model}"\nthreshold = 1\n[sources.gate]\nurl = "{clip}"')
    (tmp_path / "list.txt").write_text(f"# more\n\none={clip}\r\n")

    def run(*arguments):
        events = json_lines(lookonce("detect", "--config", config, *arguments).stdout)
        return events[-1]["source"], events[-1]["frames"], len(events[0]["detections"])

    assert run() == ("gate", 2, 0)
    monkeypatch.setenv("LOOKONCE_FPS", "2")
    monkeypatch.setenv("LOOKONCE_THRESHOLD", "0.3")
    assert run("--fps", 5, "--sources-from", tmp_path / "list.txt") == ("one", 10, 2)


def outline_drawn(pixels, box):
    x1, _, x2, y2 = map(round, box)
    return np.abs(pixels[y2 - 1, x1 + 4 : x2 - 4].astype(int) - 110).max(axis=1).min() > 40


@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_annotate_a_video(model, clip, tmp_path, name):
    events = json_lines(lookonce("detect", clip, "--model", model, "--annotate", tmp_path / name).stdout)
    with av.open(str(tmp_path / name)) as container:
        for picture, event in zip(container.decode(video=0), events[:-1], strict=True):
            assert picture.time == pytest.approx(event["pts_s"])
            assert all(outline_drawn(picture.to_ndarray(format="rgb24"), each["box"]) for each in event["detections"])


def test_annotate_images_of_one_name_into_a_folder_and_never_over_a_source(model, tmp_path):
    for index, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        Image.fromarray(scene(9 * index, 321, 193)).save(tmp_path / folder / "x.jpg")
    events = json_lines(lookonce("detect", "a", "b", "--model", model, "--annotate", "out", cwd=tmp_path).stdout)
    for source, drawn in (("a/x.jpg", "x.jpg"), ("b/x.jpg", "x-2.jpg")):
        found = of_source(events, source)[0]["detections"]
        assert [outline_drawn(np.asarray(Image.open(tmp_path / "out" / drawn)), each["box"]) for each in found] == [
            1,
            1,
        ]
    assert "would overwrite" in refusal("detect", tmp_path / "a", "--model", model, "--annotate", tmp_path / "a")


def test_detect_stops_cleanly_on_a_signal_or_a_closed_pipe(model, long_clip):
    with Background("detect", long_clip, "--model", model) as command:
        wait_until(lambda: command.stdout)
        command.process.send_signal(signal.SIGINT)
        command.finish(status=3)
        assert [event["seq"] for event in json_lines(command.stdout)] == list(range(command.stdout.count("\n")))
    piped = subprocess.run(f"{PROGRAM} detect {long_clip} --model {model} | head -1", shell=True, capture_output=True)
    assert (len(json_lines(piped.stdout)), piped.stderr) == (1, b"")


def test_each_mistake_gets_one_clear_line(model, clip, tmp_path, redis_server):
    run = ("run", clip, "--model", model)
    assert "nope.mp4 does not exist" in refusal("run", "nope.mp4", "--model", model)
    assert "cannot use decoder nvdec" in refusal("detect", clip, "--device", "cpu", "--decoder", "nvdec")
    assert "--cfg is for a .weights file" in refusal("run", clip, "--cfg", "mine.cfg")
    assert "--treshold" in refusal(*run, "--treshold", 1)
    assert "needs --redis" in refusal(*run, "--ray-address", "auto")
    assert "holds no job yet" in refusal("tail")
    no_ray = ("--redis", redis_server.url, "--ray-address", f"127.0.0.1:{free_port()}")
    assert "Connection refused" in lookonce(*run, *no_ray, status=2).stderr

    shutil.copy(model.with_suffix(".cfg"), tmp_path / "short.cfg")
    (tmp_path / "short.weights").write_bytes(model.read_bytes()[:100])
    assert "has 100 bytes, but its network needs 7,216" in refusal("run", clip, "--model", tmp_path / "short.weights")

    line = refusal(*run, "--redis", f"redis://me:hunter2@127.0.0.1:{free_port()}")
    assert ("cannot reach Redis at redis://127.0.0.1" in line, "hunter2" in line) == (True, False)
    redis_server.client.config_set("requirepass", "secret")
    assert "needs a user and password" in refusal(*run, "--redis", redis_server.url)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal(*run, "--metrics-port", port)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_a_gpu_that_is_not_there(model, clip):
    assert "cannot use device cuda" in refusal("detect", clip, "--model", model, "--device", "cuda")
    assert "Ray finds no GPU" in lookonce("run", clip, "--model", model, "--device", "cuda", status=2).stderr
    assert "holds no job yet" in refusal("tail")


def test_tail_follows_and_prints_json_to_a_pipe_and_words_to_a_terminal(redis_server):
    job, arguments = Job(redis_server.client, "later"), ("tail", "--redis", redis_server.url, "--until-end")
    with Background(*arguments, "--job", "later") as early:
        wait_until(lambda: "Waiting for job later" in early.stderr)
        with Lease(job, on_taken=lambda: job.register({}, {}, more_to_come=True)) as lease:
            writer = Writer(job, lease.token)
            writer.write([*frames([0, 1]), End(source="a", seq=2, frames=2, status="ok")])
            writer.end_job()
        early.finish()
        assert [event["type"] for event in json_lines(early.stdout)] == ["frame", "frame", "end", "job_end"]

    screen, terminal = pty.openpty()
    subprocess.run([PROGRAM, *arguments, "--from-start", "--label", "cat"], stdout=terminal, check=True)
    lines = [" ".join(line.split()) for line in os.read(screen, 9999).decode().splitlines()]
    assert lines == ["a frame 0 0.00 s 1 cat (0.50)", "a ended ok after 2 frames", "The job has ended"]


@pytest.mark.parametrize("frames", [1, 400])
def test_a_full_disk_gets_one_line(model, tmp_path, frames):
    command = ["detect", write_clip(tmp_path / "a.mp4", frames), "--model", model]
    (tmp_path / "full.mkv").symlink_to("/dev/full")
    (line,) = lookonce(*command, "--annotate", tmp_path / "full.mkv", status=3).stderr.splitlines()
    assert "No space left" in line
    with open("/dev/full", "w") as full:
        result = subprocess.run([PROGRAM, *command], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (3, "lookonce: cannot write the output: No space left on device\n")


def test_jobs_are_listed_inspected_and_deleted_but_not_while_running(redis_server):
    job, there = Job(redis_server.client, "night"), ("--redis", redis_server.url)

    def words(*arguments):
        return [line.split() for line in lookonce("job", *arguments, *there).stdout.splitlines()]

    with Lease(job, on_taken=lambda: job.register({}, {name: {} for name in "abc"}, more_to_come=True)) as lease:
        bad = End(source="b", frames=0, status="failed", error="empty")
        Writer(job, lease.token).write([*frames([0, 1]), bad])
        assert "is running" in refusal("job", "delete", "night", *there)
    _, listed = words("list")
    assert (*listed[:2], listed[-1]) == ("night", "unfinished", "3")
    assert words("status")[3:] == [
        ["a", "started", "-", "2", "-", "-"],
        ["b", "failed", "100%", "0", "-", "-", "empty"],
        ["c", "waiting", "-", "0", "-", "-"],
    ]
    words("delete", "night")
    assert redis_server.client.keys() == []
    assert "there is no job night" in refusal("job", "status", "night", *there)
