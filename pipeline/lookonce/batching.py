"""The bounded queue from which batches are formed. Pure policy: no threads, and the time is passed in."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lookonce.events import Frame, SourceEvent
from lookonce.placement import Scaled

if TYPE_CHECKING:
    from threading import Event

    from lookonce.sources import Rules
    from lookonce.splitting import Cut, PieceRead
    from lookonce.tasks import Restart
    from lookonce.video.pictures import Picture

FRAMES_PER_CAMERA = 2
STALE_SECONDS = 0.15  # a frame that has waited this long gives way to a fresher one from its camera
LIVE_BATCH_SECONDS = 0.06  # two batches may be ahead of a camera's frame
_NOTICES_PER_CAMERA = 4
# Passing a batch costs about the same whatever its size, so frames of files wait this long for company.
LINGER_SECONDS = 0.1


@dataclass(slots=True)
class Item:
    """An event on its way. A frame event comes with its pixels, and has no detections yet."""

    event: SourceEvent
    live: bool
    queued_at: float
    scaled: Scaled | None = None
    share_read: float = 0.0
    picture: "Picture | None" = None
    rules: "Rules | None" = None
    stored: "Event | None" = None  # if its reader waits for that
    last: bool = False  # of a camera that is removed or changed
    restart: "Restart | None" = None  # the file's latest
    handover: "Cut | PieceRead | None" = None  # for the supervisor; then its event is a stand-in

    @property
    def needs_network(self) -> bool:
        return isinstance(self.event, Frame) and not self.event.reused


class Parcel(NamedTuple):
    """A batch's events, which have no detections yet. Places are among those."""

    events: list[SourceEvent]
    rules: "dict[str, Rules]"
    restarts: "dict[str, Restart]"
    repeats: set[int]  # the places of frames whose pixels were not sent to the network again
    shown: list[int]  # and of those that the live view wants back

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Parcel":
        return cls(
            [item.event for item in items],
            {item.event.source: item.rules for item in items if item.rules},
            {item.event.source: item.restart for item in items if item.restart},
            {at for at, item in enumerate(items) if isinstance(item.event, Frame) and not item.scaled},
            [at for at, item in enumerate(items) if item.picture],
        )


class BurstPacer:
    """How long a camera's frame may wait for room before an older one is dropped.

    HLS, and any camera after a hiccup, sends many frames at once, which is no overload. Such frames wait, but never
    so long that the camera is read at less than twice real time, so no backlog can build. A frame on time doesn't wait.
    """

    def __init__(self) -> None:
        self._pts_s, self._due = 0.0, 0.0

    def wait_seconds(self, pts_s: float, now: float) -> float:
        step, self._pts_s = min(pts_s - self._pts_s, 1.0), pts_s
        self._due = max(now, min(self._due, now) + step / 2)
        return self._due - now


class BatchLimit:
    """The most frames in the next batch. With cameras, that is what the device gets through in a short time."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size, self._taken = batch_size, 0
        self._size = 1  # so that the first result comes quickly
        self._started = False

    def note_taken(self, frames: int) -> None:
        self._taken, self._started = frames, self._started or frames > 0

    def next_size(self, seconds_since_last: float, live: bool) -> int:
        if self._started and not live:
            self._size = self._batch_size
        elif self._taken > 1 and seconds_since_last > 1.3 * LIVE_BATCH_SECONDS:
            self._size = min(self._size, self._taken) * 3 // 4
        elif self._taken == self._size and seconds_since_last < 0.7 * LIVE_BATCH_SECONDS:
            self._size = min(self._batch_size, self._size * 5 // 4 + 1)
        return self._size


class FrameQueue:
    """Files share one line and wait for room. Each camera has a short line of its own, and drops its oldest frame."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._files: deque[Item] = deque()
        self._file_frames = 0
        self._cameras: OrderedDict[str, deque[Item]] = OrderedDict()
        self._numbering: dict[str, tuple[int, int]] = {}  # each camera's epoch and next seq

    def __bool__(self) -> bool:
        return bool(self._files or self._cameras)

    def has_room(self, item: Item) -> bool:
        if item.live:
            waiting = len(self._cameras.get(item.event.source, ()))
            return isinstance(item.event, Frame) or waiting < FRAMES_PER_CAMERA + _NOTICES_PER_CAMERA
        return self._file_frames < self._batch_size and len(self._files) < 4 * self._batch_size

    def would_drop(self, camera: str) -> bool:
        return sum(isinstance(item.event, Frame) for item in self._cameras.get(camera, ())) >= FRAMES_PER_CAMERA

    def put(self, item: Item) -> bool:
        """Returns whether an older frame was dropped to make room."""
        if not item.live:
            self._files.append(item)
            self._file_frames += item.needs_network
            return False
        drops = isinstance(item.event, Frame) and self.would_drop(item.event.source)
        line = self._cameras.setdefault(item.event.source, deque())
        if drops:
            del line[next(at for at, waiting in enumerate(line) if isinstance(waiting.event, Frame))]
        line.append(item)
        return drops

    def drop_stale(self, now: float) -> list[str]:
        """The cameras that lost a frame by it."""
        dropped = []
        for camera, line in self._cameras.items():
            has_fresher = len(line) > 1 and all(isinstance(line[at].event, Frame) for at in range(2))
            if has_fresher and line[0].queued_at < now - STALE_SECONDS:
                line.popleft()
                dropped.append(camera)
        return dropped

    def wait_seconds(self, now: float) -> float | None:
        """How much longer to wait for a fuller batch; None if there is nothing to take."""
        if self._cameras or (self._files and (self._files[-1].stored or not self.has_room(self._files[0]))):
            return 0.0
        return max(0.0, self._files[0].queued_at + LINGER_SECONDS - now) if self._files else None

    def take(self, max_frames: int) -> list[Item]:
        """Cameras first and in turn, carrying on from the last call; files get what is left."""
        items: list[Item] = []
        while self and max_frames:
            items.append(self._next_of_a_camera() if self._cameras else self._next_of_a_file())
            max_frames -= items[-1].needs_network
        return items

    def _next_of_a_file(self) -> Item:
        item = self._files.popleft()
        self._file_frames -= item.needs_network
        return item

    def _next_of_a_camera(self) -> Item:
        name, line = self._cameras.popitem(last=False)
        item = line.popleft()
        if line:
            self._cameras[name] = line
        # Numbered only now that it can no longer be dropped, so that seq has no gap.
        epoch, seq = self._numbering.get(name, (-1, 0))
        item.event.seq = seq if epoch == item.event.epoch else 0
        self._numbering[name] = item.event.epoch, item.event.seq + 1
        if item.last:
            del self._numbering[name]
        return item
