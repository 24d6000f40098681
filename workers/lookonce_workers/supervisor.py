"""The driver's loop: deals sources to lanes, gathers their numbers, and replaces those that fail.

It never sees pixels or frames. Redis alone says what is done, so a restart, a lost node, a rollback and a resumed job
all take one path: read the progress, and deal what is left.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import ray

from lookonce import metrics
from lookonce.dealing import Dealer
from lookonce.errors import LookonceError, UnfinishedError
from lookonce.events import SourceDown
from lookonce.restarts import RestartBudget
from lookonce.sources import Source
from lookonce.streams.connection import RedisError
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import GapError
from lookonce.tasks import MOVED
from lookonce_workers.cameras import Cameras
from lookonce_workers.decoder import Orders, Report, root_cause
from lookonce_workers.file_books import FileBooks
from lookonce_workers.fleet import Fleet
from lookonce_workers.lanes import Lane
from lookonce_workers.signals import StopRequest
from lookonce_workers.summary import Status, TimeLeft, log_notice
from lookonce_workers.upkeep import Upkeep
from lookonce_workers.web import Health
from lookonce_workers.web.board import Board

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_TICK_SECONDS_PER_LANE = 0.004  # so that many lanes are asked less often, and the driver's load stays level
START_SECONDS = 300.0
DRAIN_SECONDS = 20.0
REDIS_PATIENCE_SECONDS = 120.0  # for files; cameras wait for ever
UPKEEP_SECONDS = 2.0
_STARTS_TO_GIVE_UP = 6

_Culprit = Literal["decoder", "Redis", "any worker", "network", "device", "node"]


@dataclass(frozen=True)
class Run:
    """What the supervisor shares with the rest of the driver."""

    job: Job
    lease: Lease
    tally: metrics.Tally
    health: Health
    board: Board
    stop: StopRequest
    upkeep: Upkeep
    check: Callable[[], None]  # raises if something that the job needs is gone
    output_is_behind: Callable[[], bool]
    poll_edits: Callable[[Callable[[list[Source]], None]], None]
    on_progress: Callable[[Status], None]


def _process_died(error: BaseException) -> bool:
    """And not its whole node, for which no file is to blame. Ray tells them apart only in words."""
    return isinstance(error, ray.exceptions.ActorDiedError) and "worker process has died" in str(error)


class Supervisor:
    def __init__(self, run: Run, sources: list[Source], fleet: Fleet) -> None:
        self._run, self._fleet, self._dealer = run, fleet, Dealer()
        self.files = FileBooks(run.job, sources, self._dealer, run.tally, run.board)
        self._cameras = Cameras(sources, run.tally, run.board)
        self._live = bool(self._cameras.wanted)  # and so it stays, even if they are all removed
        self._broken: dict[Lane, _Culprit] = {}  # lanes that wait to be replaced
        self._restarts, self._time_left = RestartBudget(), TimeLeft()
        self._reading_since: float | None = None
        self._next_upkeep = 0.0

    @property
    def seconds(self) -> float:
        """Since the first lane was ready."""
        return time.monotonic() - self._reading_since if self._reading_since else 0.0

    def run(self) -> None:
        """Until every file has ended, or the job is asked to stop and has drained."""
        run, lanes, started = self._run, self._fleet.lanes, time.monotonic()
        self._dealer.add(run.job.tasks_left(list(self._cameras.wanted.values())))
        self.files.find()
        while not (run.stop.requested and self._done_draining()):
            next_tick = time.monotonic() + max(TICK_SECONDS, _TICK_SECONDS_PER_LANE * len(lanes))
            run.check()
            self._check_lease()
            if not self._reading_since and not self._fleet.elastic and next_tick > started + START_SECONDS:
                raise UnfinishedError(f"Ray did not start the workers within {START_SECONDS:.0f} s")
            self._follow_cluster()
            self._deal()
            self._gather()
            if self._broken:
                self._find_lost_nodes()
            with suppress(RedisError):  # the lease reports an outage, and the next tick tries again
                if not run.lease.unreachable and not self._consult_redis():  # a call would only wait for its timeout
                    break
            self._show()
            time.sleep(max(0.0, next_tick - time.monotonic()))
        with suppress(RedisError):
            if not run.lease.unreachable:
                run.upkeep(self._live, self.files.unfinished)

    def _consult_redis(self) -> bool:
        """Returns whether the job goes on."""
        if self._live:
            self._run.poll_edits(self._change_cameras)
        self._replace_broken()
        self._join_pieces()
        if due := time.monotonic() > self._next_upkeep:
            self._next_upkeep = time.monotonic() + UPKEEP_SECONDS
            self._run.upkeep(self._live, self.files.unfinished)
        if not self.files.left and not self._broken and (due or not self._live):
            return self.files.find() or self._live
        return True

    def _follow_cluster(self) -> None:
        fleet, run = self._fleet, self._run
        if not fleet.is_due():
            return
        self._find_lost_nodes()
        if not run.stop.requested:
            holding = self.files.holding_pieces()
            busy = {lane for lane in fleet.lanes if lane.has_work or lane.hand in holding or lane in self._broken}
            seconds_left = run.board.status.seconds_left if run.board.status else None
            fleet.resize(busy, self._dealer.backlog, len(self._cameras.wanted), seconds_left)
        run.tally.add(metrics.DEVICES, amount=len({lane.station for lane in fleet.lanes if lane.device}))

    def _find_lost_nodes(self) -> None:
        for lane in self._fleet.look():
            if self._broken.get(lane) != "node":
                log.warning("Node %s is gone, so its work goes to the others", lane.slot.host)
                self._broken[lane], lane.pending = "node", None
                self._restarts.note_progress()  # the failures that it caused were no crash loop

    def _deal(self) -> None:
        run = self._run
        sound = [lane for lane in self._fleet.lanes if lane not in self._broken]
        # At first every lane gets its share, or the first one up would take everything.
        takers = [lane for lane in sound if lane.device or not self._reading_since]
        hands = [lane.hand for lane in takers]
        for lane, tasks in zip(takers, self._dealer.deal(hands), strict=True):
            lane.tell(tasks)
        cuts = self._dealer.wants_cuts(hands, self._fleet.can_grow)
        orders = Orders(run.stop.requested, run.output_is_behind(), cuts, run.board.watched())
        for lane in sound:
            lane.send(orders)

    def _change_cameras(self, cameras: list[Source]) -> None:
        lanes, epochs = self._fleet.lanes, {task.source.name: task.epoch for task in self._run.job.tasks_left(cameras)}
        tasks = self._cameras.change(cameras)
        for task in tasks:
            task = replace(task, epoch=epochs.get(task.source.name, 0))
            if (holder := self._dealer.change_camera(task, [lane.hand for lane in lanes])) is not None:
                lanes[holder].tell([task])
        if tasks:
            log.info("The edit is applied to %s", ", ".join(task.source.name for task in tasks))

    def _done_draining(self) -> bool:
        if self._run.stop.urgent or self._run.stop.seconds_ago > DRAIN_SECONDS:
            return True
        drained = all(lane.drained or not lane.device or lane in self._broken for lane in self._fleet.lanes)
        return drained and not any(split.storing for split in self._dealer.splits.values())

    def _check_lease(self) -> None:
        lease = self._run.lease
        if lease.lost:
            raise UnfinishedError(lease.lost)
        if not self._live and time.monotonic() - lease.reached_at > REDIS_PATIENCE_SECONDS:
            raise UnfinishedError(f"Redis has been unreachable for {REDIS_PATIENCE_SECONDS:.0f} s")

    def _gather(self) -> None:
        asked = {lane.pending: lane for lane in self._fleet.lanes if lane.pending}
        for answered in ray.wait(list(asked), num_returns=len(asked), timeout=TICK_SECONDS)[0] if asked else ():
            lane = asked[answered]
            try:
                report = lane.answer()
            except ray.exceptions.RayError as error:
                culprit: _Culprit = "decoder" if _process_died(error) else "network"
                self._fail(lane, root_cause(error), culprit if lane.device else "any worker")
                continue
            if not self._reading_since and lane.device:
                self._reading_since = time.monotonic()
                log.info("Running on %s", lane.device.hardware)
            self._absorb(report)
            self.files.absorb(lane, report)
            for notice in report.notices:
                if isinstance(notice, SourceDown) and notice.error == MOVED:
                    self._dealer.note_moved(lane.hand, notice.source, notice.epoch)
            if report.failure:
                self._fail(lane, report.failure, "Redis" if isinstance(report.failure, GapError) else "any worker")

    def _absorb(self, report: Report) -> None:
        self._run.tally.merge(report.numbers)
        self._run.board.update(report.reached, report.notices, report.pictures)
        self._cameras.note(report.notices)
        for warning in report.warnings:
            log.warning("%s", warning)
        for notice in report.notices:
            log_notice(notice)
        if report.notices or any(name == metrics.PUBLISHED.name for name, _, _ in report.numbers):
            self._restarts.note_progress()

    def _join_pieces(self) -> None:
        if failure := self.files.settle_pieces(self._fleet.lanes, self._absorb):
            self._spend(failure, "any worker")
        self.files.store_pieces(self._fleet.lanes)

    def _fail(self, lane: Lane, error: BaseException, culprit: _Culprit) -> None:
        self._broken[lane] = culprit
        if self._run.lease.unreachable and not lane.device and not isinstance(error, LookonceError):
            lane.starts = 0  # none can start without Redis
            return
        cause = self._spend(error, culprit)
        if lane.starts >= _STARTS_TO_GIVE_UP:
            trouble = f"the workers keep failing to start on node {lane.slot.host}; last time, {cause}"
            if not any(other.device for other in self._fleet.lanes):
                raise UnfinishedError(trouble)
            log.warning("Carrying on without a device, because %s", trouble)
            self._broken[lane] = "device"

    def _spend(self, error: BaseException, culprit: _Culprit) -> str:
        """Returns the cause, if the job can carry on."""
        if isinstance(error, LookonceError) and not isinstance(error, GapError):
            raise error
        if isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed:
            cause = f"a worker could not start: {str(error).strip().splitlines()[-1]}"
        elif _process_died(error):
            cause = "a decoder died" if culprit == "decoder" else "a worker died"
        elif isinstance(error, ray.exceptions.RayActorError | ray.exceptions.ActorUnschedulableError):
            cause = "a worker or its node is out of reach"
        else:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if trouble := self._restarts.spend(time.monotonic(), max(1, len(self._fleet.lanes)), self._live):
            raise UnfinishedError(f"the workers {trouble}; last time, {cause}")
        log.warning("Going back to what is stored, because %s", cause)
        return cause

    def _replace_broken(self) -> None:
        for lane, culprit in [] if self._run.stop.requested else list(self._broken.items()):
            hand = lane.hand
            held = [task.source for task in (hand.files | hand.cameras).values() if not task.piece]
            resume = {task.source.name: task for task in self._run.job.tasks_left(held)}
            self._dealer.take_back(hand, resume, decoder_died=culprit == "decoder")
            self._cameras.note_restart(hand.cameras)
            self.files.strike(source.name for source in held if source.name not in resume)
            del self._broken[lane]
            self._run.tally.add(metrics.RESTARTS)
            if culprit in ("device", "node"):
                self._fleet.remove(lane, shun=culprit == "device")
            else:
                lane.restart(inference_too=culprit == "any worker")

    def _show(self) -> None:
        run, files = self._run, self.files
        up = any(lane.device for lane in self._fleet.lanes)
        run.health.beat(ready=up and not run.lease.trouble and not run.stop.requested)
        if self._reading_since:
            share = files.share_done if len(files) else 0.0
            run.board.status = Status(
                frames=run.tally.totals(metrics.PUBLISHED).total(),
                seconds=self.seconds,
                files=len(files),
                files_done=len(files) - files.left,
                share_done=None if self._live else share,
                seconds_left=self._time_left(share, self.seconds),
            )
            run.on_progress(run.board.status)
