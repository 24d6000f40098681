"""The files of a folder or glob, and what each is just now."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lookonce.errors import UsageError
from lookonce.media_names import WILDCARD, as_text, is_media, takes_any_kind


class LocalFile(NamedTuple):
    path: str  # absolute
    size: int
    modified: float
    real_path: str | None  # if a link leads there


class LocalFiles:
    """Looks at each file once, and at each of their folders once."""

    def __init__(self) -> None:
        self._folder = cache(_absolute_and_real)

    def look_up(self, path: str) -> LocalFile | None:
        """None unless it is a regular file."""
        try:
            status = os.lstat(path)
            if is_link := stat.S_ISLNK(status.st_mode):
                status = os.stat(path)
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if not os.access(path, os.R_OK):
            raise _unreadable(path)
        parent, slash, name = path.rpartition("/")
        folder, real_folder = self._folder(parent + slash)
        real_path = os.path.realpath(path) if is_link else None if real_folder == folder else real_folder + name
        return LocalFile(folder + name, status.st_size, status.st_mtime, real_path)

    def find(self, location: str) -> Iterator[tuple[str, str, LocalFile]]:
        """Each media file of a folder or glob: its path as given, and within the folder that they are all in."""
        if os.path.isdir(location):
            root, paths, problem = location, _walk(location), "holds no video or image file"
        elif WILDCARD.search(location):
            root = os.path.dirname(location)
            while root and not os.path.isdir(root):  # a folder that exists is no pattern, whatever is in its name
                root = os.path.dirname(root)
            paths = iter(sorted(glob.glob(glob.escape(root) + location[len(root) :], recursive=True)))
            problem = "matches no video or image file"
        else:
            root, paths = "", iter(())
            problem = "is not a regular file" if os.path.exists(location) else "does not exist"
        any_kind, found = takes_any_kind(location), False
        within = cache(lambda parent: os.path.relpath(parent or ".", root or ".").removesuffix("/") + "/")
        for path, file in self._files(paths, any_kind):
            parent, slash, name = path.rpartition("/")
            found = True
            yield path, within(parent + slash).removeprefix("./") + name, file
        if not found:
            # What looks like a URL with a mistyped scheme may hold a password.
            raise UsageError(f"source {re.sub(r':[^@]*@', ':...@', as_text(location)) or repr('')} {problem}")

    def _files(self, paths: Iterator[str], any_kind: bool) -> Iterator[tuple[str, LocalFile]]:
        for path in paths:
            wanted = any_kind or is_media(path)
            if wanted and (file := self.look_up(path)):
                yield path, file
            elif os.path.isdir(path):
                yield from self._files(_walk(path), any_kind)
            elif wanted:
                raise _unreadable(path)


def _absolute_and_real(folder: str) -> tuple[str, str]:
    return os.path.join(Path(folder).absolute(), ""), os.path.join(os.path.realpath(folder), "")


def _unreadable(path: str) -> UsageError:
    return UsageError(f"source {as_text(path)} is not a file that can be read")


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot list {as_text(error.filename)}: {error.strerror}")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix = os.path.join(parent, "")
        yield from (prefix + name for name in sorted(files) if is_media(name) and name[0] != ".")
