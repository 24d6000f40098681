"""Where parts are kept: a folder, or a prefix in S3."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lookonce import s3
from lookonce.errors import LookonceError, UnfinishedError, UsageError
from lookonce.files import AlreadyThereError, sync_folder, whole_file
from lookonce.urls import scheme_of


class Folder:
    def __init__(self, location: str) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(location)))
        self.address = str(self._path)

    def prepare(self) -> None:
        try:
            missing = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
            self._path.mkdir(parents=True, exist_ok=True)
            for folder in missing:
                sync_folder(folder.parent)
            for abandoned in self._path.glob(".part-*.partial"):
                abandoned.unlink(missing_ok=True)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"cannot write to {self.address}: {cause}") from None

    def names(self) -> Iterator[str]:
        """Of the files in it, at any depth."""

        def refuse(error: OSError) -> None:
            if error.filename == self.address:
                raise error

        with self._reading(""):
            for folder, _, names in os.walk(self._path, onerror=refuse):
                yield from (os.path.relpath(os.path.join(folder, name), self._path) for name in names)

    def create(self, name: str, content: bytes) -> None:
        with whole_file(self._path / name) as file:
            file.write(content)

    def read(self, name: str, last: int | None = None) -> bytes:
        """All of it, or so many of its last bytes."""
        with self._reading(name), open(self._path / name, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - last) if last else 0)
            return file.read()

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self._path / name).unlink()

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"cannot read {self._path / name}: {error.strerror}") from None


class Bucket:
    def __init__(self, url: str) -> None:
        self._bucket, key = s3.split(url)
        self._prefix = f"{key.rstrip('/')}/".lstrip("/")
        self.address = f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def prepare(self) -> None:
        pass

    def names(self) -> Iterator[str]:
        with s3.errors(self.address):
            for page in s3.client().get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix):
                yield from (entry["Key"].removeprefix(self._prefix) for entry in page.get("Contents", ()))

    def create(self, name: str, content: bytes) -> None:
        with s3.errors(self.address):
            client = s3.client()
            try:
                client.put_object(**self._object(name), Body=content, IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status == 412:
                    raise AlreadyThereError(f"{self.address}/{name}") from None
                if status == 409:
                    raise UnfinishedError(f"{self.address}/{name} is being written by someone else") from None
                raise

    def read(self, name: str, last: int | None = None) -> bytes:
        with s3.errors(f"{self.address}/{name}"):
            span = {"Range": f"bytes=-{last}"} if last else {}
            return bytes(s3.client().get_object(**self._object(name), **span)["Body"].read())

    def remove(self, name: str) -> None:
        with suppress(LookonceError), s3.errors():
            s3.client().delete_object(**self._object(name))

    def _object(self, name: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}


Place = Folder | Bucket


def place_at(location: str) -> Place:
    scheme = scheme_of(location)
    if scheme not in (None, "s3") or not location:
        raise UsageError("--output must be a folder or s3://BUCKET/PREFIX")
    return Bucket(location) if scheme else Folder(location)


def check_writable(place: Place) -> None:
    """And that it refuses a second file of one name, which is what keeps two runners' parts apart."""
    place.prepare()
    probe = f".probe-{secrets.token_hex(8)}"
    try:
        place.create(probe, b"probe")
    except UnfinishedError as error:
        if isinstance(place, Bucket):
            raise
        raise UsageError(f"cannot write to {place.address}: {str(error).rpartition(': ')[2]}") from None
    try:
        with suppress(AlreadyThereError):
            place.create(probe, b"probe")
            raise UsageError(f"{place.address} is on a server that ignores If-None-Match, so parts could be lost")
    finally:
        place.remove(probe)
