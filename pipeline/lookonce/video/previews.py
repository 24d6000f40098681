"""Small annotated JPEGs of the sources that someone is watching, made on a thread that takes little of a core."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO

from PIL import Image

from lookonce.errors import LookonceError
from lookonce.events import Frame
from lookonce.sources import Rules
from lookonce.video.overlay import Overlay
from lookonce.video.pictures import Converter, Picture

_LONGEST_SIDE = 768
_SECONDS_APART = 0.15
_SHARE_OF_A_CORE = 0.1


class Previews:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}  # for each watched source, when it next wants a picture
        self._waiting: dict[str, tuple[Frame, Picture, Rules | None]] = {}
        self._overlays: dict[str, Overlay] = {}
        self._ready: dict[str, bytes] = {}
        threading.Thread(target=self._render, daemon=True).start()

    def exchange(self, watched: Collection[str]) -> dict[str, bytes]:
        """Takes the sources now watched, and gives the pictures made since the last call."""
        with self._changed:
            self._due = {source: self._due.get(source, 0.0) for source in watched}
            self._overlays = {source: self._overlays[source] for source in watched if source in self._overlays}
            ready, self._ready = self._ready, {}
        return ready

    def wants(self, source: str) -> bool:
        """Whether to keep this frame's full picture until its detections are known."""
        due = self._due
        if source not in due or (now := time.monotonic()) < due[source]:
            return False
        due[source] = now + _SECONDS_APART
        return True

    def offer(self, frame: Frame, picture: Picture, rules: Rules | None) -> None:
        """It takes the place of any from that source that still waits."""
        with self._changed:
            self._waiting[frame.source] = frame, picture, rules
            self._changed.notify()

    def _render(self) -> None:
        converter = Converter()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                frame, picture, rules = self._waiting.pop(next(iter(self._waiting)))
                overlay = self._overlays.setdefault(frame.source, Overlay())
            started, shrink = time.thread_time(), min(1, _LONGEST_SIDE / max(picture.size))
            with suppress(LookonceError):  # one picture must not end the thread
                image = Image.fromarray(
                    converter.rgb(picture, *(max(1, round(side * shrink)) for side in picture.size))
                )
                overlay.draw(image, frame, rules)
                image.save(jpeg := BytesIO(), "JPEG", quality=80)
                with self._changed:
                    self._ready[frame.source] = jpeg.getvalue()
            del picture
            time.sleep((time.thread_time() - started) * (1 / _SHARE_OF_A_CORE - 1))
