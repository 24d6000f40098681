"""A job's progress on stderr: a bar on a terminal, a line now and then anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from lookonce_workers.cli.terminal import counted, say
from lookonce_workers.summary import Status

_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 2.0, 30.0


@contextmanager
def show_progress(bar: bool) -> Iterator[Callable[[Status], None]]:
    describe = _Describer()
    if bar:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(24), TextColumn("{task.description}", markup=False)
        console = Console(stderr=True)
        with Progress(
            *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
        ) as display:
            task = display.add_task("Starting", total=None)

            def draw(status: Status) -> None:
                total = None if status.share_done is None else 1
                display.update(task, description=describe(status), total=total, completed=status.share_done)

            yield draw
        return

    due = _FIRST_LINE_SECONDS

    def log(status: Status) -> None:
        nonlocal due
        line = describe(status)
        if status.seconds >= due:
            due = status.seconds + min(status.seconds, _LONGEST_GAP_SECONDS)
            say(line)

    yield log


class _Describer:
    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None  # a resumed job doesn't start from nothing

    def __call__(self, status: Status) -> str:
        parts = [counted(status.frames, "frame"), f"{status.frames / max(status.seconds, 0.1):,.1f} a second"]
        if status.files > 1:
            parts.append(f"{status.files_done:,} of {status.files:,} files")
        if status.share_done and status.frames:
            seconds, share = self._first = self._first or (status.seconds, status.share_done)
            parts.append(f"{status.share_done:.0%}")
            if status.share_done > share:
                left = (status.seconds - seconds) * (1 - status.share_done) / (status.share_done - share)
                parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts)
