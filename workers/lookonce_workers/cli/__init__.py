"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from lookonce.errors import LookonceError, UnfinishedError
from lookonce_workers.cli import options
from lookonce_workers.cli.terminal import say, send_logs_to_stderr


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """click's own answer to a closed pipe is status 1, which here means a bad source."""
        try:
            status = super().invoke(context)
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
            if isinstance(error, BrokenPipeError):
                return 128 + signal.SIGPIPE
            raise UnfinishedError(f"cannot write {error.filename or 'the output'}: {error.strerror}") from None
        return status


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="lookonce")
def lookonce() -> None:
    """Find objects in video with YOLOv2, and publish each frame's detections to a Redis stream."""


@lookonce.command(epilog=options.EPILOG)
@options.apply(*options.SOURCES, *options.DETECTION, *options.STREAM, *options.PIPELINE)
def run(**values: Any) -> int:
    """Run sources through the Ray pipeline into a Redis stream.

    A SOURCE is a video or image file, a folder, a glob or a URL; NAME=SOURCE names it.
    The job ends when its files are done; with cameras, it runs until stopped.
    """
    from lookonce_workers.cli.run import run_and_report

    followed = None if values["sources"] or values["sources_from"] or values["demo"] else values["config"]
    return run_and_report(lambda: options.to_config(values), followed, options.redis_options(values))


@lookonce.command(epilog=options.EPILOG)
@options.apply(*options.SOURCES, *options.DETECTION)
@click.option("--annotate", type=Path, metavar="OUT", help="Also draw the boxes, into this video, image or folder.")
def detect(annotate: Path | None, **values: Any) -> int:
    """Print the same events as JSON Lines, with no Ray or Redis.

    A SOURCE is a video or image file, a folder, a glob or a URL; NAME=SOURCE names it.
    """
    from lookonce_workers.cli.detect import detect_to_stdout

    return detect_to_stdout(options.to_config(values), annotate)


@lookonce.command()
@options.apply(options.CONFIG, *options.STREAM)
@click.option("--group", metavar="NAME", help="Share the events with this consumer group, and keep its place.")
@click.option("--from-start", is_flag=True, help="Begin at the oldest event kept, not at the next new one.")
@click.option("--since", metavar="TIME|DURATION", help="Begin at a time such as 2027-01-31T09:00, or 15m ago.")
@click.option("--until-end", is_flag=True, help="Exit once the job has ended.")
@click.option("--source", "only_sources", multiple=True, metavar="NAME", help="Only this source; may be repeated.")
@click.option("--label", "only_labels", multiple=True, metavar="NAME", help="Only frames with this; may be repeated.")
def tail(
    group: str | None,
    from_start: bool,
    since: str | None,
    until_end: bool,
    only_sources: tuple[str, ...],
    only_labels: tuple[str, ...],
    **values: Any,
) -> int:
    """Follow a job's events: JSON Lines when piped, readable lines on a terminal."""
    from lookonce.streams.subscriber import Subscription
    from lookonce_workers.cli.tail import print_events

    config = options.to_config(values)
    return print_events(
        Subscription(
            config.redis.url,
            job=config.job,
            group=group,
            from_start=from_start,
            since=since,
            until_end=until_end,
            sources=only_sources,
            labels=only_labels,
        )
    )


@lookonce.command()
@click.argument("destination", metavar="OUT", type=Path)
@options.apply(options.CONFIG, *options.STREAM)
def export(destination: Path, **values: Any) -> None:
    """Write a job's stored events to OUT.parquet or OUT.jsonl."""
    from lookonce_workers.cli.export import export_and_report

    export_and_report(options.to_config(values), destination)


@lookonce.command()
def schema() -> None:
    """Print the JSON Schema of the events."""
    import json

    from lookonce.events import json_schema

    print(json.dumps(json_schema(), indent=2))


@lookonce.command()
@options.apply(*options.TRAINING)
def train(**values: Any) -> None:
    """Make a model for your own pictures and classes. If it is stopped, the same command carries on."""
    from lookonce_workers.cli.training import train_and_report

    train_and_report(*options.to_training(values))


@lookonce.command("eval")
@options.apply(options.DATA)
@click.option("--split", metavar="NAME", help="What to score on. [default: test, val, or all there is]")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
@options.apply(options.CONFIG, *options.MODEL)
def evaluate(data: Path, split: str | None, as_json: bool, **values: Any) -> None:
    """Score a model on labelled pictures: PASCAL VOC's average precision for each class, and their mean."""
    from lookonce_workers.cli.training import evaluate_and_report

    evaluate_and_report(options.to_config(values).model, data, split, as_json)


@lookonce.command()
@click.argument("model__name", metavar="MODEL")
@click.argument("output", type=Path)
@click.option("--half", is_flag=True, help="Round the kernels to fp16, which halves the file.")
@options.apply(*options.MODEL_FILE)
def convert(output: Path, half: bool, **values: Any) -> None:
    """Write a model as OUTPUT.safetensors, or as Darknet's OUTPUT.weights with its .cfg and .names."""
    from lookonce.models import loading

    loading.convert(options.to_config(values).model, output, half)


@lookonce.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--output", "destination", type=Path, required=True, metavar="FILE", help="The .safetensors to write.")
@click.option("--frames", type=click.IntRange(8), default=200, help="How many to take from the sources. [default: 200]")
@options.apply(options.CONFIG, options.MODEL_NAME, *options.MODEL_FILE)
def quantize(destination: Path, frames: int, **values: Any) -> None:
    """Calibrate a model for --precision int8 on your own footage, and report how far its detections move."""
    from lookonce_workers.cli.quantize import quantize_and_report

    quantize_and_report(options.to_config(values), destination, frames)


@lookonce.group()
def job() -> None:
    """List, inspect and delete the jobs that Redis holds."""


@job.command("list")
@options.apply(options.CONFIG, options.REDIS)
def job_list(**values: Any) -> None:
    """Show every job, oldest first."""
    from lookonce_workers.cli.jobs import list_jobs

    list_jobs(options.to_config(values))


@job.command("status")
@options.apply(options.CONFIG, *options.STREAM)
@click.argument("name", required=False)
def job_status(name: str | None, **values: Any) -> None:
    """Show how far each of a job's files has got, and how each camera is doing."""
    from lookonce_workers.cli.jobs import show_status

    show_status(options.to_config(values | ({"job": name} if name else {})))


@job.command("delete")
@options.apply(options.CONFIG, options.REDIS)
@click.argument("name")
def job_delete(name: str, **values: Any) -> None:
    """Remove a job that is not running, with all its events, read or not."""
    from lookonce_workers.cli.jobs import delete_job

    delete_job(options.to_config(values), name)


def main() -> NoReturn:
    send_logs_to_stderr()
    try:
        sys.exit(lookonce.main(prog_name="lookonce", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except LookonceError as error:
        _fail(str(error), error.exit_status)
    except click.Abort:
        _fail("interrupted", UnfinishedError.exit_status)


def _fail(message: str, status: int) -> NoReturn:
    say(f"lookonce: {message}")
    sys.exit(status)
