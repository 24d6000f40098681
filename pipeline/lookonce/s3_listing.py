"""The objects that an s3:// key, prefix or glob stands for."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import groupby, islice
from typing import NamedTuple

from lookonce import s3
from lookonce.errors import UsageError
from lookonce.media_names import WILDCARD, is_media, takes_any_kind

_PAGE, _RUN = 1000, 10_000
_LISTED_FOR_A_REQUEST = 20  # listing so many objects costs about as much as asking for one


class Object(NamedTuple):
    url: str
    size: int
    etag: str | None


def look_up(url: str) -> Object | None:
    """None if there is no such key, which is refused like any other to someone who may list only some prefixes."""
    if _may_be_object(url):
        bucket, key = s3.split(url)
        with suppress(UsageError), s3.errors(f"source {url}"):
            reply = s3.client().head_object(Bucket=bucket, Key=key)
            return Object(url, reply["ContentLength"], reply.get("ETag"))
    return None


def look_up_neighbours(urls: Iterable[str]) -> dict[str, Object]:
    """Those of the objects that lie so close together that listing finds them sooner than a request for each."""
    found = {}
    for bucket, in_bucket in groupby(sorted(filter(_may_be_object, urls)), key=lambda url: s3.split(url)[0]):
        while len(run := list(islice(in_bucket, _RUN))) * _LISTED_FOR_A_REQUEST >= _PAGE:
            shared = s3.split(os.path.commonprefix(run))[1]  # noqa: RUF071 (a key is no path)
            prefix, before_first = shared[: shared.rfind("/") + 1], s3.split(run[0])[1][:-1]
            wanted, allowance = set(run), _PAGE
            with suppress(UsageError):  # reading objects takes no right to list them
                for each in _list(run[0], bucket, prefix, StartAfter=before_first):
                    if each.url in wanted:
                        found[each.url] = each
                        allowance += _LISTED_FOR_A_REQUEST
                    allowance -= 1
                    if not allowance or each.url >= run[-1]:
                        break
    return found


def find(url: str) -> Iterator[tuple[str, Object]]:
    """Each media object under a prefix or glob, in the order of their keys, with its path within their folder."""
    bucket, key = s3.split(url)
    folder = key.removesuffix("/") + "/" if key else ""
    searches = [(folder, folder, list[str]())]
    if wildcard := WILDCARD.search(key):  # but a prefix that exists is no pattern, whatever is in its name
        prefix = key[: wildcard.start()].rstrip(".")  # MinIO refuses one that ends in "/."
        root = prefix[: prefix.rfind("/") + 1]
        searches.append((prefix, root, key[len(root) :].removesuffix("/").split("/")))
    any_kind, found = takes_any_kind(key), False
    for prefix, root, pattern in searches:
        skipped = len(f"s3://{bucket}/{root}")
        for each in _list(url, bucket, prefix):
            if _matches(pattern, each.url[skipped:].split("/"), any_kind):
                found = True
                yield each.url[skipped:], each
        if found:
            return
    problem = "matches no" if wildcard else "is not an object that can be read, nor a prefix with a"
    raise UsageError(f"source {url} {problem} video or image file")


def _may_be_object(url: str) -> bool:
    """A key that ends in a slash only marks a folder."""
    return bool(s3.split(url)[1]) and not url.endswith("/")


def _list(what: str, bucket: str, prefix: str, **options: str) -> Iterator[Object]:
    with s3.errors(f"source {what}"):
        for page in s3.client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, **options):
            for entry in page.get("Contents", ()):
                yield Object(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag"))


def _matches(pattern: Sequence[str], parts: Sequence[str], any_kind: bool) -> bool:
    """As a glob on disk does: no wildcard matches a hidden name, and a folder stands for its media files."""
    if not parts or not parts[-1]:  # a folder's marker
        return False
    if not pattern:
        return is_media(parts[-1]) and not any(part.startswith(".") for part in parts)
    hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(pattern[1:], parts, any_kind) or (not hidden and _matches(pattern, parts[1:], any_kind))
    if hidden or not (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])):
        return False
    if len(pattern) == len(parts) == 1:
        return any_kind or is_media(parts[0])
    return _matches(pattern[1:], parts[1:], any_kind)
