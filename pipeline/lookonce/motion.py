"""Skipping the network while a source's picture is still."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookonce.batching import Item, Parcel
from lookonce.detections import BatchDetections
from lookonce.events import Frame
from lookonce.placement import Scaled

# Averaging over cells takes out noise. The sizes are the network's, so what it can't see counts for as little here.
_CELL_PIXELS = 4
_CHANGED_LEVELS = 16  # of 255, in any colour
_CHANGED_CELLS = 4


class Gate:
    """Compares a source's frames with the last one that the network saw, so that slow change adds up."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seen: tuple[Scaled, NDArray[np.int16], float] | None = None

    def judge(self, item: Item) -> None:
        """A still frame is marked, and takes that frame's pixels, in case the other never gets to the network."""
        event, scaled, refresh = item.event, item.scaled, item.rules and item.rules.motion_refresh
        if not (refresh and isinstance(event, Frame) and scaled and isinstance(scaled.pixels, np.ndarray)):
            self.reset()
            return
        cells = np.asarray(Image.fromarray(scaled.pixels).reduce(_CELL_PIXELS), np.int16)
        if self._seen:
            seen, seen_cells, seen_at = self._seen
            if seen.placement == scaled.placement and event.pts_s < seen_at + refresh and _alike(cells, seen_cells):
                event.reused, item.scaled = True, seen
                return
        self._seen = scaled, cells, event.pts_s


def _alike(cells: NDArray[np.int16], others: NDArray[np.int16]) -> bool:
    changed = np.abs(cells - others) > _CHANGED_LEVELS
    return bool(np.count_nonzero(changed[..., 0] | changed[..., 1] | changed[..., 2]) < _CHANGED_CELLS)


class RepeatFinder:
    """Before the network: takes away pixels that it has just been given for the same source."""

    def __init__(self) -> None:
        self._sent: dict[str, Scaled] = {}

    def __call__(self, items: Sequence[Item]) -> None:
        for item in items:
            last = self._sent.pop(item.event.source, None)
            if item.scaled and item.rules and item.rules.motion_refresh:
                self._sent[item.event.source] = item.scaled
                item.scaled = None if item.scaled is last else item.scaled


class Repeater:
    """After the network: gives those frames their source's last detections."""

    def __init__(self) -> None:
        self._last: dict[str, BatchDetections] = {}

    def forget(self, source: str) -> None:
        self._last.pop(source, None)

    def expand(self, parcel: Parcel, found: BatchDetections) -> BatchDetections:
        events, rules, repeats = parcel.events, parcel.rules, parcel.repeats
        if not self._last and not any(own.motion_refresh for own in rules.values()):
            return found
        computed, pictures = iter(found.each()), []
        for at, event in enumerate(events):
            last = self._last.pop(event.source, None)
            if isinstance(event, Frame):
                pictures.append(last if last and at in repeats else next(computed))
                if event.source in rules and rules[event.source].motion_refresh:
                    self._last[event.source] = pictures[-1]
        return BatchDetections.joined(pictures)
