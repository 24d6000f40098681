"""Tracks, zones and lines through the commands, and the manual's examples on what those store."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from statistics import mode

import av
import jsonschema
import pytest

from lookonce.events import Crossing, Detection, Frame, SourceDown, Trimmed, encode, json_schema
from lookonce.streams.connection import connect
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import Writer
from tests.clips import write_clip
from tests.commands import Background, json_lines, lookonce, of_source, refusal, stored_events
from tests.servers import wait_until
from tests.test_run import samples

DOCS = Path(__file__).parents[1] / "docs"
SHAPES = "zones.left = [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]\nlines.middle = [[0.4, 1], [0.4, 0]]\n"


def job_file(folder, model, clip):
    (folder / "job.toml").write_text(
        f'[model]\nname = "{model}"\nprecision = "fp32"\n[sources.s]\nurl = "{clip}"\n{SHAPES}'
    )
    return folder / "job.toml"


def test_detect_tracks_counts_and_draws_and_its_events_fit_the_schema(model, clip, tmp_path):
    events = json_lines(
        lookonce("detect", "--config", job_file(tmp_path, model, clip), "--annotate", tmp_path / "a.mp4").stdout
    )
    red, blue = (
        [each for event in events[:-1] for each in event["detections"] if each["label"] == name]
        for name in ("red", "blue")
    )
    assert sorted([*{each["track_id"] for each in red}, *{each["track_id"] for each in blue}]) == [1, 2]
    assert [each["zones"] for each in red[:10] + red[13:] + blue] == [["left"]] * 10 + [[]] * 27
    crossing = {"line": "middle", "track_id": red[0]["track_id"], "label": "red", "direction": "in"}
    assert [event["crossings"] for event in events if "crossings" in event] == [[crossing]]

    with av.open(tmp_path / "a.mp4") as video:
        picture = next(video.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    in_zone, on_line, outside = picture[150, 60], picture[150, 128], picture[150, 200]
    assert in_zone[2] - in_zone[0] > 20
    assert on_line[0] > 170
    assert abs(outside - 110).max() < 5

    assert json.loads(lookonce("schema").stdout) == json.loads((DOCS / "events.schema.json").read_text())
    for event in (*events, *map(json.loads, map(encode, [SourceDown(source="s", error=""), Trimmed(events=None)]))):
        jsonschema.validate(event, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({key: value for key, value in events[0].items() if key != "seq"}, json_schema())


def test_a_resumed_file_gets_the_ids_and_crossings_of_a_clean_run(model, tmp_path, redis_server):
    clip = write_clip(tmp_path / "long.h264")
    clip.write_bytes(clip.read_bytes() * 100)  # the red square jumps back every 20 frames, and gets a new id
    config, client, key = job_file(tmp_path, model, clip), redis_server.client, "lookonce:{t}:events"
    command = "run", "--config", config, "--redis", redis_server.url, "--job", "t"
    client.xgroup_create(key, "idle", mkstream=True)
    with Background(*command) as job:
        wait_until(lambda: client.xlen(key) > 50)
        job.actors("Publisher")[0].kill()
        wait_until(lambda: "Going back" in job.stderr)
        reached = client.xlen(key)
        wait_until(lambda: client.xlen(key) > reached + 50 and samples(job)["lookonce_group_backlog_events", "idle"])
        numbers = samples(job)
        job.process.send_signal(signal.SIGINT)
        job.finish(status=3)
    assert numbers["lookonce_line_crossings_total", "in", "red", "middle", "files"] > 0
    assert numbers["lookonce_zone_occupancy", "red", "files", "left"] in (0, 1)
    original = config.read_text()
    config.write_text(original.replace("[0.4, 0]]\n", "[0.5, 0]]\n"))
    assert "cannot resume: s's lines was" in refusal(*command)
    config.write_text(original)
    lookonce(*command)

    def marks(events):
        return [
            (
                sorted((each["label"], each["track_id"], each["zones"]) for each in event["detections"]),
                event.get("crossings"),
            )
            for event in events[:-1]
        ]

    clean = marks(json_lines(lookonce("detect", "--config", config).stdout))
    assert marks(of_source(stored_events(client, "t"), "s")) == clean
    assert max(track_id for _, track_id, _ in clean[-1][0]) > 20
    assert b"memory" not in client.hget("lookonce:{t}:progress", "s")


def test_six_people_in_turn_are_six_tracks(shared_data):
    video = shared_data / "video" / "one-by-one-person-detection.mp4"
    *frames, _ = json_lines(lookonce("detect", video, "--track").stdout)
    seen = [(each["track_id"], each["label"]) for frame in frames for each in frame["detections"]]
    usual_labels = [mode(label for other, label in seen if other == track) for track in dict(seen)]
    assert usual_labels.count("person") == 6


def test_the_manuals_examples():
    def frame(seq, zones, crossings=()):
        found = [Detection("person", 14, 0.9, (1, 2, 3, 4), 7, zones)]
        at = 1_800_000_000 + 1500 * seq  # from 08:00 UTC
        return Frame(
            source="gate",
            epoch=1,
            seq=seq,
            frame=seq,
            pts_s=seq,
            received_at=at,
            width=9,
            height=9,
            detections=found,
            crossings=crossings,
        )

    entering = [Crossing("entry", 7, "person", "in")]
    blocks = re.findall(
        r"```(python|sh)\n(.*?)```", (DOCS / "subscribers.md").read_text().partition("## Examples")[2], re.S
    )
    with connect(None) as server:
        job = Job(server.client, "main")
        with Lease(job, on_taken=lambda: job.register({}, {}, more_to_come=True)) as lease:
            Writer(job, lease.token).write(
                [frame(0, []), frame(1, ["porch"], entering), frame(2, ["porch"], entering), frame(3, [], entering)]
            )
            Writer(job, lease.token).end_job()
        environment = {
            "TZ": "UTC",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "REDIS_SOCKET": server.url.removeprefix("unix://"),
        }
        printed = [
            subprocess.check_output(
                [sys.executable if kind == "python" else "sh", "-c", code],
                text=True,
                env=os.environ | environment,
                timeout=60,
            )
            for kind, code in blocks
        ]
    assert printed[0] == "gate: person #7 is on the porch\n"
    assert printed[1] == "2027-01-15 08:00 2\n2027-01-15 09:00 1\n"
    assert [event.get("seq") for event in json_lines(printed[2])] == [0, 1, 2, 3, None]
