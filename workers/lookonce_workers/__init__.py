"""lookonce on Ray, and its command line. Only `run` is public."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lookonce.config import Config
    from lookonce_workers.summary import Status, Summary

__all__ = ["run"]


def run(config: "Config", on_progress: "Callable[[Status], None] | None" = None) -> "Summary":
    """Do what `lookonce run` does, and return its summary. Raises `lookonce.LookonceError` if the job can't run."""
    from lookonce_workers.runner import run_job  # so that the command line starts quickly

    return run_job(config, on_progress or (lambda status: None))
