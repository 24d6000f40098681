"""`lookonce tail`: events as JSON Lines, or as lines to read."""

import signal
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import closing, suppress

from lookonce.events import End, Event, Frame, JobEnd, SourceDown, SourceUp
from lookonce_workers.cli.terminal import counted, printable


def print_events(events: Generator[tuple[Event, bytes], None, None]) -> int:
    readable, out = sys.stdout.isatty(), sys.stdout.buffer
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(events):
        for event, stored in events:
            out.write((printable(_describe(event)).encode() if readable else stored) + b"\n")
            out.flush()  # asking for the next event acknowledges this one
    return 0


def _describe(event: Event) -> str:
    match event:
        case Frame():
            best = {found.label: found.score for found in reversed(event.detections)}
            counts = Counter(found.label for found in event.detections)
            seen = ", ".join(f"{count} {label} ({best[label]:.2f})" for label, count in counts.items())
            return f"{event.source}  frame {event.frame:<6} {event.pts_s:8.2f} s  {seen or '-'}"
        case End():
            cause = f": {event.error}" if event.error else ""
            return f"{event.source}  ended {event.status} after {counted(event.frames, 'frame')}{cause}"
        case SourceUp():
            return f"{event.source}  up"
        case SourceDown():
            return f"{event.source}  down: {event.error}"
        case JobEnd():
            return "The job has ended"
