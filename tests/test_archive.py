"""`--output`, against a real Redis, disk and S3 server."""

import random
import shutil
import subprocess
import sys
import time
from contextlib import closing
from itertools import chain, islice

import pyarrow.parquet as pq
import pytest

import lookonce
from lookonce.archive import archiver as archivers
from lookonce.archive import places
from lookonce.archive.archiver import Archiver
from lookonce.archive.export import export
from lookonce.errors import UnfinishedError, UsageError
from lookonce.events import End, Trimmed
from lookonce.streams.job import Job
from lookonce.streams.output import drop_output
from lookonce.streams.retention import Retention
from lookonce.streams.writer import Writer
from tests.archives import archive, archived, keys, whole, with_files
from tests.commands import stored_events
from tests.object_store import bucket as bucket
from tests.object_store import forget_client
from tests.servers import free_port, wait_until
from tests.test_streams import frames, stored


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(archivers, "POLL_SECONDS", 0.01)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "it's out"


def stepped(job, token, output):
    """An archiver whose thread has ended, so that the test takes each step."""
    with Archiver(job, token, str(output)) as archiver:
        return archiver


def test_events_move_to_parts_and_job_end_stays(job, lease, writer, out, monkeypatch):
    monkeypatch.setattr(archivers, "PART_BYTES", 100_000)
    with_files(job, "a", "b")
    events = whole("a", 3000) + whole("b", 10)
    with Archiver(job, lease.token, str(out)) as archiver:
        writer.write(events)
        wait_until(lambda: archiver.parts and job.event_count() >= len(events))  # kept a moment for lone readers
        writer.end_job()
        archiver.finish()
    assert archived(out) == keys(events)
    assert (archiver.events, sorted(path.name for path in out.iterdir())[1]) == (3012, "part-00000001.parquet")
    assert [event["type"] for event in stored_events(job.client, "main")] == ["job_end"]
    assert pq.read_table(out).num_rows == 3012
    assert archive(job, lease, out).parts == 0
    job.client.delete(job.lease_key)
    job.delete()
    assert not [key for key in job.client.scan_iter() if b":lease" not in key]


@pytest.mark.parametrize("camera", [[], frames(range(2500), "gate", epoch=7)], ids=["alone", "among a camera's"])
def test_a_files_events_wait_for_every_group(job, lease, writer, out, camera):
    with_files(job, "a")
    writer.write(camera)
    writer.write(frames(range(6)))
    job.client.xgroup_create(job.events_key, "slow", id="0")

    def left():
        archive(job, lease, out)
        assert len(stored(job)) >= len(camera)
        return [seq for source, _, seq in stored(job) if source == "a"]

    assert left() == [0, 1, 2, 3, 4, 5]
    ids = [entry[0] for entry in job.client.xreadgroup("slow", "me", {job.events_key: ">"}, len(camera) + 4)[0][1]]
    job.client.xack(job.events_key, "slow", *ids[:-2], ids[-1])
    assert left() == [2, 3, 4, 5]
    job.client.xack(job.events_key, "slow", *ids)
    assert left() == [4, 5]
    job.client.xgroup_destroy(job.events_key, "slow")
    assert left() == []
    assert archived(out) == keys(camera + frames(range(6)))


def test_readers_are_told_of_what_has_moved(redis_server, job, lease, writer, out, caplog):
    with_files(job, "a")
    writer.write(frames([0]))
    with closing(lookonce.subscribe(redis_server.url, from_start=True)) as events:
        assert (next(events).seq, caplog.text) == (0, "")
        writer.write(frames([1]))
        archive(job, lease, out)
        writer.write(frames([2]))
        assert [next(events), next(events).seq] == [Trimmed(events=None), 2]
    for options in ({"from_start": True}, {"group": "new"}):
        caplog.clear()
        assert [event.seq for event in islice(lookonce.subscribe(redis_server.url, **options), 1)] == [2]
        assert f"only in {out}" in caplog.text


def test_a_cameras_events_are_cut_by_age_and_kept_until_archived(job, lease, writer, out):
    writer.write(frames(range(3), epoch=5))
    with Archiver(job, lease.token, str(out), retain_seconds=0.1) as archiver:
        wait_until(lambda: archiver.parts)
        archiver.finish()
    assert len(stored(job)) == 3
    writer.write(frames(range(3, 5), epoch=5))
    time.sleep(0.55)
    retention = Retention(job, -5, 0.5)
    assert (retention.trim({}), stored(job)) == ({}, [("a", 5, 3), ("a", 5, 4)])
    time.sleep(0.55)
    assert (retention.trim({}), stored(job)) == ({"--output": 2}, [])
    writer.write(frames([5], epoch=5))
    archive(job, lease, out)
    (out / "part-00000000.parquet").unlink()
    writer.write(frames([6], epoch=5))
    archive(job, lease, out)
    assert archived(out) == [("a", 5, 5), ("a", 5, 6)]
    drop_output(job)
    writer.write(frames([7], epoch=5))
    assert (Retention(job, -5, 3600).trim({}), stored(job)) == ({}, [])


@pytest.mark.parametrize("may_ask", [True, False], ids=["with INFO", "without"])
def test_a_job_far_larger_than_redis_gets_through(job, lease, writer, out, may_ask):
    with_files(job, "a")
    job.client.config_set("maxmemory", job.client.info("memory")["used_memory"] + 700_000)
    if not may_ask:
        job.client.execute_command("ACL", "SETUSER", "default", "-info")
    events = whole("a", 10_000)
    with Archiver(job, lease.token, str(out)) as archiver:
        for at in range(0, len(events), 500):
            writer.write(events[at : at + 500])
        archiver.finish()
    assert archived(out) == keys(events)
    assert 2 < archiver.parts < 40


def test_a_redis_too_full_to_grant_the_lease_is_drained(job, lease, writer, out):
    with_files(job, "a")
    writer.write(whole("a", 10))
    job.client.config_set("maxmemory", 1)
    job.client.delete(job.lease_key)
    assert (archive(job, lease, out).events, stored(job)) == (11, [])


def test_it_waits_out_a_restart_and_writes_nothing_twice(redis_server, job, lease, writer, out, monkeypatch):
    monkeypatch.setattr(archivers, "PART_BYTES", 1)
    monkeypatch.setattr(archivers, "BEHIND_SECONDS", 0.3)
    with_files(job, "a")
    events = whole("a", 30)
    writer.write(events[:10])
    job.client.save()
    with Archiver(job, lease.token, str(out)) as archiver:
        writer.write(events[10:20])
        wait_until(lambda: archiver.events == 20 and not archiver.behind)
        redis_server.kill()
        wait_until(lambda: archiver.behind)
        redis_server.start()
        writer.write(events[10:])
        wait_until(lambda: archiver.events == 31 and not archiver.behind)
        archiver.finish()
    assert (archived(out), stored(job)) == (keys(events), [])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(12))
def test_no_event_is_missing_or_twice_through_crashes_rollbacks_and_stale_runners(job, out, monkeypatch, seed):
    chance, client = random.Random(seed), job.client
    files = {name: whole(name, chance.randrange(60)) for name in "abcd"}
    monkeypatch.setattr(archivers, "PART_BYTES", chance.choice([1, 1500, 4000]))
    monkeypatch.setattr(archivers, "GRACE_SECONDS", 0)
    create, danger = places.Folder.create, [0.0]

    def create_or_die(place, name, content):
        for act in (lambda: create(place, name, content), lambda: None):
            if name.startswith("part") and chance.random() < danger[0]:
                raise Killed
            act()

    def restore(snapshot):
        client.flushall()
        for key, value in snapshot.items():
            client.restore(key, 0, value)
        client.set(job.lease_key, "token")
        with_files(job, *files)

    def write(name, most):
        done = job.progress([name]).get(name)
        writer.write(files[name][done.seq if done else 0 :][:most])

    monkeypatch.setattr(places.Folder, "create", create_or_die)
    snapshots, writer, epoch = [{}], Writer(job, "token"), 0
    restore({})
    runners = [stepped(job, "token", out)]
    for _ in range(120):
        act = chance.choices(["write", "camera", "step", "save", "roll back", "start"], [8, seed % 2, 8, 2, 1, 1])[0]
        if act == "write":
            write(chance.choice("abcd"), chance.randrange(1, 12))
        elif act == "camera":
            writer.write(frames(range(3), "gate", epoch := epoch + 1))
        elif act == "save":
            snapshots.append({key: client.dump(key) for key in client.scan_iter()})
        elif act == "roll back":
            restore(chance.choice(snapshots))
        elif act == "start" or not runners:  # the one before may live on, and think that it has the lease
            runners = [*runners[-1:], stepped(job, "token", out)]
        else:
            runner, danger[0] = chance.choice(runners), 0.15
            try:
                runner.step()
                runner.step()
            except Killed:
                runners.remove(runner)
            danger[0] = 0

    for name in files:
        write(name, 100)
    expected, of_camera = keys(chain(*files.values())), [key for key in stored(job) if key[1]]
    for runner in runners[:1]:
        runner.finish()
    export(job, exported := out.parent / "all.parquet")
    stepped(job, "token", out).finish()
    for found in (archived(out), archived(exported.parent)):
        assert [key for key in found if not key[1]] == expected
        assert len(set(found)) == len(found)
        assert set(of_camera) <= set(found)
    assert stored(job) == of_camera


def test_an_id_that_stands_for_another_event_after_a_rollback_is_read_again(job, lease, writer, out):
    with_files(job, "a", "b")
    archiver = stepped(job, lease.token, out)
    info = job.client.dump(job.info_key)
    writer.write(whole("a", 2))
    ids = [entry_id for entry_id, _ in job.client.xrange(job.events_key)]
    archiver.step()
    job.client.delete(job.events_key)
    job.client.restore(job.info_key, 0, info, replace=True)
    for entry_id, event in zip(ids, whole("b", 2), strict=True):
        job.client.xadd(job.events_key, {"source": "b", "json": lookonce.events.encode(event)}, entry_id)
    archiver.finish()
    assert archived(out) == keys(whole("a", 2) + whole("b", 2))


def test_a_runner_that_has_lost_its_lease_stops(job, lease, writer, out):
    with_files(job, "a")
    writer.write(frames([0]))
    with Archiver(job, lease.token, str(out)) as archiver:
        job.client.set(job.lease_key, "another's")
        wait_until(lambda: archiver.failure)
        with pytest.raises(UnfinishedError, match="another runner"):
            archiver.finish()
    assert (len(stored(job)), list(out.iterdir())) == (1, [])


def test_an_output_may_come_late_and_move_but_not_change_once_it_alone_has_events(job, lease, writer, out, tmp_path):
    with_files(job, "a")
    writer.write(frames(range(3)))
    drop_output(job)
    job.client.xgroup_create(job.events_key, "slow", id="0")
    archive(job, lease, tmp_path / "first")
    job.client.xgroup_destroy(job.events_key, "slow")
    archive(job, lease, out)
    writer.write(frames([3]))
    for refused in (
        lambda: drop_output(job),
        *(lambda it=it: archive(job, lease, tmp_path / it) for it in ("first", "b")),
    ):
        with pytest.raises(UsageError, match=f"keeps its events in {out}"):
            refused()
    moved = shutil.move(out, tmp_path / "moved")
    with pytest.raises(UsageError, match="lacks parts"):
        archive(job, lease, out)
    archive(job, lease, moved)
    assert archived(moved) == keys(frames(range(4)))
    (moved / "part-00000000.parquet").unlink()
    with pytest.raises(UsageError, match=r"lacks part-00000000\.parquet"):
        archive(job, lease, moved)


def test_another_jobs_parts_are_refused_but_a_lost_jobs_are_carried_on(job, lease, writer, out, caplog):
    with_files(job, "a")
    writer.write(frames(range(3)))
    archive(job, lease, out)
    other = Job(job.client, "other")
    with_files(other, "a")
    with pytest.raises(UsageError, match="holds job main's events"):
        archive(other, lease, out)
    for name, change, why in [
        ("b", {}, "a was a source"),
        ("a", {"size": 2}, "a's size was 1"),
        ("a", {"threshold": 1}, "threshold was 0.5"),
    ]:
        job.client.delete(job.info_key, job.files_key, job.progress_key, job.events_key)
        with_files(job, name, **change)
        with pytest.raises(UsageError, match=f"an earlier job main, in which {why}"):
            archive(job, lease, out)
    with_files(job, "a")
    writer.write(whole("a", 5))
    assert (archive(job, lease, out).events, archived(out)) == (3, keys(whole("a", 5)))
    assert "has 3 events of job main already" in caplog.text


def test_an_archived_end_is_final_and_a_gap_stops_the_job(job, lease, writer, out):
    with_files(job, "a", "b")
    failed = [*frames([0]), End(source="a", seq=1, frames=1, status="partial", error="a decoder died")]
    writer.write(failed)
    archive(job, lease, out)
    job.client.delete(job.progress_key)
    writer.write(whole("a", 5))
    assert archive(job, lease, out).events == 0
    writer.write(whole("b", 5))
    job.client.xtrim(job.events_key, 2, approximate=False)
    with pytest.raises(UnfinishedError, match="some of b's events are neither in Redis nor in"):
        archive(job, lease, out)
    assert (archived(out), len(stored(job))) == (keys(failed), 2)


def test_a_place_that_will_not_do_is_refused_at_once(job, lease, tmp_path):
    for name in ("file", "theirs/deep/x.parquet", "damaged/part-00000000.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text("hello")
    for output, why in {
        tmp_path / "file": "not a folder",
        tmp_path / "file" / "below": "Not a directory",
        tmp_path / "theirs": r"other Parquet files, such as 'deep/x\.parquet'",
        tmp_path / "damaged": "is damaged",
        "gs://me:hunter2@bucket": "^--output must be a folder or s3://BUCKET/PREFIX$",
        "": "must be a folder",
    }.items():
        with pytest.raises(UsageError, match=why):
            archive(job, lease, output)


def test_a_footer_of_many_files_is_read(job, lease, writer, out):
    names = [f"clips/{at}.mp4" for at in range(2500)]
    with_files(job, *names)
    for expected in (2500, 0):
        job.client.delete(job.progress_key)
        writer.write([End(source=name, frames=0, status="failed", error="no video") for name in names])
        assert archive(job, lease, out).events == expected


FULL_DISK = """
import pathlib, shutil, subprocess, sys
from lookonce.archive.archiver import Archiver
from lookonce.errors import LookonceError
from lookonce.streams.connection import create_client
from lookonce.streams.job import Job

url, token, disk = sys.argv[1:]
job = Job(create_client(url), "main")
for options in ("ro", "remount,rw,size=8k", "remount,size=1m"):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", disk], check=True)
    try:
        with Archiver(job, token, disk) as archiver:
            archiver.finish()
    except LookonceError as error:
        print(error.exit_status, str(error).rpartition(": ")[2], end=" ")
    print(job.event_count(), [path.name for path in pathlib.Path(disk).iterdir()])
shutil.copytree(disk, disk + "-copy")
"""


def test_a_full_disk_stops_the_job_and_loses_nothing(redis_server, job, lease, writer, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    with_files(job, "a")
    writer.write(whole("a", 5000))
    command = ["unshare", "-rm", sys.executable, "-c", FULL_DISK, redis_server.url, lease.token, disk]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "2 Read-only file system 5001 []",
        "3 No space left on device 5001 []",
        "0 ['part-00000000.parquet']",
    ]
    assert archived(f"{disk}-copy") == keys(whole("a", 5000))


def test_parts_in_s3_through_a_race_a_lost_reply_and_an_outage(job, lease, writer, bucket, tmp_path, monkeypatch):
    with_files(job, "a")
    events, output = whole("a", 9), f"{bucket.url}/runs/one"
    bucket.put("runs/one-more/theirs.parquet", b"")
    with pytest.raises(UsageError, match="bucket that does not exist"):
        archive(job, lease, f"{bucket.url}-not/runs")

    writer.write(events[:2])
    stale = stepped(job, lease.token, output)
    stale.step()
    before = {key: job.client.dump(key) for key in (job.info_key, job.events_key, job.progress_key)}
    writer.write(events[2:4])
    assert archive(job, lease, output + "/").events == 4
    for key, value in before.items():
        job.client.restore(key, 0, value, replace=True)
    writer.write(events[2:6])
    stale.finish()
    assert stale.events == 2

    writer.write(events[6:8])
    archiver, create = stepped(job, lease.token, output), places.Bucket.create
    with monkeypatch.context() as patch:
        patch.setattr(places.Bucket, "create", lambda *arguments: create(*arguments) or create(*arguments))
        archiver.finish()
    assert archiver.events == 2

    writer.write(events[8:])
    with Archiver(job, lease.token, output) as archiver, monkeypatch.context() as patch:
        patch.setattr(archivers, "STORE_PATIENCE_SECONDS", 0.2)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        forget_client()
        with pytest.raises(UnfinishedError, match="cannot be reached"):
            archiver.finish()
    forget_client()
    assert len(stored(job)) == 2
    archive(job, lease, output)

    names = [key for key in bucket.keys() if key.startswith("runs/one/")]  # noqa: SIM118
    assert names == [f"runs/one/part-0000000{at}.parquet" for at in range(4)]
    for at, name in enumerate(names):
        (tmp_path / f"{at}.parquet").write_bytes(bucket.get(name))
    assert archived(tmp_path) == keys(events)
    assert export(job, tmp_path / "all.jsonl") == 10
