"""A camera, read on its own thread for as long as it is wanted. Every end of its stream means reconnect."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

from lookonce import metrics
from lookonce.batching import BurstPacer, Item
from lookonce.errors import safe_cause
from lookonce.events import SourceDown, SourceUp
from lookonce.framing import Framer
from lookonce.intake import Intake, StoppedError
from lookonce.motion import Gate
from lookonce.sources import Source
from lookonce.video.clock import Sampler
from lookonce.video.reader import read_pictures

_STEADY_SECONDS = 5.0  # a connection that lasts less does not end an outage, or a flapping camera would be hammered


def retry_seconds(outage_seconds: float) -> float:
    """Quick after a short outage and slow after a long one. The jitter keeps cameras that fell together apart."""
    return min(max(outage_seconds / 10, 0.25), 15.0) * random.uniform(0.5, 1)


class Camera:
    """Each connection is an epoch, from `source_up` to `source_down`. `source` may change, but not its address."""

    def __init__(
        self, source: Source, epoch: int, make_framer: Callable[[], Framer], intake: Intake, tally: metrics.Tally
    ) -> None:
        self.source, self._epoch = source, epoch
        self._intake, self._tally, self._closed = intake, tally, threading.Event()
        self._reported_down, self._up_at = False, 0.0
        self._next_epoch()
        tally.add(metrics.RECONNECTS, source.name, amount=0)
        tally.add(metrics.DROPPED, source.name, "overload", amount=0)
        # A daemon, because a read from a silent camera can't be interrupted.
        threading.Thread(target=self._keep_connected, args=(make_framer,), daemon=True).start()

    def close(self, why: str) -> int:
        """End its events at once, though its thread may be in a read for seconds more. Returns the last epoch."""
        self._closed.set()
        down = SourceDown(source=self.source.name, epoch=self._epoch, error=why)
        self._tally.add(metrics.SOURCE_UP, down.source, amount=0)
        with suppress(StoppedError):
            self._intake.put(Item(down, True, time.monotonic(), rules=self.source.rules, last=True))
        return down.epoch

    def _keep_connected(self, make_framer: Callable[[], Framer]) -> None:
        own_framer, name, down_since = cache(make_framer), self.source.name, time.monotonic()
        with suppress(StoppedError):
            while True:
                try:
                    self._read(own_framer())
                    cause = "closed its stream"
                except StoppedError:
                    raise
                except Exception as error:
                    cause = safe_cause(error)
                if not self._reported_down:
                    down_since = time.monotonic() if time.monotonic() > self._up_at + _STEADY_SECONDS else down_since
                    self._announce(SourceDown(source=name, epoch=self._epoch, error=cause))
                if self._closed.wait(retry_seconds(time.monotonic() - down_since)) or self._intake.stopped:
                    return
                self._tally.add(metrics.RECONNECTS, name)
                self._next_epoch()

    def _read(self, make_item: Framer) -> None:
        name, pacer, sampler, up = self.source.name, BurstPacer(), Sampler(self.source.fps), False
        gate = Gate()
        with closing(read_pictures(self.source, make_item.gpu_for(self.source))) as pictures:
            for picture in pictures:
                if self._closed.is_set() or self._intake.stopped:
                    raise StoppedError
                source = self.source
                sampler = sampler if sampler.fps == source.fps else Sampler(source.fps)
                if shed := sampler.share_of(picture.shed, picture.pts_s):
                    self._tally.add(metrics.DECODED, name, amount=shed)
                    self._tally.add(metrics.DROPPED, name, "behind", amount=shed)
                if not sampler.takes(picture.pts_s):
                    continue
                item = make_item(source, picture, gate, self._epoch)
                if not up:
                    up, self._up_at = True, time.monotonic()
                    self._announce(SourceUp(source=name, epoch=self._epoch))
                self._intake.put(item, self._closed, pacer.wait_seconds(picture.pts_s, time.monotonic()))

    def _announce(self, event: SourceUp | SourceDown) -> None:
        self._intake.put(Item(event, True, time.monotonic(), rules=self.source.rules), self._closed)
        self._reported_down = isinstance(event, SourceDown)
        self._tally.add(metrics.SOURCE_UP, event.source, amount=not self._reported_down)

    def _next_epoch(self) -> None:
        self._epoch = max(self._epoch + 1, int(time.time() * 1000))
