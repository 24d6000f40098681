"""`lookonce export`, and the rows that it shares with `--output`."""

import re
import shutil
from pathlib import Path

import duckdb
import msgspec
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.archive import export as exports
from lookonce.archive import rows
from lookonce.archive.export import export
from lookonce.errors import UsageError
from lookonce.events import Crossing, Detection, End, Frame, SourceDown, SourceEvent, SourceUp, decode, encode
from lookonce.files import whole_file
from tests import commands
from tests.archives import archive, archived, keys, whole, with_files
from tests.test_streams import frames

TEXT = st.text(max_size=5) | st.just("2027-01-02")
COUNT, REAL = st.integers(0, 2**31 - 1), st.floats(allow_nan=False, allow_infinity=False)
LONG = st.integers(0, 2**63 - 1)
ABOUT = {"source": st.text(min_size=1, max_size=5), "epoch": LONG, "seq": LONG}


def some(strategy):
    return st.just(()) | st.lists(strategy, min_size=1, max_size=2)


FOUND = st.builds(Detection, TEXT, COUNT, REAL, st.tuples(*[REAL] * 4), st.none() | LONG, some(TEXT))
EVENT = st.one_of(
    st.builds(
        Frame,
        **ABOUT,
        frame=LONG,
        pts_s=REAL,
        received_at=st.none() | REAL,
        width=COUNT,
        height=COUNT,
        detections=st.lists(FOUND, max_size=3),
        crossings=some(st.builds(Crossing, TEXT, LONG, TEXT, st.sampled_from(["in", "out"]))),
        reused=st.booleans(),
    ),
    st.builds(End, **ABOUT, frames=LONG, status=st.sampled_from(["ok", "failed"]), error=st.none() | TEXT),
    st.builds(SourceUp, **ABOUT),
    st.builds(SourceDown, **ABOUT, error=TEXT),
)


@settings(max_examples=40)
@given(st.lists(EVENT, min_size=1, max_size=5))
def test_rows_give_back_the_very_json_that_they_were_made_from(events):
    table = rows.from_json([encode(event) for event in events])
    for skipped in (0, 1):
        assert rows.to_json_lines(table.slice(skipped)) == b"".join(encode(it) + b"\n" for it in events[skipped:])


def test_every_field_of_an_event_has_a_column():
    def names(kind):
        return {field.name for field in msgspec.structs.fields(kind)}

    assert set(rows.SCHEMA.names) == set().union(*map(names, SourceEvent.__args__)) - {"v"} | {"type"}
    for column, kind in (("detections", Detection), ("crossings", Crossing)):
        assert {field.name for field in rows.SCHEMA.field(column).type.value_type} == names(kind)


def test_the_command_writes_either_format_and_overwrites_nothing(redis_server, job, writer, tmp_path):
    events = whole("a", 2500)
    writer.write(events)
    for content in ("hello", "[1]", '{"type": "frame"}', b"\xff", ""):
        job.client.xadd(job.events_key, {"source": "a", "json": content})
    job.client.xadd(job.events_key, {"someone": "else's"})
    writer.end_job()
    redis, lines = ("--redis", redis_server.url), tmp_path / "all.jsonl"
    printed = commands.lookonce("export", lines, *redis).stdout
    assert printed.startswith("Wrote 2,501 events of job main")
    assert list(map(decode, lines.read_bytes().splitlines())) == events
    assert export(job, tmp_path / "all.parquet") == 2501
    assert archived(tmp_path) == keys(events)
    assert pq.read_schema(tmp_path / "all.parquet").metadata == {b"lookonce.format": b"1"}
    assert "there is no job typo" in commands.refusal("export", tmp_path / "b.jsonl", "--job", "typo", *redis)
    for path, why in {
        lines: "already exists",
        tmp_path / "a.csv": "must end in",
        tmp_path / "no" / "a.jsonl": "folder is missing",
        Path("s3://bucket/a.parquet"): "local file",
    }.items():
        with pytest.raises(UsageError, match=why):
            export(job, path)


def test_a_job_with_no_events_gives_a_table_with_no_rows(job, lease, tmp_path):
    assert (export(job, tmp_path / "none.parquet"), archived(tmp_path)) == (0, [])


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(UsageError, match="already exists"), whole_file(tmp_path / "a"):
        (tmp_path / "a").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_events_that_move_to_parts_before_or_during_an_export_come_once(job, lease, writer, tmp_path, monkeypatch):
    with_files(job, "a")
    events, read_batch = whole("a", 5000), exports.read_batch
    writer.write(events[:100])
    archive(job, lease, tmp_path / "out")
    writer.write(events[100:])

    def read_then_archive(*arguments):
        found = read_batch(*arguments)
        archive(job, lease, tmp_path / "out")
        return found

    monkeypatch.setattr(exports, "read_batch", read_then_archive)
    export(job, tmp_path / "all.jsonl")
    assert job.event_count() == 0
    assert list(map(decode, (tmp_path / "all.jsonl").read_bytes().splitlines())) == events


def test_an_export_that_would_be_partial_is_refused(job, lease, writer, tmp_path):
    out = tmp_path / "out"
    with_files(job, "a", "b")
    for name in "ab":
        writer.write(whole(name, 3))
        archive(job, lease, out)
    with pytest.raises(UsageError, match="inside the job's output"):
        export(job, out / "all.parquet")
    for damage, why in [
        ((out / "part-00000000.parquet").unlink, "some of a's events are neither"),
        (lambda: (out / "part-00000001.parquet").write_text("hello"), "is damaged"),
        ((out / "part-00000001.parquet").unlink, "part-00000001.parquet is not in"),
        (lambda: shutil.rmtree(out), f"only in its output, and cannot read {out}"),
    ]:
        damage()
        with pytest.raises(UsageError, match=why):
            export(job, tmp_path / "all.parquet")
    assert list(tmp_path.iterdir()) == []


def test_events_that_are_gone_for_good_are_warned_of(job, writer, tmp_path, caplog):
    writer.write(frames(range(5)))
    job.client.xtrim(job.events_key, 2, approximate=False)
    assert export(job, tmp_path / "rest.jsonl") == 2
    assert "Some of a's events have been removed" in caplog.text


def test_the_documented_queries_run(job, lease, writer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_files(job, "a", "b")
    person = Detection("person", 14, 0.9, (1, 2, 3, 4), 7, ["porch"])
    about = {"source": "a", "frame": 0, "pts_s": 0, "width": 9, "height": 9}
    writer.write([Frame(**about, detections=[person], crossings=[Crossing("door", 7, "person", "in")])])
    writer.write([End(source="b", frames=0, status="failed", error="no video")])
    archive(job, lease, "out")
    queries = re.findall(r"SELECT.*?;", (Path(__file__).parents[1] / "docs" / "parquet.md").read_text(), re.DOTALL)
    assert [duckdb.sql(query).fetchall() for query in queries] == [
        [("a", "person", 1)],
        [("a", "door", "in", 1)],
        [("b", "failed", "no video")],
    ]
