"""Ctrl-C and SIGTERM as a request to drain and stop."""

import signal
import threading
import time
from typing import Any

_SAME_SIGNAL_SECONDS = 0.5  # `timeout` and `make` deliver one signal twice


class StopRequest:
    """Handles both signals inside a `with` block, if that is on the main thread."""

    def __init__(self) -> None:
        self.urgent = False  # asked a second time
        self._requested_at: float | None = None
        self._previous: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self._requested_at is not None

    @property
    def seconds_ago(self) -> float:
        return 0.0 if self._requested_at is None else time.monotonic() - self._requested_at

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, *_: object) -> None:
        self.urgent = self.seconds_ago > _SAME_SIGNAL_SECONDS
        self._requested_at = self._requested_at or time.monotonic()
