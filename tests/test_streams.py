"""The atomic write and the lease, against a real Redis."""

import threading

import pytest

from lookonce.errors import UnfinishedError, UsageError
from lookonce.events import Detection, End, Frame
from lookonce.streams.job import Progress
from lookonce.streams.lease import Lease
from lookonce.streams.writer import GapError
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


def test_a_job_can_start_on_a_full_redis(job):
    job.client.config_set("maxmemory", 1)
    with Lease(job, on_taken=lambda: job.register({"threshold": 1}, {"a": {"size": 1}}, more_to_come=True)):
        assert (job.file_names(), job.latest(job.client).name) == (["a"], "main")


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
