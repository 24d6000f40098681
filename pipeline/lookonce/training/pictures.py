"""A dataset's pictures, decoded and scaled on every core."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from lookonce.errors import LookonceError
from lookonce.placement import Batch, Canvas, Scaled, stack
from lookonce.sources import Source
from lookonce.training.datasets import Example, refuse_problems
from lookonce.video.images import read_image
from lookonce.video.pictures import Scaler

_BATCH_SIZE = 64


def read_batches(examples: Sequence[Example], canvas: Canvas) -> Iterator[Batch]:
    """In order. After a damaged picture it yields no more, but reads on, to name all such at the end."""
    own = threading.local()

    def start_thread() -> None:
        own.scale = Scaler(canvas)

    def read(example: Example) -> Scaled | str:
        try:
            scaled: Scaled = own.scale(read_image(Source(example.path.name, str(example.path))))
        except LookonceError as error:
            return f"{example.path} {error}"
        return scaled

    problems: list[str] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1), initializer=start_thread) as pool:
        ahead = pool.map(read, examples[:_BATCH_SIZE])
        for start in range(_BATCH_SIZE, len(examples) + _BATCH_SIZE, _BATCH_SIZE):
            results, ahead = list(ahead), pool.map(read, examples[start : start + _BATCH_SIZE])
            problems += [result for result in results if isinstance(result, str)]
            if not problems:
                yield stack([result for result in results if isinstance(result, Scaled)])
    refuse_problems(problems)
