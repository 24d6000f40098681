"""Requests for a remote file's bytes, by HTTP or from S3.

Errors hold no secret. UsageError means that asking again would not help; UnfinishedError that it might.
"""

import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from lookonce import s3
from lookonce.errors import UnfinishedError, UsageError
from lookonce.urls import scheme_of

if TYPE_CHECKING:
    from requests import Response, Session

CHANGED = "has changed since the job listed it"
UNTRUSTED = "failed TLS: its certificate may be untrusted, out of date or for another name"
PLAYLIST_SUFFIXES = (".m3u8", ".m3u")
RETRY_PAUSES: tuple[float, ...] = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_RETRY_SECONDS = 90.0  # which attempts that time out would otherwise far exceed
_CONNECT_SECONDS, _READ_SECONDS = 10.0, 30.0
_CONNECTIONS = 64
_Result = TypeVar("_Result")


class Address(NamedTuple):
    url: str
    certificate: str | None = None
    certificate_name: str | None = None


class Body(NamedTuple):
    """A good response, not read yet."""

    start: int  # 0 from a server that ignores ranges, whatever was asked for
    size: int | None  # of the whole file
    version: str | None  # its ETag, or else its time
    read: Callable[[int], bytes]  # so many bytes, or fewer at the end
    close: Callable[[], None]
    has_ranges: bool = True
    is_playlist: bool = False


def fetch(address: Address, start: int = 0, version: str | None = None) -> Body:
    """The file from `start` on, provided that it still has this version."""
    if scheme_of(address.url) == "s3":
        body = _fetch_object(address.url, start, version)
    else:
        body = _fetch_url(address, f"{start}-" if start else None, version)
    if version and body.version != version:  # not every server heeds If-Match
        body.close()
        raise UsageError(CHANGED)
    return body


def describe_url(address: Address) -> Body:
    """A closed response. It asks for one byte, since a signed URL is not valid for HEAD."""

    def ask() -> Body:
        body = _fetch_url(address, "0-0", None)
        try:
            if body.has_ranges:
                body.read(2)  # to its end, so that the connection is used again
        finally:
            body.close()
        return body

    return retried(ask, RETRY_PAUSES[:4])


def retried(attempt: Callable[[], _Result], pauses: tuple[float, ...]) -> _Result:
    deadline = time.monotonic() + _RETRY_SECONDS
    for pause in pauses:
        try:
            return attempt()
        except UnfinishedError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
    return attempt()


def _fetch_object(url: str, start: int, version: str | None) -> Body:
    bucket, key = s3.split(url)
    conditions = ({"Range": f"bytes={start}-"} if start else {}) | ({"IfMatch": version} if version else {})
    with s3.errors(causes={"PreconditionFailed": CHANGED}):
        reply = s3.client().get_object(Bucket=bucket, Key=key, **conditions)

    def read(count: int) -> bytes:
        with s3.errors():
            return bytes(reply["Body"].read(count))

    start, size = _extent(reply.get("ContentRange"), reply.get("ContentLength"))
    return Body(start, size, reply.get("ETag"), read, reply["Body"].close)


def _fetch_url(address: Address, span: str | None, version: str | None) -> Body:
    asked = {"Range": f"bytes={span}"} if span else {}
    if version and version.startswith('"'):  # a time or a weak ETag would never match
        asked["If-Match"] = version
    with _http_errors():
        response = _get(address, asked)
    status, headers = response.status_code, response.headers
    if status not in (200, 206):
        response.close()
        if status == 416 and span == "0-0":  # an empty file
            return _fetch_url(address, None, version)
        passing = status >= 500 or status in (408, 429)
        cause = CHANGED if status in (412, 416) else f"answered with HTTP status {status}"
        raise (UnfinishedError if passing else UsageError)(cause)

    def read(count: int) -> bytes:
        with _http_errors():
            return response.raw.read(count, decode_content=True)

    start, size = _extent(headers.get("Content-Range", "") if status == 206 else None, headers.get("Content-Length"))
    if headers.get("Content-Encoding", "identity") != "identity":  # its ranges and length are of other bytes
        size = None
    has_ranges = status == 206 and size is not None
    path, kind = urlsplit(response.url).path.lower(), headers.get("Content-Type", "").lower()
    is_playlist = "mpegurl" in kind or path.endswith(PLAYLIST_SUFFIXES)
    version = headers.get("ETag") or headers.get("Last-Modified")
    return Body(start, size, version, read, response.close, has_ranges, is_playlist)


def _extent(content_range: str | None, length: str | int | None) -> tuple[int, int | None]:
    """Where a response starts, and the whole file's size."""
    if content_range is None:
        return 0, int(str(length)) if str(length).isdecimal() else None
    if not (match := re.fullmatch(r"bytes[ =](\d+)-\d+/(?:(\d+)|\*)", content_range)):
        raise UsageError("answered with a Content-Range that is not valid")
    return int(match[1]), int(match[2]) if match[2] else None


def _get(address: Address, headers: dict[str, str]) -> "Response":
    from requests.auth import HTTPDigestAuth

    get = partial(
        _session(address.certificate_name).get,
        address.url,
        headers=headers | {"Accept-Encoding": "identity"},
        stream=True,
        timeout=(_CONNECT_SECONDS, _READ_SECONDS),
        verify=address.certificate or ssl.get_default_verify_paths().cafile or True,
    )
    parts = urlsplit(address.url)
    if parts.username is None:
        return get()
    user, password = parts.username, parts.password or ""
    response = get(auth=HTTPDigestAuth(unquote(user), unquote(password)))  # first, since Basic shows the password
    if response.status_code == 401 and "basic" in response.headers.get("WWW-Authenticate", "").lower():
        response.close()
        return get(auth=(unquote_to_bytes(user), unquote_to_bytes(password)))  # type: ignore[arg-type]
    return response


@cache
def _session(certificate_name: str | None) -> "Session":
    from requests import Session  # slow to import, and most jobs have no URL
    from requests.adapters import HTTPAdapter

    session, adapter = Session(), HTTPAdapter()
    adapter.init_poolmanager(_CONNECTIONS, _CONNECTIONS, server_hostname=certificate_name)
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    return session


@contextmanager
def _http_errors() -> Iterator[None]:
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (OSError, ValueError, HTTPError) as error:  # their messages hold the whole URL
        root: BaseException = error
        while inner := root.__cause__ or (not root.__suppress_context__ and root.__context__):
            root = inner
        if isinstance(root, ssl.SSLCertVerificationError):
            raise UsageError(UNTRUSTED) from None
        cause = "timed out" if isinstance(root, TimeoutError) else getattr(root, "strerror", None)
        kind = UsageError if isinstance(error, ValueError) else UnfinishedError
        raise kind(f"cannot be read: {cause or type(root).__name__}") from None
