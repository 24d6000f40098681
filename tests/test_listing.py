"""Prefixes, globs and long lists, and what a job remembers of their files."""

import os

import pytest

from lookonce import Config, s3, s3_listing
from lookonce.errors import UsageError
from lookonce.events import End
from lookonce.identity import file_identities
from lookonce.sources import resolve_sources
from lookonce.streams import job as jobs
from tests.object_store import bucket as bucket

KEYS = """a/x.mp4 a/deep/y.JPG a/deep/er/x.mp4 a2/x.mp4 b/1?#%41@+é.MOV c[1]/z.png top.mp4 d.mp4/in.ts
a/notes.txt a/._x.mp4 a/.cache/z.mp4 b/take.raw""".split()
GIVEN = """a a/ a/deep a/x.mp4 a/* a* a?/*.mp4 **/x.mp4 **/*.mp4 a/** a/**/x.* */deep/ b/*.raw b/* b/1?#%41@+é.MOV c[1]
c[1]/*.png a/.cache a/.*/* a/notes.txt *.mp4 d.mp4 [ab]/*""".split()


def resolved(*sources):
    return resolve_sources(Config(sources=list(sources)))


def count_requests():
    made = []
    s3.client().meta.events.register("before-call.s3", lambda model, **_: made.append(model.name))
    return made


def test_a_bucket_is_listed_as_a_folder_is(bucket, tmp_path):
    for key in KEYS:
        bucket.put(key, key.encode())
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_text(key)
    bucket.put("a/marker.mp4/", b"")

    def found(location, root):
        return sorted((source.name.removeprefix(f"{root}/"), source.size) for source in resolved(location))

    for given in ["", *GIVEN]:
        for name in ("",) if given == "c[1]/*.png" else ("", "n="):
            assert found(f"{name}{bucket.url}/{given}", bucket.url) == found(f"{name}{tmp_path}/{given}", tmp_path)
    requests = count_requests()
    assert [source.name for source in resolved(f"n={bucket.url}/a/")] == ["n/deep/er/x.mp4", "n/deep/y.JPG", "n/x.mp4"]
    assert requests == ["ListObjectsV2"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{}/nope.mp4", "nope.mp4 is not an object that can be read, nor a prefix with a video"),
        ("{}/*.webm", "matches no video"),
        ("{}/a.m3u8", "is a playlist, which cannot be read from S3"),
        ("{}-other/a.mp4", "is in a bucket that does not exist"),
        ("s3://me:hunter2@bucket/a.mp4", "credentials go in the AWS variables"),
        ("s3://", "s3://BUCKET/KEY"),
    ],
)
def test_refusals(bucket, given, message):
    bucket.put("a.m3u8", b"#EXTM3U")
    with pytest.raises(UsageError, match=message) as refusal:
        resolved(given.format(bucket.url))
    assert "hunter2" not in str(refusal.value)


def test_a_list_of_neighbours_takes_one_request_and_keeps_its_order(bucket, monkeypatch):
    monkeypatch.setattr(s3_listing, "_LISTED_FOR_A_REQUEST", 200)
    urls = [bucket.put(f"v/{size}/a.mp4", b"x" * size) for size in range(9)][:0:-1]
    one_by_one = [(source.name, source.size, source.version) for url in urls for source in resolved(url)]
    requests = count_requests()
    assert [(source.name, source.size, source.version) for source in resolved(*urls)] == one_by_one
    assert requests == ["ListObjectsV2"]
    with pytest.raises(UsageError, match="nope is not an object"):
        resolved(*urls, f"{bucket.url}/v/nope")


def test_a_long_list_of_prefixes_is_not_taken_for_their_folder_markers(bucket, monkeypatch):
    monkeypatch.setattr(s3_listing, "_LISTED_FOR_A_REQUEST", 500)
    prefixes = [bucket.put(f"day/{camera}/", b"") for camera in "abc"]
    videos = [bucket.put(f"day/{camera}/x.mp4", b"x") for camera in "abc"]
    assert [source.name for source in resolved(*prefixes)] == videos


def test_a_changed_object_is_refused_by_name(bucket, job, writer, monkeypatch):
    monkeypatch.setattr(jobs, "_CHUNK", 2)
    urls = [bucket.put(f"{index}.mp4", b"first") for index in range(7)]
    job.register({}, file_identities(resolved(bucket.url)), more_to_come=True)
    writer.write([End(source=url, seq=0, frames=0, status="ok", error=None) for url in urls[1:6]])
    assert sorted(job.file_names()) == urls
    assert [task.source.name for task in job.tasks_left(resolved(bucket.url))] == [urls[0], urls[6]]
    bucket.put("6.mp4", b"nothing of it is stored")
    job.check_resumable({}, file_identities(resolved(*urls)))
    bucket.put("5.mp4", b"other")
    with pytest.raises(UsageError, match=f"cannot resume: {urls[5]}'s ETag"):
        job.check_resumable({}, file_identities(resolved(bucket.url)))


def test_a_local_file_is_known_by_where_it_really_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real").mkdir()
    (real := tmp_path / "real" / "a.mp4").write_text("abc")
    os.symlink("real", "folder"), os.symlink(real, "file.mp4")
    identities = file_identities(resolved("real", "folder", "./folder//a.mp4", "file.mp4", "real/../real/a.mp4"))
    found = [(each["place"], each["size"], each["modification time"]) for each in identities.values()]
    assert found == [(os.path.realpath(real), 3, real.stat().st_mtime)] * 5
