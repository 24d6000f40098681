"""Cameras, here HTTP MJPEG ones on loopback."""

import signal
from itertools import groupby

from tests.clips import assert_clean, assert_shows_scene
from tests.commands import Background, of_source, stored_events
from tests.servers import camera_handler, free_port, serving, wait_until
from tests.test_run import samples

SECRET = "hunter2"


def test_steady_flaky_and_dead_cameras_beside_a_file(model, clip, tmp_path, redis_server):
    def events(source):
        return of_source(stored_events(redis_server.client, "main"), source)

    with serving(camera_handler(20)) as steady, serving(camera_handler(20, frames=25)) as flaky:
        hosts = {"steady": steady, "flaky": flaky, "dead": f"127.0.0.1:{free_port()}"}
        tables = [
            f'[sources.{name}]\nurl = "http://me:{SECRET}@{host}/{SECRET}?key={SECRET}"\nlive = true\n'
            for name, host in hosts.items()
        ]
        (tmp_path / "job.toml").write_text("".join(tables) + f'[sources.clip]\nurl = "{clip}"')
        with Background("run", "--config", tmp_path / "job.toml", "--model", model, "--redis", redis_server.url) as job:
            wait_until(lambda: sum(event["type"] == "source_up" for event in events("flaky")) >= 3)
            redis_server.client.hdel("lookonce:{main}:progress", "clip")  # as if Redis had rolled the file back
            for entry_id, fields in redis_server.client.xrange("lookonce:{main}:events"):
                if fields[b"source"] == b"clip":
                    redis_server.client.xdel("lookonce:{main}:events", entry_id)
            wait_until(lambda: len(events("clip")) == 21)
            numbers, titles = samples(job), [process.cmdline() for process in job.descendants()]
            job.process.send_signal(signal.SIGTERM)
            job.finish(status=0)
            said = job.stdout + job.stderr

    assert (numbers["lookonce_source_up", "steady"], numbers["lookonce_source_up", "dead"]) == (1, 0)
    assert numbers["lookonce_source_reconnects_total", "flaky"] >= 2
    assert numbers["lookonce_source_reconnects_total", "steady"] == 0
    assert [event["type"] for event in events("dead")] == ["source_down"]
    assert_clean((events("clip")[:-1], events("clip")[-1]))
    for source, at_least in (("steady", 1), ("flaky", 3)):
        epochs = [list(run) for _, run in groupby(events(source), key=lambda event: event["epoch"])]
        assert len(epochs) >= at_least
        assert all(run[-1]["type"] == "source_down" for run in epochs[:-1])
        for run in epochs:
            assert (run[0]["type"], [event["seq"] for event in run]) == ("source_up", list(range(len(run))))
            for frame in (event for event in run if event["type"] == "frame"):
                assert frame["received_at"] >= frame["epoch"] / 1000
                assert_shows_scene(frame)
    assert SECRET not in f"{said}{numbers}{titles}{stored_events(redis_server.client, 'main')}"


def test_while_redis_is_full_a_camera_drops_and_counts_its_frames(model, redis_server):
    with serving(camera_handler(50)) as host:
        arguments = (f"gate=http://{host}/", "--live", "--model", model, "--redis", redis_server.url)
        with Background("run", *arguments) as job:
            wait_until(lambda: redis_server.client.xlen("lookonce:{main}:events") > 10)
            redis_server.client.config_set("maxmemory", 1)
            wait_until(lambda: "Redis takes no writes" in job.stderr)
            wait_until(lambda: samples(job).get(("lookonce_frames_dropped_total", "overload", "gate"), 0) > 40)
            redis_server.client.config_set("maxmemory", 0)
            wait_until(lambda: "Redis is back" in job.stderr)
            job.process.send_signal(signal.SIGINT)
            job.finish(status=0)
            _, *frames, _ = stored_events(redis_server.client, "main")
            assert [frame["seq"] for frame in frames] == list(range(1, len(frames) + 1))
            assert f"stopped: {len(frames)} frames" in job.stdout
            assert f"Dropped     {frames[-1]['frame'] + 1 - len(frames)} frames" in job.stdout
