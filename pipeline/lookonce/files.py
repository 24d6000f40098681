"""Writing a file so that it is either whole or absent."""

import os
from pathlib import Path

from lookonce.errors import UnfinishedError, UsageError


def check_new(path: Path) -> None:
    """Before the work that would end in this file."""
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists; remove it or choose another name")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is missing or read-only")


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UnfinishedError(f"cannot write {path}: {error.strerror}") from None
