"""One thread's decoded pictures made into frame events, with their pixels at network size."""

import time
from collections.abc import Callable

from lookonce import metrics
from lookonce.batching import Item
from lookonce.events import Frame
from lookonce.motion import Gate
from lookonce.placement import Canvas
from lookonce.sources import Source
from lookonce.video.pictures import Picture, Scaler


class Framer:
    """Make it in the thread that will use it."""

    def __init__(
        self, canvas: Canvas, gpu: int | None, keeps_picture: Callable[[str], bool], tally: metrics.Tally
    ) -> None:
        self._gpu, self._keeps_picture, self._tally = gpu, keeps_picture, tally
        if gpu is None:
            self._scale = Scaler(canvas)
        else:
            from lookonce.video.gpu_scaler import GpuScaler  # with torch, which a CPU decoder does without

            self._scale = GpuScaler(canvas, gpu)

    def gpu_for(self, source: Source) -> int | None:
        """The card to decode on. Looking for motion needs the pixels in host memory."""
        return None if source.rules and source.rules.motion_refresh else self._gpu

    def __call__(self, source: Source, picture: Picture, gate: Gate, epoch: int = 0, seq: int = 0) -> Item:
        now, (width, height) = time.monotonic(), picture.size
        since = picture.arrived_at if source.live and picture.arrived_at else now
        event = Frame(
            source=source.name,
            epoch=epoch,
            seq=seq,
            frame=picture.index,
            pts_s=round(picture.pts_s, 6),
            received_at=round(time.time() - (now - since), 3) if source.live else None,
            width=width,
            height=height,
        )
        kept = picture if self._keeps_picture(source.name) else None
        item = Item(event, source.live, since, self._scale(picture), picture.share_read, kept, source.rules)
        gate.judge(item)
        if picture.arrived_at:
            self._tally.add(metrics.STAGE, "decode", amount=now - picture.arrived_at)
        self._tally.add(metrics.STAGE, "scale", amount=time.monotonic() - now)
        return item
