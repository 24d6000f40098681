"""Telling a crash loop from bad luck. Pure policy: the time is passed in."""

from collections import deque

_FRUITLESS, _LIVE_RESTARTS, _LIVE_SECONDS = 5, 10, 300.0


class RestartBudget:
    def __init__(self) -> None:
        self._fruitless = 0
        self._recent: deque[float] = deque()

    def note_progress(self) -> None:
        self._fruitless = 0

    def spend(self, now: float, lanes: int, live: bool) -> str | None:
        """What is wrong, if this failure is one too many. Files progress between crashes, but cameras lose frames."""
        self._fruitless += 1
        self._recent = deque(at for at in (*self._recent, now) if at > now - _LIVE_SECONDS)
        if self._fruitless > _FRUITLESS * lanes:
            return "keep failing with nothing stored in between"
        if live and len(self._recent) > _LIVE_RESTARTS * lanes:
            return f"have failed {len(self._recent)} times in {_LIVE_SECONDS / 60:.0f} minutes"
        return None
