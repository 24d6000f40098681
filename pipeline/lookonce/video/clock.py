"""Media time from whatever timestamps a stream has, and sampling by it."""

from math import floor, inf


class MediaClock:
    """Seconds since the first frame, never going back.

    Where a timestamp is missing, goes back, or leaps by more than `max_step`, time moves on by one frame.
    """

    def __init__(self, frame_seconds: float, max_step: float = inf) -> None:
        self._frame_seconds, self._max_step = frame_seconds, max_step
        self.now = -inf
        self.offset: float | None = None  # changes only at such a fault, so that a stamp gives one time from anywhere

    def set(self, now: float, offset: float | None) -> None:
        self.now, self.offset = now, offset

    def tick(self, stamp: float | None, after_gap: bool = False) -> float:
        """`after_gap` says that frames were left out since the last, so that a leap is no fault."""
        max_step = inf if after_gap else self._max_step
        if stamp is not None and self.offset is not None and 0 < stamp + self.offset - self.now <= max_step:
            self.now = stamp + self.offset
        else:
            self.now = max(0.0, self.now + self._frame_seconds)
            self.offset = self.offset if stamp is None else self.now - stamp
        return self.now


class Sampler:
    """Takes the first frame of each 1/fps of media time."""

    # Containers round timestamps to the millisecond, so a frame this much early is on time.
    _SLACK_SECONDS = 0.001

    def __init__(self, fps: float | None) -> None:
        self.fps = fps
        self._last_slot = -1

    def share_of(self, shed: int, seconds: float) -> int:
        """How many it would have taken of the frames that were shed just before this time."""
        if self.fps is None or not shed:
            return shed
        return max(0, min(shed, self._slot(seconds, self.fps) - self._last_slot - 1))

    def _slot(self, seconds: float, fps: float) -> int:
        return floor((seconds + self._SLACK_SECONDS) * fps)

    def takes(self, seconds: float) -> bool:
        if self.fps is None:
            return True
        previous, self._last_slot = self._last_slot, self._slot(seconds, self.fps)
        return self._last_slot > previous
