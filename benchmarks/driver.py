"""The load that many GPUs would put on the driver and on Redis. The supervisor and the writer are the real ones."""

import time
from types import SimpleNamespace

from benchmarks.common import print_table
from lookonce import metrics
from lookonce.bookmarks import Bookmark
from lookonce.config import RedisConfig
from lookonce.events import Detection, End, Frame
from lookonce.sources import FILES, Source
from lookonce.streams.job import Job
from lookonce.streams.lease import Lease
from lookonce.streams.writer import Writer
from lookonce.tasks import NVDEC_THREADS, Restart
from lookonce_workers.cluster import ray_session
from lookonce_workers.signals import StopRequest
from lookonce_workers.upkeep import Upkeep
from lookonce_workers.web import Health
from lookonce_workers.web.board import Board

RATE, BATCH, FILE_FRAMES = 1670, 96, 1800  # of one GPU; a file is a minute long
WINDOW_SECONDS = 10


def redis_table(server):
    """Each batch mixes the frames of as many files as a GPU reads at once."""
    job, batches, each = Job(server.client, "writes"), 1000, -(-BATCH // NVDEC_THREADS)
    found = [Detection("person", 14, 0.8712, (412.5, 220.0, 508.1, 561.9))] * 5
    names = [f"s3://archive/camera-{index:02}/2027-01-31T09-00.mp4" for index in range(NVDEC_THREADS)]
    restarts = dict.fromkeys(names, Restart(Bookmark(300, 10.01, 5_000_000, 900_900, 0.0, checksum=1 << 31), 301))

    def used():
        return sum(map(server.client.info("cpu").get, ("used_cpu_sys", "used_cpu_user"))), server.client.info("memory")

    with Lease(job) as lease:
        writer, (seconds, memory) = Writer(job, lease.token), used()
        for seqs in (range(at * each, at * each + each) for at in range(batches)):
            frame = {"pts_s": 2.733, "width": 1920, "height": 1080, "detections": found}
            writer.write([Frame(source=name, seq=at, frame=at, **frame) for name in names for at in seqs], {}, restarts)
        (after, memory_after), events = used(), batches * each * len(names)
    rate, size = events / (after - seconds), (memory_after["used_memory"] - memory["used_memory"]) / events
    row = [f"{1e6 / rate:.1f}", f"{size:.0f}", f"{rate:,.0f}", f"{rate / RATE:.0f}"]
    print_table(["Redis: µs a frame", "Bytes a frame", "Frames a second on its one core", "GPUs"], [row])


class MadeUpDecoders:
    """Answers for many lanes, each as a GPU's would."""

    def __init__(self):
        self._lanes = {}

    def exchange(self, lane, tasks):
        from lookonce_workers.decoder import Report

        files, asked_at = self._lanes.get(lane, ({}, time.monotonic()))
        files |= {task.source.name: hash(task.source.name) % FILE_FRAMES * (lane not in self._lanes) for task in tasks}
        self._lanes[lane], frames = (files, time.monotonic()), RATE * (time.monotonic() - asked_at)
        report, tally = Report(), metrics.Tally()
        for name in list(files)[:NVDEC_THREADS]:
            files[name] += frames / NVDEC_THREADS
            report.reached[name] = int(files[name]), min(1.0, files[name] / FILE_FRAMES)
            if files[name] >= FILE_FRAMES:
                report.notices.append(End(source=name, frames=int(files.pop(name)), status="ok"))
        for series in (metrics.DECODED, metrics.PUBLISHED):
            tally.add(series, FILES, amount=frames)
        for at in range(20):
            tally.add(metrics.DETECTIONS, FILES, str(at))
            tally.add(metrics.STAGE, str(at % 4), amount=at / 500)
        report.numbers = tally.drain()
        return report


def driver_table(server):
    with ray_session():
        print_table(
            ["Made-up GPUs", "Frames a second", "Driver, share of a core", "µs a frame"],
            [_drive(server, gpus) for gpus in (1, 100, 1000)],
        )


def _drive(server, gpus):
    import ray

    from lookonce_workers.inference import Device
    from lookonce_workers.lanes import Lane
    from lookonce_workers.supervisor import Run, Supervisor

    actor = ray.remote(MadeUpDecoders).options(num_cpus=0, enable_task_events=False).remote()

    def lane(number):
        exchange = SimpleNamespace(remote=lambda tasks, orders: actor.exchange.remote(number, tasks))
        slot = SimpleNamespace(start=lambda *_: None, gpu=True, is_far_away=True, node_id=number)
        parts = SimpleNamespace(exchange=exchange), ray.put(Device("made-up GPUs", BATCH, 0))
        station = type("Station", (), {"start_decoder": lambda *_: parts})()
        vars(station).update(slot=slot, file_threads=NVDEC_THREADS, generation=0)
        return Lane(station, ())

    fleet = SimpleNamespace(lanes=[*map(lane, range(gpus))], elastic=True, can_grow=False, is_due=lambda: False)
    job, tally, stop, samples = Job(server.client, f"gpus-{gpus}"), metrics.Tally(), StopRequest(), []
    board = Board(job.name, tally)

    def note(status):
        samples.append((status.seconds, time.process_time(), status.frames))
        if status.seconds > 2 * WINDOW_SECONDS:
            raise TimeoutError

    with Lease(job) as lease:
        shared = job, lease, tally, Health(), board, stop, Upkeep(job, RedisConfig(), tally, board)
        run = Run(*shared, check=lambda: None, output_is_behind=lambda: False, poll_edits=None, on_progress=note)
        try:
            Supervisor(run, [Source(f"s3://archive/{at}.mp4", "") for at in range(100_000)], fleet).run()
        except TimeoutError:
            ray.kill(actor)
    first = next(sample for sample in samples if sample[0] > WINDOW_SECONDS)
    seconds, processor, frames = (last - earlier for last, earlier in zip(samples[-1], first, strict=True))
    return [f"{gpus:,}", f"{frames / seconds:,.0f}", f"{processor / seconds:.0%}", f"{1e6 * processor / frames:.2f}"]
