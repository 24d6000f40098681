"""Which source is read next, by whom, and from where. Pure policy: no Ray, no Redis, no clock."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lookonce.bookmarks import Bookmark
from lookonce.sources import Source

# A file is blamed once the decoder has died this often with that file alone in it, and no further on.
CRASHES_TO_GIVE_UP = 2
# Files read at once on a GPU: two for each of the largest cards' seven decoders.
NVDEC_THREADS = 14


class Restart(NamedTuple):
    """Where reading a file can carry on from."""

    bookmark: Bookmark
    seq: int  # of the first event after it


@dataclass(frozen=True, slots=True)
class Task:
    """A source, and what is already stored of it."""

    source: Source
    epoch: int = 0
    seq: int = 0
    restart: Restart | None = None
    careful: bool = False  # store each frame before decoding the next, so that a crash takes none with it
    give_up: str | None = None  # end the file with this error, without opening it; or stop reading the camera


@dataclass
class Hand:
    """The tasks that one decoder holds."""

    file_threads: int
    files: dict[str, Task] = field(default_factory=dict)
    cameras: dict[str, Task] = field(default_factory=dict)
    just_finished: int = 0

    def finish(self, name: str) -> None:
        del self.files[name]
        self.just_finished += 1


class RestartBudget:
    """Tells a crash loop from bad luck."""

    _FRUITLESS, _LIVE_RESTARTS, _LIVE_SECONDS = 5, 10, 300.0

    def __init__(self) -> None:
        self._fruitless = 0
        self._recent: deque[float] = deque()

    def note_progress(self) -> None:
        self._fruitless = 0

    def spend(self, now: float, lanes_down: int, live: bool) -> str | None:
        """What is wrong, if this failure is one too many. Files progress between crashes, but cameras lose frames."""
        self._fruitless += 1
        self._recent = deque(at for at in (*self._recent, now) if at > now - self._LIVE_SECONDS)
        if self._fruitless > self._FRUITLESS * (1 + lanes_down):
            return "keep failing with nothing stored in between"
        if live and len(self._recent) > self._LIVE_RESTARTS * (1 + lanes_down):
            return f"have failed {len(self._recent)} times in {self._LIVE_SECONDS / 60:.0f} minutes"
        return None


class Dealer:
    def __init__(self) -> None:
        self._files: deque[Task] = deque()
        self._cameras: deque[Task] = deque()
        self._suspects: dict[str, tuple[int, int]] = {}  # the seq reached at its last crash, and crashes there

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            (self._cameras if task.source.live else self._files).append(task)

    def change_camera(self, task: Task, hands: list[Hand]) -> int | None:
        """Add, change or remove a camera. Returns the place of the hand that has it, whose decoder must be told."""
        name = task.source.name
        self._cameras = deque(waiting for waiting in self._cameras if waiting.source.name != name)
        for at, hand in enumerate(hands):
            if hand.cameras.pop(name, None):
                hand.cameras |= {} if task.give_up else {name: task}
                return at
        self.add([] if task.give_up else [task])
        return None

    def deal(self, hands: list[Hand]) -> list[list[Task]]:
        """New tasks for each hand, which are added to it. Hands take turns, so that a few long files spread out."""
        dealt: list[list[Task]] = [[] for _ in hands]
        while self._cameras and hands:
            at, task = min(range(len(hands)), key=lambda at: len(hands[at].cameras)), self._cameras.popleft()
            hands[at].cameras[task.source.name] = task
            dealt[at].append(task)
        while self._files and (willing := [at for at, hand in enumerate(hands) if self._takes_next_file(hand)]):
            at, task = min(willing, key=lambda at: len(hands[at].files)), self._files.popleft()
            hands[at].files[task.source.name] = task
            dealt[at].append(task)
        for hand in hands:
            hand.just_finished = hand.just_finished * 3 // 4
        return dealt

    def _takes_next_file(self, hand: Hand) -> bool:
        if not hand.files:
            return True
        if self._files[0].source.name in self._suspects or next(iter(hand.files)) in self._suspects:
            return False  # a suspect runs alone, so that another crash shows whether it is to blame
        # Short files are dealt ahead, in step with how fast they go, so that no decoder waits for the next deal.
        return len(hand.files) < hand.file_threads + 1 + 2 * hand.just_finished

    def take_back(self, hand: Hand, resume: Mapping[str, Task], decoder_died: bool) -> None:
        """Deal a failed decoder's tasks again. `resume` has each that is not finished, as Redis now has it."""
        self._cameras += [resume[name] for name in hand.cameras]
        for task in reversed([resume[name] for name in hand.files if name in resume]):
            name = task.source.name
            if decoder_died:
                seq, crashes = self._suspects.get(name, (-1, 0))
                crashes = crashes + 1 if seq == task.seq else 0
                self._suspects[name] = task.seq, crashes
                give_up = "crashes the decoder" if crashes >= CRASHES_TO_GIVE_UP else None
                task = replace(task, careful=crashes > 0, give_up=give_up)
            self._files.appendleft(task)
