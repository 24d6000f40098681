"""Each frame is stored once, in order, and no process is left, however a run is cut short."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.clips import assert_clean, assert_shows_scene
from tests.commands import Background, json_lines, lookonce, of_source, stored_events
from tests.servers import wait_until

FRAMES = 2400


def assert_whole(events):
    *frames, end, job_end = events
    assert [frame["seq"] for frame in frames] == [frame["frame"] for frame in frames] == list(range(FRAMES))
    assert (end["status"], end["frames"], job_end["type"]) == ("ok", FRAMES, "job_end")
    for frame in frames:
        assert_shows_scene(frame)


def wait_for_more(server, count=100):
    def length():
        return server.client.xlen("lookonce:{a}:events")

    before = length()
    wait_until(lambda: length() >= before + count)


@pytest.fixture
def command(model, long_clip, redis_server):
    return "run", long_clip, "--model", model, "--redis", redis_server.url, "--job", "a", "--batch-size", 4


def test_signals_drain_and_the_job_resumes(command, redis_server):
    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)):
        with Background(*command) as job:
            wait_for_more(redis_server)
            job.descendants()
            if send is os.kill:
                redis_server.client.client_pause(3500, all=False)  # a slow drain, which Ray's own handler would abort
            send(job.process.pid, number)
            job.finish(status=3)
            assert "Job a is unfinished" in job.stdout
            assert "died" not in job.stderr
    assert "already stored" in lookonce(*command).stdout
    assert_whole(stored_events(redis_server.client, "a"))


def test_killing_the_driver_leaves_nothing_behind_and_the_job_resumes(model, long_clip):
    command = ("run", long_clip, "--model", model, "--job", "a")
    with Background(*command) as job:
        wait_until(lambda: b"lookonce_frames_published_total{" in job.get("/metrics")[1].encode())
        names = {process.name() for process in job.descendants()}
        assert {"raylet", "gcs_server"} <= names
        assert names & {"redis-server", "valkey-server"}
        job.process.kill()
        wait_until(lambda: not job.descendants(), 15)
    assert "already stored" in lookonce(*command).stdout
    assert_whole(json_lines(lookonce("tail", "--from-start", "--until-end").stdout))


def test_a_file_that_crashes_the_decoder_spoils_no_other(model, clip, tmp_path, redis_server):
    # Opening a pipe that nobody writes to holds the decoder at this file until the test crashes it.
    poison = tmp_path / "poison.mp4"
    poison.touch()
    sources = (f"before={clip}", f"poison={poison}", f"after={clip}")
    with Background("run", *sources, "--model", model, "--redis", redis_server.url, "--job", "a") as job:
        job.get("/healthz")
        poison.unlink()
        os.mkfifo(poison)
        while job.process.poll() is None:
            with suppress(OSError, psutil.Error), open(os.open(poison, os.O_WRONLY | os.O_NONBLOCK), "wb"):
                for decoder in job.actors("Decoder"):
                    decoder.kill()
                    wait_until(lambda: decoder not in job.descendants())  # noqa: B023
            with suppress(psutil.TimeoutExpired):
                job.process.wait(0.1)
        job.finish(status=1)
    events = stored_events(redis_server.client, "a")
    assert [(event["status"], event["error"]) for event in of_source(events, "poison")] == [
        ("failed", "crashes the decoder")
    ]
    for source in ("before", "after"):
        *frames, end = of_source(events, source)
        assert_clean((frames, end))


CRASH_AT_FRAME_13 = """
import os, lookonce.file_reading as reading

def read_pictures(*arguments, real=reading.read_pictures):
    for picture in real(*arguments):
        if picture.index == 13:
            os.kill(os.getpid(), 9)
        yield picture

reading.read_pictures = read_pictures
"""


def test_every_frame_before_a_crash_is_published(model, clip, tmp_path, redis_server):
    (tmp_path / "sitecustomize.py").write_text(CRASH_AT_FRAME_13)
    arguments = ("--model", model, "--redis", redis_server.url, "--job", "a")
    lookonce("run", clip, *arguments, status=1, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    *frames, end, _ = stored_events(redis_server.client, "a")
    assert [frame["frame"] for frame in frames] == list(range(13))
    assert (end["status"], end["error"]) == ("partial", "crashes the decoder")


def test_a_crash_loop_ends_in_a_clear_failure(command):
    with Background(*command) as job:
        while job.process.poll() is None:
            for actor in job.actors("Inference"):
                with suppress(psutil.Error):
                    actor.kill()
            with suppress(psutil.TimeoutExpired):
                job.process.wait(0.05)
        job.finish(status=3)
        assert "the workers keep failing" in job.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_losing_ray_itself_is_a_clear_failure(command, redis_server, name):
    with Background(*command) as job:
        wait_for_more(redis_server)
        (part,) = [process for process in job.descendants() if process.name() == name]
        part.kill()
        job.finish(status=3)
        assert "one of Ray's own processes has died" in job.stderr
