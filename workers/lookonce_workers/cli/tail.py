"""`lookonce tail`: events as JSON Lines, or as lines to read."""

import signal
import sys
from collections import Counter
from contextlib import closing, suppress

from lookonce.events import End, Event, Frame, JobEnd, SourceDown, SourceUp, Trimmed
from lookonce.streams.subscriber import Subscription
from lookonce_workers.cli.terminal import counted, printable


def print_events(subscription: Subscription) -> int:
    readable, out = sys.stdout.isatty(), sys.stdout.buffer
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(subscription):
        while subscription.advance():
            for event, stored in subscription.in_hand():
                out.write((printable(_describe(event)).encode() if readable else stored) + b"\n")
                out.flush()  # asking for the next event acknowledges this one
    return 0


def _describe(event: Event) -> str:
    match event:
        case Frame():
            best = {found.label: found.score for found in reversed(event.detections)}
            counts = Counter(found.label for found in event.detections)
            seen = ", ".join(f"{count} {label} ({best[label]:.2f})" for label, count in counts.items())
            zones = Counter(zone for found in event.detections for zone in found.zones)
            parts = [seen or "-", *(f"{count} in {zone}" for zone, count in zones.items())]
            parts += [f"{each.label} #{each.track_id} crossed {each.line} {each.direction}" for each in event.crossings]
            return f"{event.source}  frame {event.frame:<6} {event.pts_s:8.2f} s  {'; '.join(parts)}"
        case End():
            cause = f": {event.error}" if event.error else ""
            return f"{event.source}  ended {event.status} after {counted(event.frames, 'frame')}{cause}"
        case SourceUp():
            return f"{event.source}  up"
        case SourceDown():
            return f"{event.source}  down: {event.error}"
        case Trimmed():
            return "..."  # the warning says the rest
        case JobEnd():
            return "The job has ended"
