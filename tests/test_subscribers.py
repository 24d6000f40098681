"""Reading a job's events from a real Redis, and trimming them."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from datetime import datetime, timedelta
from itertools import islice

import pytest

import lookonce
from lookonce.events import Trimmed
from lookonce.streams import cursors
from lookonce.streams.retention import Retention, backlogs
from lookonce.streams.subscriber import Subscription
from tests import commands
from tests.test_streams import frames, stored


def trim(job, seconds, limit_seconds=3600):
    return Retention(job, seconds, limit_seconds).trim(backlogs(job))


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
    trim(job, -5)
    (first, _), _ = job.client.xreadgroup("slow", "me", {job.events_key: ">"})[0][1]
    trim(job, -5)
    job.client.xack(job.events_key, "slow", first)
    trim(job, 3600)
    assert len(stored(job)) == 2
    trim(job, -5)
    assert stored(job) == [("a", 1, 1)]


def test_trimming_takes_cameras_events_from_among_files(job, writer):
    job.register({}, {"file": {}}, more_to_come=True)
    retention = Retention(job, -5, 3600)
    for seq in range(2):
        writer.write(frames([seq], "file") + frames(range(6000 * seq, 6000 * (seq + 1)), "gate", epoch=1))
        retention.trim({})
    assert stored(job) == [("file", 0, 0), ("file", 0, 1)]


def test_slow_members_share_the_work_and_keep_what_they_hold(redis_server, job, writer, monkeypatch):
    monkeypatch.setattr(cursors, "TAKE_OVER_MS", 600)
    monkeypatch.setattr(cursors, "REPORT_SECONDS", 0.1)
    writer.write(frames(range(100)))
    job.client.xadd(job.events_key, {"someone": "else's"})
    writer.end_job()

    def member(_):
        events = lookonce.subscribe(redis_server.url, group="slow", until_end=True)
        return [event.seq for event in events if time.sleep(0.03) or event.type == "frame"]

    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(member, range(2))
    assert (bool(one), bool(two), sorted(one + two)) == (True, True, list(range(100)))


def test_a_killed_members_events_go_to_another(redis_server, job, writer, monkeypatch):
    monkeypatch.setattr(cursors, "TAKE_OVER_MS", 300)
    writer.write(frames(range(50)))
    writer.end_job()
    dies_at_20 = "[os._exit(0) for event in lookonce.subscribe(sys.argv[1], group='g') if event.seq == 20]"
    subprocess.run([sys.executable, "-c", f"import os, sys, lookonce; {dies_at_20}", redis_server.url], check=True)
    seen = {
        event.seq
        for event in lookonce.subscribe(redis_server.url, group="g", until_end=True, labels="cat")
        if event.type == "frame"
    }
    assert set(range(20, 50, 2)) <= seen <= set(range(10, 50, 2))


@pytest.mark.parametrize("saved", [True, False], ids=["with the group", "from before the group"])
def test_a_group_survives_a_restart(redis_server, job, writer, saved):
    writer.write(frames(range(2)))
    job.client.save()
    with closing(lookonce.subscribe(redis_server.url, group="g")) as events:
        assert [event.seq for event in islice(events, 2)] == [0, 1]
        if saved:
            job.client.save()
        redis_server.kill()
        threading.Timer(0.7, lambda: (redis_server.start(), writer.write(frames([2])))).start()
        expected = [2] if saved else [0, 1, 2]
        assert [event.seq for event in islice(events, len(expected))] == expected


def test_replay_from_a_time(redis_server, job, writer):
    writer.write(frames([0]))
    time.sleep(0.01)
    moment = time.time()
    writer.write(frames([1]))
    writer.end_job()

    def seqs(since, **options):
        *events, _ = lookonce.subscribe(redis_server.url, since=since, until_end=True, **options)
        return [event.seq for event in events]

    local = datetime.fromtimestamp(moment)
    for since in (moment, local, local.isoformat(), local.astimezone().isoformat(" ")):
        assert seqs(since) == [1]
    assert seqs("1h") == seqs(timedelta(minutes=1)) == seqs(0) == [0, 1]
    assert seqs(moment, group="new") == [1]
    printed = commands.lookonce("tail", "--redis", redis_server.url, "--since", local.isoformat(), "--until-end").stdout
    assert [event.get("seq") for event in commands.json_lines(printed)] == [1, None]
    for since in ("yesterday", "15", "", 1e13):
        with pytest.raises(lookonce.LookonceError, match=r"is no (Unix )?time"):
            seqs(since)


@pytest.mark.parametrize("with_files", [False, True])
def test_past_the_limit_a_slow_group_is_told_how_many_it_lost(redis_server, job, writer, with_files):
    job.register({}, {"file": {}} if with_files else {}, more_to_come=True)
    writer.write(frames(range(3000), epoch=1))
    job.client.xgroup_create(job.events_key, "slow", id="0")
    held = job.client.xreadgroup("slow", "dead", {job.events_key: ">"}, 10)[0][1]
    job.client.xack(job.events_key, "slow", *(entry_id for entry_id, _ in held[:4]))
    assert trim(job, -5) == {}
    assert backlogs(job)["slow"].events == 2996

    assert trim(job, -5, limit_seconds=-5) == {"slow": 2996}
    writer.write(frames(range(3000, 3010), epoch=1))
    assert backlogs(job)["slow"].events == 10
    for _ in range(2):  # it is told again until it has asked for the next event
        assert next(lookonce.subscribe(redis_server.url, group="slow", sources="a")) == Trimmed(events=2996)
    assert [event.type for event in islice(lookonce.subscribe(redis_server.url, group="slow"), 4)][1:] == ["frame"] * 3
    assert backlogs(job)["slow"].events == 8
    assert next(lookonce.subscribe(redis_server.url, group="slow")).seq == 3002


def test_a_lone_reader_is_told_only_of_events_that_it_missed(redis_server, job, writer):
    writer.write(frames([0], epoch=1))
    with closing(lookonce.subscribe(redis_server.url, from_start=True)) as events:
        assert next(events).seq == 0
        trim(job, -5)
        writer.write(frames([1], epoch=1))
        assert next(events).seq == 1
        writer.write(frames([2], epoch=1))
        trim(job, -5)
        writer.write(frames([3], epoch=1))
        assert [next(events), next(events).seq] == [Trimmed(events=None), 3]
    assert next(lookonce.subscribe(redis_server.url, from_start=True)).seq == 3
    writer.end_job()
    result = commands.lookonce("tail", "--redis", redis_server.url, "--since", "1h", "--until-end")
    assert commands.json_lines(result.stdout)[0] == {"type": "trimmed", "v": 1, "events": None}
    assert "Some events were trimmed" in result.stderr


def test_a_full_redis_can_be_read_drained_and_trimmed(redis_server, job, writer):
    writer.write(frames(range(10), epoch=1))
    writer.end_job()
    job.client.xgroup_create(job.events_key, "g", id="0")
    job.client.config_set("maxmemory", 1)
    for options in ({"from_start": True}, {"group": "g"}):
        assert len(list(lookonce.subscribe(redis_server.url, until_end=True, **options))) == 11
    trim(job, -5)
    assert stored(job) == []


def test_an_entry_that_is_no_event_is_skipped_and_a_missing_job_is_not_made(redis_server, job, writer):
    for content in ("hello", "[1]", '{"type": "frame"}', '{"type": []}', b"\xff"):
        job.client.xadd(job.events_key, {"json": content})
    writer.end_job()
    assert [event.type for event in lookonce.subscribe(redis_server.url, group="g", until_end=True)] == ["job_end"]
    with closing(Subscription(redis_server.url, job="typo", group="g")) as subscription:
        assert subscription.advance()
    assert job.client.keys("*typo*") == []


def test_the_asyncio_twin_leaves_the_loop_free_and_redelivers_after_a_cancellation(redis_server, job, writer):
    seen = []

    async def member(stall_at):
        async with aclosing(lookonce.subscribe_async(redis_server.url, group="g", until_end=True)) as events:
            async for event in events:
                seen.append(getattr(event, "seq", "end"))
                await asyncio.sleep(3600 * (seen[-1] == stall_at))

    async def main():
        task = asyncio.create_task(member(stall_at=3))
        await asyncio.sleep(0.1)  # it is waiting for Redis now, and yet this runs
        writer.write(frames(range(6)))
        while 3 not in seen:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        writer.end_job()
        await member(stall_at=None)

    asyncio.run(main())
    assert seen == [0, 1, 2, 3, 3, 4, 5, "end"]


def test_tail_acknowledges_only_what_it_has_written(redis_server, job, writer):
    writer.write(frames(range(5)))
    writer.end_job()
    command = [commands.PROGRAM, "tail", "--redis", redis_server.url, "--group", "g", "--until-end"]
    with open("/dev/full", "w") as full:
        assert subprocess.run(command, stdout=full).returncode == 3
    assert [json.loads(line).get("seq") for line in subprocess.check_output(command).splitlines()] == [*range(5), None]


def test_subscribing_loads_neither_torch_nor_ray(redis_server, job, writer):
    writer.write(frames([0]))
    program = "next(lookonce.subscribe(sys.argv[1], from_start=True)); print({'torch', 'ray', 'av'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", f"import sys, lookonce; {program}", redis_server.url])
        == b"set()\n"
    )
