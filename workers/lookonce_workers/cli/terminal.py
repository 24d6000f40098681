"""Writing to a terminal that names from outside can't take over."""

import logging
import re
import sys


def printable(text: str) -> str:
    """One line, with control characters spelt out: file names and labels may hold any."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because the progress bar stands in for it to keep lines above itself.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def send_logs_to_stderr() -> None:
    for package in ("lookonce", "lookonce_workers"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_Stderr())
        logger.propagate = False
