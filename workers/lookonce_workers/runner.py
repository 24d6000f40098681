"""One run of a job, from its settings to its summary."""

import logging
import secrets
import time
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from lookonce import metrics
from lookonce.config import Config
from lookonce.errors import UsageError
from lookonce.identity import file_identities, settings_identity
from lookonce.models.loading import load_model
from lookonce.sources import FILES, check_rules, resolve_sources
from lookonce.streams.connection import RedisError, connect
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.output import drop_output
from lookonce.streams.writer import Writer
from lookonce_workers.cluster import ray_session, submitted_to
from lookonce_workers.edits import Edits
from lookonce_workers.signals import StopRequest
from lookonce_workers.summary import Status, Summary
from lookonce_workers.upkeep import Upkeep
from lookonce_workers.web import Health, serve
from lookonce_workers.web.board import Board

if TYPE_CHECKING:
    from lookonce.archive.archiver import Archiver

log = logging.getLogger(__name__)


def run_job(config: Config, on_progress: Callable[[Status], None], edits: Edits | None = None) -> Summary:
    """Whatever a user can get wrong is checked before Ray starts, which takes seconds."""
    ray_address = config.ray.address or submitted_to()
    if ray_address and not config.redis.url:
        raise UsageError("a Ray cluster needs --redis: other machines can't reach the private server")
    if ":" in config.model.device:
        raise UsageError("`run` uses every GPU that it sees: choose them with CUDA_VISIBLE_DEVICES and --device cuda")
    sources = resolve_sources(config)
    model = load_model(config.model)
    check_rules(sources, model.labels, config.model)
    settings, files = settings_identity(model, config.model), file_identities(sources)
    cameras = len(sources) - len(files)
    name = config.job or ("main" if cameras else f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    labels, threshold = model.labels, model.threshold if config.model.by_score else None
    tally, health = metrics.Tally(), Health()
    board = Board(name, tally)

    with ExitStack() as stack:
        address = stack.enter_context(serve(config.metrics, tally, health, board))
        server = stack.enter_context(connect(config.redis.url))
        job = Job(server.client, name)

        def register() -> None:
            job.check_resumable(settings, files)
            if not config.output:
                drop_output(job)
            job.register(settings, files, more_to_come=bool(job.tasks_left(sources)))

        lease = stack.enter_context(Lease(job, on_taken=register))
        stack.callback(_forget_if_empty, job)
        archiver = stack.enter_context(_archiving(job, lease, config))
        stop = stack.enter_context(StopRequest())
        log.info("Job %s writes to Redis at %s", name, server.address)
        log.info("Watch it at %s; metrics are at %s/metrics", address, address)
        earlier_frames = _earlier_frames(job, files)

        unfinished: dict[str, str] = {}
        seconds = 0.0
        if job.tasks_left(sources):
            with ray_session(ray_address) as check_ray:
                from lookonce_workers.fleet import Fleet  # these import Ray, which the session must do first
                from lookonce_workers.supervisor import Run, Supervisor

                def check() -> None:
                    check_ray()
                    if archiver and archiver.failure:
                        raise archiver.failure

                run = Run(
                    job=job,
                    lease=lease,
                    tally=tally,
                    health=health,
                    board=board,
                    stop=stop,
                    upkeep=Upkeep(job, config.redis, tally, board),
                    check=check,
                    output_is_behind=lambda: bool(archiver and archiver.behind),
                    poll_edits=partial(edits.poll, labels) if edits else lambda _: None,
                    on_progress=on_progress,
                )
                has_video = not all(source.is_image for source in sources)
                publisher_arguments = server.url, name, lease.token, labels, threshold
                fleet = Fleet(model, config, bool(ray_address), has_video, publisher_arguments)
                del model  # the object store has its own copy
                with closing(fleet):
                    supervisor = Supervisor(run, sources, fleet)
                    supervisor.run()
                unfinished, seconds = supervisor.files.unfinished, supervisor.seconds
        if archiver:
            archiver.finish(give_up=lambda: stop.urgent)

        progress = job.progress(list(files))
        ended = {name: stored for name, stored in progress.items() if stored.status}
        unfinished = {name: unfinished.get(name, "was stopped") for name in files if name not in ended}
        if not unfinished:
            with suppress(RedisError) if cameras else nullcontext():  # stopping cameras is a success, Redis or no
                Writer(job, lease.token).end_job()
        published = tally.totals(metrics.PUBLISHED)
        file_frames = sum(stored.frames for stored in progress.values()) - earlier_frames
        return Summary(
            job=name,
            redis=server.address,
            stream=job.events_key,
            output=archiver.address if archiver else None,
            files=len(files),
            cameras=cameras,
            frames=file_frames + published.total() - published[FILES],
            earlier_frames=earlier_frames,
            dropped_frames=tally.totals(metrics.DROPPED).total(),
            seconds=seconds,
            detections=tally.totals(metrics.DETECTIONS),
            bad={name: f"{stored.error} ({stored.status})" for name, stored in ended.items() if stored.error},
            unfinished=unfinished,
        )


def _earlier_frames(job: Job, files: Container[str]) -> int:
    earlier = job.progress()
    for source, stored in earlier.items():
        if not stored.epoch and not stored.status and source not in files:
            log.warning("%s is unfinished in job %s, and stays so: it is not among these sources", source, job.name)
    return sum(stored.frames for source, stored in earlier.items() if source in files)


def _archiving(job: Job, lease: Lease, config: Config) -> "AbstractContextManager[Archiver | None]":
    if not config.output:
        return nullcontext()
    from lookonce.archive.archiver import Archiver  # pyarrow is slow to import

    return Archiver(job, lease.token, config.output, config.redis.retain)


def _forget_if_empty(job: Job) -> None:
    with suppress(RedisError):
        job.forget_if_empty()
