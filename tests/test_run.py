"""`lookonce run` with real Ray, Redis and video."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.clips import assert_clean, scene, write_clip
from tests.commands import PROGRAM, Background, json_lines, lookonce, of_source, refusal, stored_events
from tests.servers import wait_until


def samples(command):
    families = text_string_to_metric_families(command.get("/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_main_job_on_real_footage(shared_data):
    video = shared_data / "video" / "one-by-one-person-detection.mp4"
    model = shared_data / "models" / "yolo-lite-voc.weights"
    arguments = (video, "--model", model, "--labels", "voc", "--resize", "stretch", "--precision", "fp32")
    summary = lookonce("run", *arguments).stdout
    assert re.search(r"finished: 1,394 frames from 1 file.*\n  Detections  person ", summary)

    *frames, end, job_end = json_lines(lookonce(*re.search("lookonce (tail .*)", summary)[1].split()).stdout)
    assert [frame["seq"] for frame in frames] == [frame["frame"] for frame in frames] == list(range(1394))
    assert (end["status"], end["frames"], job_end) == ("ok", 1394, {"type": "job_end", "v": 1})
    alone = json_lines(lookonce("detect", *arguments).stdout)[:-1]
    for ours, theirs in zip(frames, alone, strict=True):
        assert [found["box"] for found in ours["detections"]] == [
            pytest.approx(found["box"], abs=0.11) for found in theirs["detections"]
        ]


def test_many_sources_one_bad_and_then_the_job_again(model, tmp_path, redis_server):
    clips = [write_clip(tmp_path / f"{frames}.mp4", frames) for frames in (1, 7, 33, 40)]
    for index in range(150):
        Image.fromarray(scene()).save(tmp_path / f"{index}.png")
    (tmp_path / "bad.mkv").write_text("no video")
    command = ("run", tmp_path, "--model", model, "--redis", redis_server.url, "--job", "mixed")
    (tmp_path / "av.py").write_text("raise SystemExit('a stray script was imported')")
    summary = lookonce(*command, status=1, cwd=tmp_path).stdout
    assert "Job mixed finished: 231 frames from 155 files" in summary
    assert re.search(r"Bad +\S+bad.mkv is not a video", summary)
    assert f"lookonce:{{mixed}}:events at {redis_server.url}" in summary

    events = stored_events(redis_server.client, "mixed")
    for path, count in [*((clip, int(clip.stem)) for clip in clips), *((path, 1) for path in tmp_path.glob("*.png"))]:
        *frames, end = of_source(events, path)
        assert_clean((frames, end), count)
    assert (len(events), events[-1]["type"]) == (231 + 155 + 1, "job_end")

    assert "231 frames already stored" in lookonce(*command, status=1).stdout
    assert "threshold was 0.25 and is now 0.5" in refusal(*command, "--threshold", 0.5)
    assert "fps was None and is now 2.0" in refusal(*command, "--fps", 2)
    os.utime(clips[0], (0, 0))
    assert "1.mp4's modification time was" in refusal(*command)
    assert stored_events(redis_server.client, "mixed") == events


def test_metrics_health_and_the_one_runner(model, long_clip, redis_server):
    command = ("run", long_clip, "--model", model, "--redis", redis_server.url, "--job", "a")
    with Background(*command) as job:
        assert [job.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
        wait_until(lambda: job.get("/readyz")[0] == 200 and redis_server.client.xlen("lookonce:{a}:events"))
        redis_server.client.config_set("maxmemory", 1)  # holds the job still
        wait_until(lambda: job.get("/readyz")[0] == 503)

        count, numbers = redis_server.client.xlen("lookonce:{a}:events"), samples(job)
        assert numbers["lookonce_frames_published_total", "files"] == count
        assert numbers["lookonce_frame_latency_seconds_count", "files"] == count
        assert numbers["lookonce_detections_total", "red", "files"] == numbers["lookonce_batch_size_sum",] == count
        assert count < numbers["lookonce_frames_decoded_total", "files"] <= count + 3 * 128  # the queues are bounded
        assert numbers["lookonce_source_up", "files"] == 1
        stages = {key[1] for key in numbers if key[0] == "lookonce_stage_seconds_count"}
        assert stages == {"decode", "scale", "inference", "publish"}

        assert "already running" in lookonce(*command, status=2).stderr
        redis_server.client.config_set("maxmemory", 0)
        job.finish()
        assert "finished: 2,400 frames" in job.stdout


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_nothing_connects_or_listens_beyond_loopback(model, clip, tmp_path):
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    tracer = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", tmp_path / "trace"]
    subprocess.run([*tracer, PROGRAM, "run", clip, "--model", model], check=True, capture_output=True)
    trace = (tmp_path / "trace").read_text()
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    assert len(addresses) > 20  # Ray's own traffic, so the trace reaches its processes
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace  # nor a name looked up through a local resolver


FROM_PYTHON = """
import sys, psutil, lookonce, lookonce_workers
from lookonce_workers.cluster import ray_session

model, url, decoder, *sources = sys.argv[1:]
seen = set()

def look(status):
    for child in psutil.Process().children(recursive=True):
        seen.add((child.pid, "".join(child.cmdline()).partition(".")[0].strip()))

with ray_session(num_cpus=16, num_gpus=2):  # made-up GPUs: with none that torch can see, each actor takes the CPU
    tables = {"model": {"name": model, "decoder": decoder}, "redis": {"url": url}, "metrics": {"port": 0}}
    summary = lookonce_workers.run(lookonce.Config(sources=sources, job="gpus", **tables), look)
titles = [title for _, title in seen]
kinds = "Inference", "Decoder", "GpuDecoder"
print(summary.exit_status, summary.frames, *(titles.count(f"ray::{kind}") for kind in kinds))
"""


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="makes up a second GPU, which CUDA would refuse")
@pytest.mark.parametrize(("decoder", "actors"), [("cpu", "2 4 0"), ("auto", "0 0 2")])
def test_from_python_with_one_network_for_each_gpu(model, clip, redis_server, decoder, actors):
    arguments = [model, redis_server.url, decoder, *(f"s{index}={clip}" for index in range(6))]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1"}
    printed = subprocess.check_output([sys.executable, "-c", FROM_PYTHON, *arguments], text=True, env=environment)
    assert printed.split() == ["0", "120", *actors.split()]
    events = stored_events(redis_server.client, "gpus")
    for index in range(6):
        *frames, end = of_source(events, f"s{index}")
        assert_clean((frames, end))


TWICE = """
import sys, lookonce, lookonce_workers

for _ in range(2):
    config = lookonce.Config(sources=[sys.argv[2]], model={"name": sys.argv[1]}, metrics={"port": 0})
    print(lookonce_workers.run(config).frames)
"""


def test_twice_in_one_process(model, clip):
    assert subprocess.check_output([sys.executable, "-c", TWICE, model, clip], text=True).split() == ["20", "20"]
