"""Which source is read next, and by whom. Pure policy: no Ray, no Redis, no clock."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from lookonce.splitting import Cut, PieceRead, Split
from lookonce.tasks import CAREFUL_BATCHES, MOVED, Hand, Task

# A file is blamed once the decoder has died this often with that file alone in it, and no further on.
CRASHES_TO_GIVE_UP = 2
_SPLITS_TO_GIVE_UP = 3


class Dealer:
    def __init__(self) -> None:
        self.splits: dict[str, Split] = {}
        self._files: deque[Task] = deque()
        self._cameras: deque[Task] = deque()
        self._suspects: dict[str, tuple[int, int]] = {}  # the seq reached at its last crash, and crashes there
        self._suspect_files: deque[Task] = deque()
        self._cleared: set[str] = set()
        self._misfits: Counter[str] = Counter()
        self._whole_until: dict[str, float] = {}

    @property
    def backlog(self) -> int:
        """The files and pieces that no hand has yet."""
        return len(self._files) + len(self._suspect_files) + sum(split.pieces_left for split in self.splits.values())

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            (self._cameras if task.source.live else self._queue_for(task.source.name)).append(task)

    def _queue_for(self, file: str) -> deque[Task]:
        return self._suspect_files if file in self._suspects else self._files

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
        self._even_out_cameras(hands, dealt)
        readers = sum(hand.file_threads for hand in hands)
        splits = deque(sorted(self.splits.values(), key=len))
        turns = deque(sorted(range(len(hands)), key=lambda at: len(hands[at].files)))
        while turns:
            at = turns.popleft()
            if following := self._next_file(hands[at]) or self._next_piece(hands[at], splits, readers):
                hands[at].files[following.key] = following
                dealt[at].append(following)
                turns.append(at)
        for hand in hands:
            hand.just_finished = hand.just_finished * 3 // 4
        return dealt

    def _even_out_cameras(self, hands: list[Hand], dealt: list[list[Task]]) -> None:
        """One at a time. It stays in its hand until that has let go of it."""
        loads = [len(hand.cameras) for hand in hands]
        if loads and max(loads) > min(loads) + 1:
            if any(task.give_up for hand in hands for task in hand.cameras.values()):
                return
            at = loads.index(max(loads))
            name, task = next(reversed(hands[at].cameras.items()))
            hands[at].cameras[name] = replace(task, give_up=MOVED)
            dealt[at].append(hands[at].cameras[name])

    def note_moved(self, hand: Hand, name: str, epoch: int) -> None:
        if name in hand.cameras and hand.cameras[name].give_up:
            self._cameras.append(Task(hand.cameras.pop(name).source, epoch))

    def _next_file(self, hand: Hand) -> Task | None:
        # Short files are dealt ahead, in step with how fast they go, so that no decoder waits for the next deal.
        if len(hand.files) > hand.file_threads + 2 * hand.just_finished or self._has_suspect(hand):
            return None
        # A suspect's only company is files that are cleared, so that another crash shows whether it is to blame.
        queue = self._suspect_files if self._suspect_files and self._cleared.issuperset(hand.files) else self._files
        if not queue:
            return None
        task = queue.popleft()
        until = self._whole_until.get(task.source.name)
        return replace(task, whole_until=until) if until else task

    def _next_piece(self, hand: Hand, splits: deque[Split], readers: int) -> Task | None:
        """None is dealt ahead, since all later ones would wait for it. A split with nothing to give is dropped."""
        while splits and len(hand.files) < hand.file_threads and not self._has_suspect(hand):
            if task := splits[0].deal(hand, max(hand.file_threads, readers // len(self.splits))):
                splits.rotate(-1)
                return task
            splits.popleft()
        return None

    def _has_suspect(self, hand: Hand) -> bool:
        return next(reversed(hand.files), None) in self._suspects

    def wants_cuts(self, hands: list[Hand], more_may_come: bool) -> bool:
        """Whether decoders should give back long files, because others have too little to do."""
        spare = any(len(hand.files) < hand.saturated_by and not hand.cameras for hand in hands)
        return (spare or more_may_come) and not self.backlog

    def note_reached(self, name: str, seq: int, batch_size: int) -> None:
        """A crash comes within a few batches of what is stored, so a file that gets past those was not its cause."""
        if name in self._suspects and seq > self._suspects[name][0] + 2 * CAREFUL_BATCHES * batch_size:
            del self._suspects[name]
            self._cleared.add(name)

    def note_cut(self, hand: Hand, cut: Cut) -> None:
        self.splits[cut.name] = Split(hand.files.pop(cut.name).source, cut)

    def note_read(self, hand: Hand, read: PieceRead) -> bool:
        """Returns whether the piece is still wanted."""
        del hand.files[read.key]
        return read.name in self.splits and self.splits[read.name].note_read(read)

    def close_split(self, name: str, rest: Iterable[Task]) -> None:
        """`rest` is the file as Redis now has it, if its pieces did not end it."""
        if until := self.splits.pop(name).trouble_until:
            self._misfits[name] += 1
            self._whole_until[name] = until if self._misfits[name] < _SPLITS_TO_GIVE_UP else inf
        self._queue_for(name).extendleft(rest)

    def take_back(self, hand: Hand, resume: Mapping[str, Task], decoder_died: bool) -> None:
        """Deal a failed decoder's tasks again. `resume` has each source that is not finished, as Redis now has it."""
        self._cameras += [resume[name] for name in hand.cameras]
        for split in self.splits.values():
            split.lose(hand, decoder_died)
        for task in reversed([resume[name] for name in hand.files if name in resume]):
            name = task.source.name
            if decoder_died:
                seq, crashes = self._suspects.get(name, (-1, 0))
                crashes = crashes + 1 if seq == task.seq else 0
                self._suspects[name] = task.seq, crashes
                give_up = "crashes the decoder" if crashes >= CRASHES_TO_GIVE_UP else None
                task = replace(task, careful=crashes > 0, give_up=give_up)
            self._queue_for(name).appendleft(task)
