"""Writing a file so that it is either whole or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lookonce.errors import UnfinishedError, UsageError


class AlreadyThereError(UsageError):
    def __init__(self, place: object) -> None:
        super().__init__(f"{place} already exists; remove it or choose another name")


def check_new(path: Path) -> None:
    """Before the work that would end in this file."""
    if os.path.lexists(path):
        raise AlreadyThereError(path)
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is missing or read-only")


@contextmanager
def whole_file(path: Path, replace: bool = False) -> Iterator[BinaryIO]:
    """A file that gets its name only once it is complete and on the disk."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(partial, path)  # of two who link, only one succeeds
        sync_folder(path.parent)
    except FileExistsError:
        raise AlreadyThereError(path) from None
    except OSError as error:
        raise UnfinishedError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    with whole_file(path, replace=True) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    """So that its new names outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
