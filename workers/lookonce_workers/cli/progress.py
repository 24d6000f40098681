"""Progress on stderr: a bar on a terminal, a line now and then anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from lookonce_workers.cli.terminal import counted, say
from lookonce_workers.summary import Status, TimeLeft

_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 2.0, 30.0


@contextmanager
def show_progress(bar: bool) -> Iterator[Callable[[Status], None]]:
    with _display(bar) as show:
        yield lambda status: show(_describe(status), status.share_done, status.seconds)


@contextmanager
def show_steps(bar: bool) -> Iterator[Callable[[str, int, int], None]]:
    """For work in stages, each of a known number of steps."""
    started, stage, time_left = time.monotonic(), ("", 0), TimeLeft()

    def update(text: str, done: int, total: int) -> None:
        nonlocal stage, time_left
        if stage != (stage := (text.split()[0], total)):
            time_left = TimeLeft()
        seconds = time.monotonic() - started
        show(", ".join([text, *_how_far(done / total, time_left(done / total, seconds))]), done / total, seconds)

    with _display(bar) as show:
        yield update


@contextmanager
def _display(bar: bool) -> Iterator[Callable[[str, float | None, float], None]]:
    """Takes the text, the share done, and the seconds so far."""
    if bar:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(24), TextColumn("{task.description}", markup=False)
        console = Console(stderr=True)
        with Progress(
            *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
        ) as display:
            task = display.add_task("Starting", total=None)
            yield lambda text, share, _: display.update(
                task, description=text, total=None if share is None else 1, completed=share
            )
        return

    due = _FIRST_LINE_SECONDS

    def log(text: str, share: float | None, seconds: float) -> None:
        nonlocal due
        if seconds >= due:
            due = seconds + min(seconds, _LONGEST_GAP_SECONDS)
            say(text)

    yield log


def _describe(status: Status) -> str:
    parts = [counted(status.frames, "frame"), f"{status.frames / max(status.seconds, 0.1):,.1f} a second"]
    if status.files > 1:
        parts.append(f"{status.files_done:,} of {status.files:,} files")
    if status.share_done and status.frames:
        parts += _how_far(status.share_done, status.seconds_left)
    return ", ".join(parts)


def _how_far(share: float, seconds_left: float | None) -> list[str]:
    return [f"{share:.0%}"] + ([] if seconds_left is None else [f"{timedelta(seconds=round(seconds_left))} left"])
