"""`lookonce detect`: the pipeline's decoding and detection, in this process."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from lookonce.analytics.analyst import Analyst
from lookonce.batching import Item, Parcel
from lookonce.config import Config
from lookonce.decoding import Decoding
from lookonce.events import End, Frame, encode
from lookonce.models.loading import load_model
from lookonce.motion import Repeater
from lookonce.sources import check_rules, resolve_sources
from lookonce.tasks import Task
from lookonce.video.annotate import Annotator, plan_outputs
from lookonce_workers.cli.progress import show_progress
from lookonce_workers.inference import limit_spinning
from lookonce_workers.signals import StopRequest
from lookonce_workers.summary import Status, TimeLeft, exit_status, log_notice

log = logging.getLogger(__name__)


def detect_to_stdout(config: Config, annotate: Path | None) -> int:
    sources = resolve_sources(config)
    model = load_model(config.model)
    check_rules(sources, model.labels, config.model)
    analyst = Analyst(model.labels, model.threshold if config.model.by_score else None)
    annotator = Annotator(plan_outputs(annotate, sources)) if annotate else None
    limit_spinning()
    from lookonce.nvdec import decoding_gpu  # torch takes a second, which a user's mistake needn't wait for
    from lookonce.predictor import Predictor

    predictor = Predictor(model, config.model)
    del model
    gpu = decoding_gpu(config.model.decoder, predictor.engine.device)
    # One thread for files, so that their events come in the order given.
    decoding = Decoding(predictor.canvas, predictor.batch_size, 1, keeps_picture=lambda _: bool(annotator), gpu=gpu)
    files = sum(not source.live for source in sources)
    started, frames, files_done, any_bad = time.monotonic(), 0, 0, False
    repeater, time_left = Repeater(), TimeLeft()

    def batches(stop: StopRequest) -> Iterator[list[Item]]:
        decoding.add(map(Task, sources))
        while not decoding.exhausted and not stop.urgent:
            if stop.requested:
                decoding.stop()
            items, batch = decoding.take(timeout=0.2)
            if items:
                parcel = Parcel.of(items)
                analyst.fill(parcel.events, repeater.expand(parcel, predictor(batch)), parcel.rules)
                yield items

    with ExitStack() as stack:
        stack.callback(decoding.stop)
        if annotator:
            stack.enter_context(closing(annotator))
        shows_progress = sys.stderr.isatty() and not sys.stdout.isatty()
        on_progress = stack.enter_context(show_progress(bar=True)) if shows_progress else None
        for items in batches(stack.enter_context(StopRequest())):
            sys.stdout.buffer.write(b"".join(encode(item.event) + b"\n" for item in items))
            sys.stdout.buffer.flush()
            for item in items:
                event = item.event
                log_notice(event)
                if isinstance(event, Frame):
                    frames += 1
                    if annotator and item.picture:
                        annotator.add(event, item.picture, item.rules)
                elif isinstance(event, End):
                    files_done, any_bad = files_done + 1, any_bad or event.status != "ok"
                    if annotator:
                        annotator.finish(event.source)
            if on_progress:
                share = (files_done + items[-1].share_read) / files if files == len(sources) else None
                seconds = time.monotonic() - started
                on_progress(Status(frames, seconds, files, files_done, share, time_left(share or 0, seconds)))

    while not decoding.unfinished.empty():
        log.warning("%s is unfinished: %s", *decoding.unfinished.get())
    return exit_status(files_done < files, any_bad)
