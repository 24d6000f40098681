"""A sample of frames spread over some sources, taken in bounded time and memory."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

from lookonce.errors import LookonceError
from lookonce.placement import Canvas, Scaled
from lookonce.sources import Source
from lookonce.video.clock import Sampler
from lookonce.video.pictures import Scaler
from lookonce.video.reader import read_pictures

log = logging.getLogger(__name__)

READING_SECONDS = 120.0  # for all sources together; each gives a frame however long that takes
_CAMERA_FPS = 2.0

_Each = TypeVar("_Each")


class Sample(NamedTuple):
    frames: list[Scaled]
    problems: list[str]  # with sources that could not be read to their end


def sample_footage(
    sources: Sequence[Source], canvas: Canvas, count: int, on_source: Callable[[int, int], None]
) -> Sample:
    """At most `count` frames, about as many from each source. `on_source` is told how many are read, of how many."""
    # Images go first, so that videos make up for their having one frame.
    chosen = sorted(_spread(sources, count), key=lambda source: not source.is_image)
    sample, scale, deadline = Sample([], []), Scaler(canvas), time.monotonic() + READING_SECONDS
    for done, source in enumerate(chosen):
        on_source(done, len(chosen))
        left = len(chosen) - done
        share, seconds = (count - len(sample.frames)) // left, max(0.01, deadline - time.monotonic()) / left
        taken: list[Scaled] = []
        try:
            _take(source, scale, share, seconds, taken)
        except LookonceError as error:
            sample.problems.append(f"{source.name} {error}")
        sample.frames.extend(_spread(taken, share))
    return sample


def _take(source: Source, scale: Scaler, count: int, seconds: float, taken: list[Scaled]) -> None:
    """Add up to twice `count` frames to `taken`, evenly apart."""
    deadline = time.monotonic() + seconds
    fps = max(_CAMERA_FPS, count / seconds) if source.live else count / _guess_seconds(source)
    sampler, stride, sampled = Sampler(fps), 1, 0
    with closing(read_pictures(replace(source, fps=fps))) as pictures:
        for picture in pictures:
            if sampler.takes(picture.pts_s):
                if sampled % stride == 0:
                    taken.append(scale(picture))
                sampled += 1
            if len(taken) == count and (source.live or count == 1):
                return
            if len(taken) == 2 * count:  # it is longer than it seemed
                taken[:], stride = taken[::2], 2 * stride
            if time.monotonic() > deadline:
                if not source.live:
                    log.warning("%s is slow to read, so only its first %.0f s are sampled", source.name, picture.pts_s)
                return


def _guess_seconds(source: Source) -> float:
    """How long a file lasts, by how much of it the second picture leaves."""
    if not source.is_image:
        with closing(read_pictures(replace(source, fps=None))) as pictures:
            for picture in islice(pictures, 1, 2):
                if picture.pts_s > 0 and picture.share_read > 0:
                    return picture.pts_s / picture.share_read
    return 1.0


def _spread(items: Sequence[_Each], most: int) -> list[_Each]:
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]
