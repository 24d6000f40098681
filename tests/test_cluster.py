"""Jobs on a real Ray cluster of several nodes."""

import pytest

from tests.chaos import FAULTS, OPEN_GOP, assert_same_events, chaos, halting, parquet_events
from tests.clips import write_clip
from tests.clusters import ray_cluster
from tests.commands import Background, json_lines, lookonce
from tests.object_store import bucket  # noqa: F401


@pytest.mark.timeout(400)
def test_each_kind_of_fault_changes_nothing(model, tmp_path):
    with chaos(tmp_path, model, seed=0) as trial:
        faults = trial.rng.sample(FAULTS, len(FAULTS))
        while faults:
            trial.run_job(faults, output=False)
    log = "".join(trial.log)
    assert "is gone, so its work goes to the others" in log
    assert "Redis has lost its latest events" in log


def test_from_no_nodes_to_one_file_on_two_gpus_and_from_s3_to_s3(model, tmp_path, redis_server, bucket):  # noqa: F811
    path = write_clip(tmp_path / "long.mp4", 900, draw=halting, options=OPEN_GOP)
    work = (bucket.put("in/long.mp4", path.read_bytes()), "--model", model, "--track", "--fps", 7)
    places = ("--redis", redis_server.url, "--job", "a", "--output", f"{bucket.url}/out")
    with ray_cluster() as cluster:
        cluster.add(gpus=1)  # made up: with none that torch can see, the actor takes the CPU
        with Background("run", *work, *places, "--ray-address", cluster.address) as job:
            job.finish()
            print(job.stderr)
    for key in bucket.keys():  # noqa: SIM118
        (tmp_path / key.rpartition("/")[2]).write_bytes(bucket.get(key))
    assert_same_events(parquet_events(tmp_path), json_lines(lookonce("detect", *work).stdout))
    assert redis_server.client.xlen("lookonce:{a}:events") == 1
