"""What Redis holds for one job. docs/events.md describes the keys."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import msgspec

from lookonce.config import check_name
from lookonce.errors import UsageError
from lookonce.events import Status
from lookonce.sources import Source
from lookonce.streams.connection import Client
from lookonce.tasks import Restart, Task

FORMAT = 1
_INDEX = "lookonce:jobs"
_CHUNK = 2000  # files in one command, so that none holds Redis up
# Redis checks its memory only at a script's first write, and always allows a deletion.
_WRITE_ANYWAY = "redis.call('DEL', KEYS[2]) redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"
_DELETE_UNLESS_RUNNING = "return redis.call('EXISTS', KEYS[1]) == 0 and redis.call('UNLINK', unpack(KEYS))"


class Progress(msgspec.Struct, omit_defaults=True):
    """How much of a source is stored."""

    epoch: int
    seq: int  # of its next event
    status: Status | None = None  # set once a file has ended
    error: str | None = None
    memory: bytes | None = None  # of the tracker, while a tracked file is unfinished
    restart: Restart | None = None  # of an unfinished file

    @property
    def frames(self) -> int:
        """Of a file."""
        return self.seq - (self.status is not None)


_decode_progress = msgspec.json.Decoder(Progress).decode


class SourceStatus(msgspec.Struct):
    """As the job's runner last saw it."""

    state: str
    rate: float
    frames: int  # for a camera, these two are since the runner started
    dropped: int | None  # None for a file
    share: float | None  # of a file
    last_error: str | None


class Job:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, check_name(name)
        # The braces put all of a job's keys in one hash slot, so that one script may write to them all.
        prefix = f"lookonce:{{{name}}}"
        self.events_key, self.progress_key, self.lease_key = f"{prefix}:events", f"{prefix}:progress", f"{prefix}:lease"
        self.info_key, self.files_key = f"{prefix}:info", f"{prefix}:files"

    @classmethod
    def latest(cls, client: Client) -> "Job":
        for name in client.zrevrange(_INDEX, 0, 0):
            return cls(client, name.decode())
        raise UsageError("this Redis holds no job yet; start one with `lookonce run`, or name one to wait for")

    @classmethod
    def existing(cls, client: Client, name: str | None) -> "Job":
        """With no name, the latest."""
        job = cls(client, name) if name else cls.latest(client)
        if not job.exists():
            raise UsageError(f"there is no job {job.name}; `lookonce job list` shows those that there are")
        return job

    @classmethod
    def all(cls, client: Client) -> list[tuple["Job", float]]:
        """Each with the Unix time of its last start, oldest first."""
        return [(cls(client, name.decode()), at) for name, at in client.zrange(_INDEX, 0, -1, withscores=True)]

    @staticmethod
    def lost_field(group: str) -> str:
        """In `info`: how many events the group has lost to trimming, and has not been told of."""
        return f"lost:{group}"

    def state(self) -> str:
        return "running" if self.client.exists(self.lease_key) else "ended" if self.has_ended() else "unfinished"

    def event_count(self) -> int:
        return int(self.client.xlen(self.events_key))

    def file_names(self) -> list[str]:
        return [name.decode() for name, _ in self.client.hscan_iter(self.files_key, count=_CHUNK)]

    def statuses(self) -> dict[str, SourceStatus]:
        """Of the cameras, and of the files that were begun and have not ended."""
        return msgspec.json.decode(self.client.hget(self.info_key, "sources") or b"{}", type=dict[str, SourceStatus])

    def set_statuses(self, statuses: dict[str, SourceStatus]) -> None:
        self.client.hset(self.info_key, "sources", msgspec.json.encode(statuses))

    def exists(self) -> bool:
        return bool(self.client.exists(self.info_key))

    def has_ended(self) -> bool:
        return bool(self.client.hexists(self.info_key, "ended"))

    def progress(self, sources: list[str] | None = None) -> dict[str, Progress]:
        """Of these sources, or of all, if anything of them is stored."""
        if sources is None:
            stored = ((name.decode(), value) for name, value in self.client.hscan_iter(self.progress_key, count=_CHUNK))
            return {name: _decode_progress(value) for name, value in stored}
        values = zip(sources, self._values(self.progress_key, sources), strict=True)
        return {name: _decode_progress(value) for name, value in values if value}

    def _values(self, key: str, fields: Iterable[str]) -> Iterator[bytes | None]:
        for chunk in _chunks(fields):
            yield from self.client.hmget(key, chunk)

    def tasks_left(self, sources: list[Source]) -> list[Task]:
        """The sources that have not ended, each from where its stored events stop."""
        values = self._values(self.progress_key, (source.name for source in sources))
        tasks = []
        for source, value in zip(sources, values, strict=True):
            stored = _decode_progress(value) if value else None
            if not stored:
                tasks.append(Task(source))
            elif source.live != bool(stored.epoch):
                was = "a camera" if stored.epoch else "a file"
                raise UsageError(f"{source.name} was {was} in job {self.name}; use another name or another --job")
            elif not stored.status:
                tasks.append(Task(source, stored.epoch, stored.seq, stored.restart))
        return tasks

    def check_resumable(self, settings: dict[str, Any], files: Mapping[str, dict[str, Any]]) -> None:
        """Refuse to add results to those that other settings or other files gave."""
        stored_format, stored_settings = self.client.hmget(self.info_key, ["format", "settings"])
        if int(stored_format or FORMAT) > FORMAT:
            raise UsageError(f"job {self.name} was stored by a newer lookonce; upgrade this one")
        if not files:
            return
        started = (name.decode() for name, _ in self.client.hscan_iter(self.progress_key, count=_CHUNK))
        settings_checked = False
        for names in _chunks(started):
            for name, identity in zip(names, self.client.hmget(self.files_key, names), strict=True):
                if identity and not settings_checked:
                    self._refuse_change("", json.loads(stored_settings), settings)
                    settings_checked = True
                if identity and name in files:
                    self._refuse_change(f"{name}'s ", msgspec.json.decode(identity), files[name])

    def _refuse_change(self, owner: str, before: dict[str, Any], now: dict[str, Any]) -> None:
        for key, value in now.items():
            if before.get(key) != value:
                raise UsageError(
                    f"job {self.name} cannot resume: {owner}{key} was {before.get(key)} and is now {value}; "
                    "restore it, or use another --job"
                )

    def register(self, settings: dict[str, Any], files: Mapping[str, dict[str, Any]], more_to_come: bool) -> None:
        """Also on a full Redis, which only a runner's `--output` can drain."""
        self._write_anyway("HSET", self.info_key, "format", FORMAT)
        if files:
            self._write_anyway("HSET", self.info_key, "settings", json.dumps(settings))
        if more_to_come:
            self.client.hdel(self.info_key, "ended")
        for names in _chunks(files):
            pairs = ((name, _encode_identity(files[name])) for name in names)
            self._write_anyway("HSET", self.files_key, *chain.from_iterable(pairs))
        self._write_anyway("ZADD", _INDEX, time.time(), self.name)

    def _write_anyway(self, command: str, key: str, *arguments: object) -> None:
        self.client.eval(_WRITE_ANYWAY, 2, key, f"{key}:nothing", command, *arguments)

    def delete(self) -> None:
        keys = (self.lease_key, self.events_key, self.progress_key, self.info_key, self.files_key)
        if self.client.eval(_DELETE_UNLESS_RUNNING, len(keys), *keys) is None:
            raise UsageError(f"job {self.name} is running; stop it first")
        self.client.zrem(_INDEX, self.name)

    def forget_if_empty(self) -> None:
        """So that a run that never got going doesn't become the latest job."""
        if not self.client.exists(self.progress_key):
            self.client.delete(self.info_key, self.files_key)
            self.client.zrem(_INDEX, self.name)


def _chunks(names: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(names)
    while chunk := list(islice(remaining, _CHUNK)):
        yield chunk


def _encode_identity(identity: dict[str, Any]) -> bytes:
    return msgspec.json.encode({key: value for key, value in identity.items() if value is not None})
