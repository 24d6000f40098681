"""Jobs on a real Ray cluster of several nodes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from lookonce.config import Config
from lookonce.models.loading import load_model
from lookonce_workers.cluster import ray_session
from tests.chaos import FAULTS, OPEN_GOP, assert_same_events, by_source, chaos, halting, parquet_events
from tests.clips import write_clip
from tests.clusters import ray_cluster
from tests.commands import Background, json_lines, lookonce, stored_events
from tests.object_store import bucket as bucket
from tests.servers import camera_handler, serving, wait_until


@pytest.mark.timeout(400)
def test_each_kind_of_fault_changes_nothing(model, tmp_path):
    with chaos(tmp_path, model, seed=0) as trial:
        faults = trial.rng.sample(FAULTS, len(FAULTS))
        while faults:
            trial.run_job(faults, output=False)
    assert trial.done == dict.fromkeys(FAULTS, 1)
    assert trial.events_compared > 1500


def test_from_no_nodes_to_one_file_on_two_gpus_and_from_s3_to_s3(model, tmp_path, redis_server, bucket):
    path = write_clip(tmp_path / "long.mp4", 1500, draw=halting, options=OPEN_GOP)
    work = (bucket.put("in/long.mp4", path.read_bytes()), "--model", model, "--track", "--fps", 7)
    places = ("--redis", redis_server.url, "--job", "a", "--decoder", "cpu", "--output", f"{bucket.url}/out")
    with ray_cluster() as cluster, Background("run", *work, *places, "--ray-address", cluster.address) as job:
        assert wait_until(cluster.demand) == [{"CPU": 1}]
        assert (job.get("/healthz")[0], job.get("/readyz")[0]) == (200, 503)
        cluster.add(cpus=0, gpus=2)  # made up: with none that torch can see, each actor takes the CPU

        # Once the file is cut, Redis is held still until a second GPU has been given pieces.
        wait_until(lambda: redis_server.client.xlen("lookonce:{a}:events") > 71)
        redis_server.client.config_set("maxmemory", 1)
        wait_until(lambda: "lookonce_devices 2" in job.get("/metrics")[1])
        status = lookonce("job", "status", "--redis", redis_server.url).stdout
        assert re.search(r"Its sources: 1 (reading|started)\n", status)
        redis_server.client.config_set("maxmemory", 0)
        job.finish()
        assert cluster.demand() == []
        assert "Going back" not in job.stderr
    for key in (key for key in bucket.keys() if key.startswith("out/")):  # noqa: SIM118
        (tmp_path / key.removeprefix("out/")).write_bytes(bucket.get(key))
    assert_same_events(parquet_events(tmp_path), json_lines(lookonce("detect", *work).stdout))
    assert redis_server.client.xlen("lookonce:{a}:events") == 1  # job_end


def test_cameras_leave_a_dead_node_and_spread_to_a_new_one(model, redis_server):
    with serving(camera_handler(2)) as host, ray_cluster() as cluster:
        doomed = cluster.add()
        cameras = (*(f"{name}=http://{host}/{name}" for name in "ab"), "--live", "--model", model)
        with Background("run", *cameras, "--redis", redis_server.url, "--ray-address", cluster.address) as job:
            for ups, change in ((2, lambda: cluster.add(wait=False)), (3, lambda: cluster.kill(doomed)), (4, None)):
                wait_until(lambda: job.stderr.count(" is up") == ups)  # noqa: B023
                change() if change else job.process.terminate()
            job.finish()
            assert ("was moved to another device" in job.stderr, job.stdout[:16]) == (True, "Job main stopped")
    for events in by_source(stored_events(redis_server.client, "main")).values():
        assert len({event["epoch"] for event in events}) == 2


def test_a_node_that_shares_no_disk_gets_the_model_but_not_the_files(model, clip, redis_server):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    with ray_cluster() as cluster:
        cluster.add(hidden=clip.parents[1], wait=False)
        assert model.is_relative_to(clip.parents[1])
        places = ("--redis", redis_server.url, "--ray-address", cluster.address)
        *_, running, error = lookonce("run", clip, "--model", model, *places, status=2).stderr.splitlines()
    assert running.startswith("Running on cpu")
    assert f"on node 127.0.0.1, {clip} cannot be read: No such file or directory; every node needs" in error


def follow_a_cluster_of_gpus():
    """Its own process, since it joins Ray. No lane has to get as far as being ready."""
    with ray_cluster() as cluster, ray_session(cluster.address):
        import ray

        from lookonce_workers import fleet as fleets

        config = Config(model={"device": "cuda"}, ray={"max_devices": 5})
        fleet = fleets.Fleet(load_model(config.model), config, True, True, ("unix:///nowhere", "a", "", (), None))

        def settles(backlog, seconds_left):
            fleet.look()
            fleet.resize(set(fleet.lanes[:backlog]), backlog, 0, seconds_left)
            return fleet.devices, cluster.demand(), ray.available_resources().get("GPU", 0)

        wait_until(lambda: settles(50, None) == (0, [{"GPU": 1}], 0))
        cluster.add(gpus=2)
        wait_until(lambda: settles(50, 600) == (2, [{"GPU": 1}] * 2, 0))
        wait_until(lambda: settles(50, 6000) == (2, [{"GPU": 1}] * 3, 0))
        fleets.IDLE_SECONDS = 0
        for lane in fleet.lanes:
            lane.device = "ready"
        wait_until(lambda: settles(0, 1) == (1, [], 1))
        fleet.close()


def test_waiting_work_asks_for_gpus_and_idle_ones_are_given_back():
    program = f"from {__name__} import follow_a_cluster_of_gpus as follow; follow()"
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1]).returncode == 0
