"""The supervisor's books on a job's cameras: which are wanted, how each is doing, and what becomes of its frames."""

from collections.abc import Iterable

from lookonce import metrics
from lookonce.errors import UsageError
from lookonce.events import SourceDown, SourceEvent
from lookonce.sources import Source
from lookonce.tasks import REMOVED, Task
from lookonce_workers.web.board import Board


class Cameras:
    def __init__(self, sources: list[Source], tally: metrics.Tally, board: Board) -> None:
        self.wanted: dict[str, Source] = {}
        self._files = {source.name for source in sources if not source.live}
        self._tally, self._board = tally, board
        self.change([source for source in sources if source.live])

    def change(self, cameras: list[Source]) -> list[Task]:
        """From now on, these are wanted. Returns a task for each that is new, changed or gone."""
        now = {camera.name: camera for camera in cameras}
        if clashes := sorted(now.keys() & self._files):
            raise UsageError(f"{clashes[0]} is a file in this job, so a camera needs another name")
        tasks = [Task(camera, give_up=REMOVED) for name, camera in self.wanted.items() if name not in now]
        for task in tasks:
            self._board.remove_camera(task.source.name)
        for name, camera in now.items():
            if name not in self.wanted:
                self._board.reset_camera(name)
            tasks += [Task(camera)] if camera != self.wanted.get(name) else []
        self.wanted = now
        return tasks

    def note(self, notices: Iterable[SourceEvent]) -> None:
        for notice in notices:
            if isinstance(notice, SourceDown) and notice.source not in self.wanted and notice.error == REMOVED:
                self._tally.retire(notice.source)

    def note_restart(self, names: Iterable[str]) -> None:
        """Their decoder is being replaced, and whatever it held is lost."""
        decoded, published, dropped = (
            self._tally.totals(series, by=0) for series in (metrics.DECODED, metrics.PUBLISHED, metrics.DROPPED)
        )
        for name in names:
            self._tally.add(
                metrics.DROPPED, name, "restart", amount=max(0, decoded[name] - published[name] - dropped[name])
            )
            self._tally.add(metrics.SOURCE_UP, name, amount=0)
            self._board.reset_camera(name, "its worker was restarted")
