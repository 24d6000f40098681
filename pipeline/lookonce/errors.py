"""Errors whose message is one line, fit to show a user, and free of secrets."""


class LookonceError(Exception):
    exit_status = 2


class UsageError(LookonceError, ValueError):
    """A bad option, setting, model or argument."""


class BadMediaError(LookonceError):
    """A source is damaged or is no video: reading it again gives the same result."""

    exit_status = 1


class UnfinishedError(LookonceError):
    """Something outside the job failed: running it again may finish it."""

    exit_status = 3


def safe_cause(error: Exception) -> str:
    """Only our own messages are known to hold no password."""
    return str(error) if isinstance(error, LookonceError) else f"met an unexpected {type(error).__name__}"
