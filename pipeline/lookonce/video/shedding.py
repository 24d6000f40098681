"""When a camera's packets are thrown away undecoded, so that no backlog builds in its socket. Pure policy."""

MAX_BACKLOG_SECONDS = 0.25
_WAITED_SECONDS = 0.002  # a read that takes longer found the socket empty, or else lost the processor
_SURELY_WAITED_SECONDS = 0.3


class Shedder:
    """The backlog is how far the clock has gained on the stream's own time since the socket was last empty."""

    def __init__(self) -> None:
        self._backlog, self._read_at, self._last_waited = 0.0, 0.0, False
        self._shedding = False

    def admits(self, asked_at: float, read_at: float, duration: float, is_keyframe: bool) -> bool:
        """Whether to decode a packet. `duration` is its share of the stream's time, or 0 if the stream has no clock."""
        waited, elapsed = read_at - asked_at > _WAITED_SECONDS, read_at - (self._read_at or read_at)
        caught_up = (waited and self._last_waited) or read_at - asked_at > _SURELY_WAITED_SECONDS
        self._backlog = 0.0 if caught_up else max(0.0, self._backlog + elapsed - duration)
        self._read_at, self._last_waited = read_at, waited
        # Later frames are built on the ones thrown away, so decoding can start again only at a keyframe.
        self._shedding = self._backlog > MAX_BACKLOG_SECONDS or (self._shedding and not is_keyframe)
        return not self._shedding
