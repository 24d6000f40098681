"""The driver's loop: deals sources to lanes, gathers their numbers, and replaces those that fail.

It never sees pixels or frames. Redis alone says what is done, so a restart, a rollback and a resumed job all
take one path: read the progress, and deal what is left.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import ray

from lookonce import metrics
from lookonce.config import RedisConfig
from lookonce.errors import LookonceError, UnfinishedError
from lookonce.events import End
from lookonce.sources import FILES, Source
from lookonce.streams.connection import RedisError
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.retention import Retention, backlogs
from lookonce.streams.writer import GapError
from lookonce.tasks import Dealer, RestartBudget
from lookonce_workers.cameras import Cameras
from lookonce_workers.decoder import Report, root_cause
from lookonce_workers.lanes import Lane
from lookonce_workers.signals import StopRequest
from lookonce_workers.summary import Status, log_notice
from lookonce_workers.web import Health
from lookonce_workers.web.board import Board

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
START_SECONDS = 300.0
DRAIN_SECONDS = 20.0
REDIS_PATIENCE_SECONDS = 120.0  # for files; cameras wait for ever
UPKEEP_SECONDS = 2.0

_Culprit = Literal["decoder", "Redis", "any worker"]


class Supervisor:
    def __init__(
        self,
        job: Job,
        lease: Lease,
        sources: list[Source],
        redis: RedisConfig,
        tally: metrics.Tally,
        health: Health,
        board: Board,
        stop: StopRequest,
        poll_edits: Callable[[Callable[[list[Source]], None]], None],
    ) -> None:
        self.unfinished: dict[str, str] = {}  # files that could not be read this time, and why
        self._reading_since: float | None = None
        self._job, self._lease, self._poll_edits = job, lease, poll_edits
        self._file_sources = [source for source in sources if not source.live]
        self._tally, self._health, self._board, self._stop = tally, health, board, stop
        self._files = len(self._file_sources)
        self._cameras = Cameras(sources, tally, board)
        self._live = bool(self._cameras.wanted)  # and so it stays, even if they are all removed
        self._dealer = Dealer()
        self._files_left = 0
        self._shares_read: dict[str, float] = {}
        self._broken: dict[Lane, _Culprit] = {}  # lanes that wait to be replaced
        self._restarts = RestartBudget()
        self._next_upkeep = 0.0
        self._retention = Retention(job, redis.retain, redis.limit_seconds)

    @property
    def seconds(self) -> float:
        """Since the first lane was ready."""
        return time.monotonic() - self._reading_since if self._reading_since else 0.0

    def _find_files(self) -> bool:
        """Also those that were reported done, since Redis may have rolled back."""
        tasks = self._job.tasks_left([source for source in self._file_sources if source.name not in self.unfinished])
        self._dealer.add(tasks)
        self._files_left = len(tasks)
        return bool(tasks)

    def run(self, lanes: list[Lane], check_ray: Callable[[], None], on_progress: Callable[[Status], None]) -> None:
        """Until every file has ended, or the job is asked to stop and has drained."""
        started = time.monotonic()
        self._dealer.add(self._job.tasks_left(list(self._cameras.wanted.values())))
        self._find_files()
        while not (self._stop.requested and self._done_draining(lanes)):
            tick = time.monotonic()
            check_ray()
            self._check_lease()
            # Lanes that are still starting get their share too, or the first one up would take everything.
            sound = [lane for lane in lanes if lane not in self._broken]
            watched = self._board.watched()
            for lane, tasks in zip(sound, self._dealer.deal([lane.hand for lane in sound]), strict=True):
                lane.send(tasks, self._stop.requested, watched)
            self._gather(lanes)
            if not self._reading_since and tick > started + START_SECONDS:
                raise UnfinishedError(f"Ray did not start the workers within {START_SECONDS:.0f} s")

            with suppress(RedisError):  # the lease reports an outage, and the next tick tries again
                if self._live and not self._lease.unreachable:
                    self._poll_edits(partial(self._change_cameras, lanes))
                self._replace_broken()
                self._look_after_redis()
                if not self._live and not self._files_left and not self._broken and not self._find_files():
                    return
            self._health.beat(
                ready=all(lane.device for lane in lanes) and not self._lease.trouble and not self._stop.requested
            )
            if self._reading_since:
                self._board.status = self._status()
                on_progress(self._board.status)
            time.sleep(max(0.0, tick + TICK_SECONDS - time.monotonic()))

    def _change_cameras(self, lanes: list[Lane], cameras: list[Source]) -> None:
        epochs = {task.source.name: task.epoch for task in self._job.tasks_left(cameras)}
        tasks = self._cameras.change(cameras)
        for task in tasks:
            task = replace(task, epoch=epochs.get(task.source.name, 0))
            if (holder := self._dealer.change_camera(task, [lane.hand for lane in lanes])) is not None:
                lanes[holder].tell([task])
        if tasks:
            log.info("The edit is applied to %s", ", ".join(task.source.name for task in tasks))

    def _done_draining(self, lanes: list[Lane]) -> bool:
        if self._stop.urgent or self._stop.seconds_ago > DRAIN_SECONDS:
            return True
        return all(lane.drained or not lane.device or lane in self._broken for lane in lanes)

    def _check_lease(self) -> None:
        if self._lease.lost:
            raise UnfinishedError(self._lease.lost)
        if not self._live and time.monotonic() - self._lease.reached_at > REDIS_PATIENCE_SECONDS:
            raise UnfinishedError(f"Redis has been unreachable for {REDIS_PATIENCE_SECONDS:.0f} s")

    def _gather(self, lanes: list[Lane]) -> None:
        asked = {lane.pending: lane for lane in lanes if lane.pending}
        if not asked:
            return
        for answered in ray.wait(list(asked), num_returns=len(asked), timeout=TICK_SECONDS)[0]:
            lane = asked[answered]
            try:
                report = lane.answer()
            except ray.exceptions.RayError as error:
                self._fail(lane, root_cause(error), "decoder" if lane.device else "any worker")
                continue
            self._absorb(lane, report)
            if report.failure:
                self._fail(lane, report.failure, "Redis" if isinstance(report.failure, GapError) else "any worker")

    def _absorb(self, lane: Lane, report: Report) -> None:
        if not self._reading_since and lane.device:
            self._reading_since = time.monotonic()
            log.info("Running on %s", lane.device.hardware)
        self._tally.merge(report.numbers)
        self._shares_read |= {name: share for name, (_, share) in report.reached.items() if name in lane.hand.files}
        self._board.update(report.reached, report.notices, report.pictures)
        self._cameras.note(report.notices)
        for warning in report.warnings:
            log.warning("%s", warning)
        for notice in report.notices:
            log_notice(notice)
        for name, cause in report.unfinished:
            log.warning("%s is unfinished: %s", name, cause)
            self.unfinished[name] = cause
            self._board.mark_unfinished(name, cause)
        ended = [notice.source for notice in report.notices if isinstance(notice, End)]
        for name in ended + [name for name, _ in report.unfinished]:
            lane.hand.finish(name)
            self._shares_read.pop(name, None)
            self._files_left -= 1
        if self._files:
            self._tally.add(metrics.SOURCE_UP, FILES, amount=self._files_left > 0)
        if report.notices or any(name == metrics.PUBLISHED.name for name, _, _ in report.numbers):
            self._restarts.note_progress()

    def _fail(self, lane: Lane, error: BaseException, culprit: _Culprit) -> None:
        if isinstance(error, LookonceError) and not isinstance(error, GapError):
            raise error
        if isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed:
            cause = f"a worker could not start: {str(error).strip().splitlines()[-1]}"
        elif isinstance(error, ray.exceptions.RayActorError):
            cause = "a decoder died" if culprit == "decoder" else "a worker died"
        else:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if trouble := self._restarts.spend(time.monotonic(), len(self._broken), self._live):
            raise UnfinishedError(f"the workers {trouble}; last time, {cause}")
        log.warning("Going back to what is stored, because %s", cause)
        self._broken[lane] = culprit

    def _replace_broken(self) -> None:
        for lane, culprit in [] if self._stop.requested else list(self._broken.items()):
            hand = lane.hand
            held = [task.source for task in (hand.files | hand.cameras).values()]
            resume = {task.source.name: task for task in self._job.tasks_left(held)}
            self._dealer.take_back(hand, resume, decoder_died=culprit == "decoder")
            self._cameras.note_restart(hand.cameras)
            self._files_left -= len(held) - len(resume)
            for name in hand.files:
                self._shares_read.pop(name, None)
            del self._broken[lane]
            self._tally.add(metrics.RESTARTS)
            lane.restart(inference_too=culprit == "any worker")

    def _look_after_redis(self) -> None:
        if time.monotonic() < self._next_upkeep or self._lease.unreachable:  # a call would only wait for its timeout
            return
        self._next_upkeep = time.monotonic() + UPKEEP_SECONDS
        behind = backlogs(self._job)
        self._tally.set_all(metrics.BACKLOG, {group: backlog.events for group, backlog in behind.items()})
        self._tally.set_all(metrics.BACKLOG_AGE, {group: backlog.seconds for group, backlog in behind.items()})
        if self._live:
            for group, count in self._retention.trim(behind).items():
                if not self._tally.totals(metrics.LOST)[group]:
                    log.warning("Group %s is further behind than the retention's limit, and is losing events", group)
                self._tally.add(metrics.LOST, group, amount=count)
            if not self._files_left and not self._broken:
                self._find_files()
            self._job.set_cameras(self._cameras.statuses())

    def _status(self) -> Status:
        files_done = self._files - self._files_left
        return Status(
            frames=self._tally.totals(metrics.PUBLISHED).total(),
            seconds=self.seconds,
            files=self._files,
            files_done=files_done,
            share_done=None if self._live else (files_done + sum(self._shares_read.values())) / self._files,
        )
