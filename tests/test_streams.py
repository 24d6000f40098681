"""The atomic write, the lease and the subscriber, against a real Redis."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import lookonce
from lookonce.errors import UnfinishedError, UsageError
from lookonce.events import Detection, End, Frame
from lookonce.streams import lease as leases
from lookonce.streams import subscriber
from lookonce.streams.job import Job, Progress
from lookonce.streams.lease import Lease
from lookonce.streams.retention import Retention
from lookonce.streams.writer import GapError, Writer
from tests.commands import stored_events
from tests.servers import wait_until


def frames(seqs, source="a", epoch=0):
    seen = [[Detection("cat", 1, 0.5, (1, 2, 3, 4))], []]
    return [
        Frame(source=source, epoch=epoch, seq=seq, frame=seq, pts_s=seq, width=9, height=9, detections=seen[seq % 2])
        for seq in seqs
    ]


def stored(job):
    return [(event["source"], event["epoch"], event["seq"]) for event in stored_events(job.client, job.name)]


@pytest.fixture
def job(redis_server, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.05)
    return Job(redis_server.client, "main")


@pytest.fixture
def lease(job):
    with Lease(job, on_taken=lambda: job.register({}, {}, more_to_come=True)) as lease:
        yield lease


@pytest.fixture
def writer(job, lease):
    return Writer(job, lease.token)


def test_an_entry_is_as_documented(job, writer):
    writer.write(frames([0]))
    ((_, fields),) = job.client.xrange("lookonce:{main}:events")
    assert fields == {
        b"source": b"a",
        b"json": b'{"type":"frame","v":1,"source":"a","epoch":0,"seq":0,"frame":0,"pts_s":0,"received_at":null,'
        b'"width":9,"height":9,"detections":[{"label":"cat","class_id":1,"score":0.5,"box":[1,2,3,4]}]}',
    }
    assert job.client.hgetall("lookonce:{main}:progress") == {b"a": b'{"epoch":0,"seq":1}'}


def test_a_repeat_is_skipped_a_gap_refused_and_an_end_final(job, writer):
    writer.write(frames([0, 1, 2]))
    writer.write(frames([0, 1]))
    writer.write(frames([2, 3]))
    with pytest.raises(GapError):
        writer.write(frames([5]))
    writer.write([End(source="a", seq=4, frames=4, status="ok")])
    writer.write(frames([4, 5]))
    assert stored(job) == [("a", 0, seq) for seq in range(5)]
    assert job.progress() == {"a": Progress(0, 5, "ok")}


def test_an_old_epoch_cannot_follow_a_new_one(job, writer):
    epoch = 1_798_871_990_000
    writer.write(frames([0], epoch=epoch) + frames([0], "b") + frames([0, 1], epoch=epoch + 1))
    writer.write(frames([1], epoch=epoch))
    assert stored(job) == [("a", epoch, 0), ("a", epoch + 1, 0), ("a", epoch + 1, 1), ("b", 0, 0)]


def test_a_job_has_one_runner_and_every_write_checks(job, lease, writer):
    with pytest.raises(UsageError, match="already running"), Lease(job):
        pass
    job.client.set(job.lease_key, "another")
    for write in (lambda: writer.write(frames([0])), writer.end_job):
        with pytest.raises(UnfinishedError, match="taken over"):
            write()
    assert stored(job) == []
    wait_until(lambda: lease.lost)


def test_a_dead_runners_lease_is_waited_out(job):
    job.client.set(job.lease_key, "dead", px=500)
    with Lease(job) as lease:
        assert job.client.get(job.lease_key).decode() == lease.token
    assert not job.client.exists(job.lease_key)


def test_a_server_that_would_evict_events_is_refused(job):
    job.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(UsageError, match="allkeys-lru"), Lease(job):
        pass


def test_a_full_redis_pauses_the_write_and_loses_nothing(job, lease, writer):
    job.client.config_set("maxmemory", 1)
    writing = threading.Thread(target=writer.write, args=[frames([0, 1])])
    writing.start()
    wait_until(lambda: lease.trouble)
    assert (writing.is_alive(), stored(job)) == (True, [])
    job.client.config_set("maxmemory", 0)
    writing.join()
    assert stored(job) == [("a", 0, 0), ("a", 0, 1)]


def test_subscribers_get_typed_events_filtered_and_skip_unknown_types(redis_server, job, writer):
    writer.write(frames(range(4)) + frames(range(2), "b"))
    job.client.xadd(job.events_key, {"source": "a", "json": '{"v":1,"type":"weather"}'})
    writer.end_job()
    writer.end_job()
    *found, end = lookonce.subscribe(redis_server.url, from_start=True, until_end=True, sources=["a"], labels="cat")
    assert (found, end.type) == (frames([0, 2]), "job_end")
    assert list(lookonce.subscribe(redis_server.url, until_end=True)) == []


def test_a_group_redelivers_the_event_in_hand_and_no_other(redis_server, job, writer):
    writer.write(frames(range(1200)))
    writer.end_job()
    for event in lookonce.subscribe(redis_server.url, group="alerts"):
        if event.seq == 700:
            break
    *rest, _ = lookonce.subscribe(redis_server.url, group="alerts", until_end=True)
    assert [event.seq for event in rest] == list(range(700, 1200))
    assert job.client.xpending(job.events_key, "alerts")["pending"] == 0


def test_a_subscriber_outlasts_a_restart(redis_server, job, writer):
    writer.write(frames([0]))
    job.client.save()
    with closing(lookonce.subscribe(redis_server.url, from_start=True)) as events:
        assert next(events).seq == 0
        redis_server.kill()
        threading.Timer(0.7, lambda: (redis_server.start(), writer.write(frames([1])))).start()
        assert next(events).seq == 1


def test_trimming_waits_for_groups(job, writer):
    writer.write(frames([0], epoch=1))
    time.sleep(0.01)
    writer.write(frames([1], epoch=1))
    job.client.xgroup_create(job.events_key, "slow", id="0")
    Retention(job, -5).trim()
    (first, _), _ = job.client.xreadgroup("slow", "me", {job.events_key: ">"})[0][1]
    Retention(job, -5).trim()
    job.client.xack(job.events_key, "slow", first)
    Retention(job, 3600).trim()
    assert len(stored(job)) == 2
    Retention(job, -5).trim()
    assert stored(job) == [("a", 1, 1)]


def test_trimming_takes_cameras_events_from_among_files(job, writer):
    job.register({}, {"file": {}}, more_to_come=True)
    retention = Retention(job, -5)
    for seq in range(2):
        writer.write(frames([seq], "file") + frames(range(6000 * seq, 6000 * (seq + 1)), "gate", epoch=1))
        retention.trim()
    assert stored(job) == [("file", 0, 0), ("file", 0, 1)]


def test_slow_members_share_the_work_and_keep_what_they_hold(redis_server, job, writer, monkeypatch):
    monkeypatch.setattr(subscriber, "_TAKE_OVER_MS", 600)
    monkeypatch.setattr(subscriber, "_REPORT_SECONDS", 0.1)
    writer.write(frames(range(100)))
    job.client.xadd(job.events_key, {"someone": "else's"})
    writer.end_job()

    def member(_):
        events = lookonce.subscribe(redis_server.url, group="slow", until_end=True)
        return [event.seq for event in events if time.sleep(0.03) or event.type == "frame"]

    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(member, range(2))
    assert (bool(one), bool(two), sorted(one + two)) == (True, True, list(range(100)))
