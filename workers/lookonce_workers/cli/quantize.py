"""`lookonce quantize`."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from lookonce.config import Config
from lookonce.detections import Detections
from lookonce.errors import BadMediaError, UsageError
from lookonce.files import check_new
from lookonce.footage import sample_footage
from lookonce.models import own_format
from lookonce.models.loading import load_model
from lookonce.placement import Run, Scaled, stack
from lookonce.sources import resolve_sources
from lookonce_workers.cli.progress import show_steps
from lookonce_workers.cli.terminal import counted, printable

if TYPE_CHECKING:
    from lookonce.agreement import Agreement
    from lookonce.predictor import Predictor

log = logging.getLogger(__name__)

_FEWEST_FRAMES = 8
_HELD_OUT_EVERY = 4


def quantize_and_report(config: Config, destination: Path, frames: int) -> None:
    if destination.suffix.lower() != own_format.SUFFIX:
        raise UsageError(f"{destination} must end in {own_format.SUFFIX}")
    check_new(destination)
    settings = config.model.model_copy(update={"device": "cpu", "precision": "auto"})
    sources, model = resolve_sources(config), load_model(settings)
    with show_steps(bar=sys.stderr.isatty()) as on_progress:
        sample, problems = sample_footage(sources, model.canvas, frames, lambda *done: on_progress("Reading", *done))
        if len(sample) < _FEWEST_FRAMES:
            cause = problems[0] if problems else f"the sources have {len(sample)}"
            raise UsageError(f"calibrating needs {_FEWEST_FRAMES} frames or more, but {cause}")
        for problem in problems:
            log.warning("%s", problem)
        held_out = sample[1::_HELD_OUT_EVERY]
        del sample[1::_HELD_OUT_EVERY]

        from lookonce.agreement import compare  # torch takes a second, which a user's mistake needn't wait for
        from lookonce.engines.calibration import calibrate
        from lookonce.predictor import Predictor

        model = calibrate(model, _runs(sample, on_progress))
        usual, int8 = Predictor(model, settings), Predictor(model, settings.model_copy(update={"precision": "int8"}))
        own_format.write_model(model, destination)
        on_progress("Comparing", 0, 2)
        before, usual_rate = _detect(usual, held_out)
        on_progress("Comparing", 1, 2)
        after, int8_rate = _detect(int8, held_out)

    print(
        printable(f"Wrote {destination}, calibrated on {counted(len(sample), 'frame')}. Use it with --precision int8.")
    )
    print(f"On {len(held_out):,} other frames, against the {usual.engine}:")
    _print_agreement(compare(before, after))
    print(f"  Speed    {int8_rate / usual_rate:.1f}x: from {usual_rate:.1f} to {int8_rate:.1f} frames a second")
    if problems:
        raise BadMediaError(f"{counted(len(problems), 'source')} could not be read to the end")


def _runs(frames: Sequence[Scaled], on_progress: Callable[[str, int, int], None]) -> Iterator[Run]:
    for done, frame in enumerate(frames):
        on_progress("Calibrating", done, len(frames))
        yield from stack([frame]).runs


def _detect(predictor: "Predictor", frames: Sequence[Scaled]) -> tuple[list[Detections], float]:
    """With the frames a second of a second pass: the first one also prepares the kernels."""
    batch = stack(frames)
    predictor(batch)
    started = time.perf_counter()
    found = predictor(batch)
    return found.split(predictor.labels), len(frames) / (time.perf_counter() - started)


def _print_agreement(agreement: "Agreement") -> None:
    lost, added, ious, changes = agreement
    if total := len(ious) + lost:
        print(f"  Kept     {len(ious):,} of {counted(total, 'detection')} ({len(ious) / total:.1%})")
    else:
        print("  Kept     nothing was detected in them; calibrate on footage that shows what you look for")
    print(f"  Added    {added:,}")
    if ious:
        print(f"  Boxes    mean IoU {fmean(ious):.3f}")
        print(
            f"  Scores   moved by {fmean(map(abs, changes)):.3f} on average, and {max(map(abs, changes)):.3f} at most"
        )
