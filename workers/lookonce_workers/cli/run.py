"""`lookonce run`: the job, its progress and its summary."""

import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from lookonce.config import Config
from lookonce_workers.cli.progress import show_progress
from lookonce_workers.cli.terminal import counted, printable
from lookonce_workers.edits import Edits
from lookonce_workers.runner import run_job
from lookonce_workers.summary import Summary

_MOST_LISTED = 10


def run_and_report(load: Callable[[], Config], followed: Path | None, redis_options: list[str]) -> int:
    """`followed` is the config file, if the sources are its own."""
    edits = Edits(followed, load) if followed and followed.is_file() else None
    config = edits.config if edits else load()
    with show_progress(bar=sys.stderr.isatty()) as on_progress:
        summary = run_job(config, on_progress, edits)
    for line in _report(summary, redis_options if config.redis.url else []):
        print(printable(line))
    return summary.exit_status


def _report(summary: Summary, redis_options: list[str]) -> Iterator[str]:
    outcome = "is unfinished" if summary.unfinished else "stopped" if summary.cameras else "finished"
    kinds = {"file": summary.files, "camera": summary.cameras}
    sources = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
    pace = f" in {summary.seconds:.1f} s ({summary.frames / summary.seconds:,.1f} a second)" if summary.seconds else ""
    yield f"Job {summary.job} {outcome}: {counted(summary.frames, 'frame')} from {sources}{pace}"
    if summary.earlier_frames:
        yield f"  Earlier     {counted(summary.earlier_frames, 'frame')} already stored"
    if summary.dropped_frames:
        yield f"  Dropped     {counted(summary.dropped_frames, 'frame')}"
    if summary.frames:
        seen = [f"{label} {count:,}" for label, count in summary.detections.most_common()]
        yield f"  Detections  {', '.join(_shortened(seen)) or 'none'}"
    for heading, problems in (("Bad", summary.bad), ("Unfinished", summary.unfinished)):
        for line in _shortened([f"{name} {problem}" for name, problem in problems.items()]):
            yield f"  {heading:<12}{line}"
    if summary.output:
        yield f"  Parquet     {summary.output}"
    if summary.cameras or not summary.output:
        yield f"  Events      {summary.stream} at {summary.redis}"
        tail = shlex.join(["lookonce", "tail", *redis_options])
        until_end = "" if summary.unfinished else " --until-end"
        yield f"  Read them   {tail} --job {summary.job} --from-start{until_end}"
    if summary.unfinished:
        yield f"  Carry on    the same command, with --job {summary.job}"


def _shortened(lines: list[str]) -> list[str]:
    return lines[:_MOST_LISTED] + ([f"and {len(lines) - _MOST_LISTED:,} more"] if lines[_MOST_LISTED:] else [])
