"""Writing to a terminal that names from outside can't take over."""

import logging
import re
import sys
from contextlib import suppress


def printable(text: str) -> str:
    """One line, with control characters spelt out: file names and labels may hold any."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(line: str) -> None:
    """To stderr, looked up each time, because the progress bar stands in for it to keep lines above itself."""
    with suppress(OSError):  # a job outlives whoever was reading its log
        print(printable(line), file=sys.stderr, flush=True)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def send_logs_to_stderr() -> None:
    for package in ("lookonce", "lookonce_workers"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_Stderr())
        logger.propagate = False
