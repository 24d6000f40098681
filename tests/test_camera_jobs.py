"""A running job of cameras through edits to its config file, and through the loss of its own parts."""

import re
import signal
from itertools import groupby

from tests.commands import Background, of_source, stored_events
from tests.servers import camera_handler, serving, wait_until
from tests.test_run import samples


def camera(name, host, *settings):
    return "\n".join([f"[sources.{name}]", f'url = "http://{host}/"', "live = true", *settings, ""])


def test_edits_add_change_and_remove_cameras_and_a_bad_one_changes_nothing(model, tmp_path, redis_server):
    def events(source):
        return of_source(stored_events(redis_server.client, "main"), source)

    def latest_labels(source):
        return sorted(found["label"] for event in events(source)[-1:] for found in event.get("detections", ()))

    config = tmp_path / "job.toml"
    with serving(camera_handler(10)) as host, serving(camera_handler(10)) as other_host:
        config.write_text(steady := camera("steady", host, "track = true"))
        with Background("run", "--config", config, "--model", model, "--redis", redis_server.url) as job:

            def edit(text, until):
                config.write_text(text)
                wait_until(until, 20)

            wait_until(lambda: len(events("steady")) > 3)
            edit(steady + camera("gate", host), lambda: latest_labels("gate") == ["blue", "red"])
            edit(steady + camera("gate", host, 'labels = ["red"]', "fps = 2"), lambda: latest_labels("gate") == ["red"])
            edit(steady + camera("gate", host, "threshold = 0.001"), lambda: len(latest_labels("gate")) > 2)
            assert latest_labels("steady") == ["blue", "red"]
            for text, message in (
                (steady + "[sources.gate\n", "is not valid TOML"),
                (camera("gate", host, 'labels = ["rde"]'), "no label 'rde'; did you mean 'red'"),
                ("", "job.toml is empty"),
            ):
                edit(text, lambda message=message: re.search(f"The edit is not applied: .*{message}", job.stderr))
            assert [event["type"] for event in events("gate") if event["type"] != "frame"] == ["source_up"]
            edit(
                steady + camera("gate", other_host),
                lambda: sum(event["type"] == "source_up" for event in events("gate")) == 2,
            )
            edit("[model]\nnms_iou = 0.5\n" + steady, lambda: events("gate")[-1].get("error") == "was removed")
            assert "the change to [model] waits for a restart" in job.stderr
            wait_until(lambda: not any("gate" in key for key in samples(job)))
            job.process.send_signal(signal.SIGTERM)
            job.finish(status=0)
            frames = sum(event["type"] == "frame" for event in stored_events(redis_server.client, "main"))
            assert f"stopped: {frames:,} frames" in job.stdout

    assert [event["error"] for event in events("gate") if event["type"] == "source_down"] == [
        "was changed",
        "was removed",
    ]
    assert [event["seq"] for event in events("steady")] == list(range(len(events("steady"))))
    times = [event["pts_s"] for event in events("steady")[1:]]
    assert times == sorted(times)
    assert times[-1] > 0.07 * events("steady")[-1]["frame"]  # by arrival, and not FFmpeg's made-up 25 a second


def test_a_job_recovers_from_each_actor_and_from_redis_and_counts_what_it_lost(model, redis_server):
    def stored():
        return of_source(stored_events(redis_server.client, "main"), "gate")

    def dropped(reason):
        return samples(job).get(("lookonce_frames_dropped_total", reason, "gate"))

    with serving(camera_handler(20)) as host:  # noqa: SIM117
        with Background("run", f"gate=http://{host}/", "--live", "--model", model, "--redis", redis_server.url) as job:
            for restarts, kind in enumerate(["Publisher", "Decoder", "Inference"], start=1):
                wait_until(lambda restarts=restarts: sum(event["seq"] == 5 for event in stored()) == restarts)
                job.actors(kind)[0].kill()
            wait_until(lambda: sum(event["seq"] == 5 for event in stored()) == 4)
            assert dropped("restart") is not None

            with redis_server.frozen():
                wait_until(lambda: "Redis is unreachable" in job.stderr)
            count = len(stored())
            wait_until(lambda: len(stored()) > count + 10 and dropped("blocked"))
            numbers = samples(job)
            job.process.send_signal(signal.SIGTERM)
            job.finish(status=0)

    decoded, published, lost = (
        sum(value for key, value in numbers.items() if key[0] == f"lookonce_frames_{kind}_total")
        for kind in ("decoded", "published", "dropped")
    )
    assert 0 <= decoded - published - lost <= 6  # those on their way at that moment
    epochs = [[event["seq"] for event in run] for _, run in groupby(stored(), key=lambda event: event["epoch"])]
    assert [seqs == list(range(len(seqs))) for seqs in epochs] == [True] * 4
