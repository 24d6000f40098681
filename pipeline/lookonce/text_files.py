"""Text files that users write."""

from pathlib import Path

from lookonce.errors import UsageError

MAX_TEXT_BYTES = 256 << 20


def read_text(path: Path, what: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's UTF-8 file, with or without a byte-order mark and with any line ending."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{what} {path} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{what} {path} is not UTF-8 text; save it as UTF-8")
    if len(text) > max_bytes:
        raise UsageError(f"{what} {path} is over the limit of {max_bytes >> 20} MB")
    return text


def read_entries(path: Path, what: str) -> list[str]:
    """The lines of a list file, less blank lines and `#` comments."""
    lines = (line.strip() for line in read_text(path, what).split("\n"))
    return [line for line in lines if line and not line.startswith("#")]
