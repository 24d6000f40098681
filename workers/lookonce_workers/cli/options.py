"""The options that commands share, and the settings that they stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from lookonce.urls import without_secrets

if TYPE_CHECKING:
    from lookonce.config import Config

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Decorator = Callable[[Any], Any]

EPILOG = (
    "Most options can also be set by a variable, such as LOOKONCE_NMS_IOU. Flags outrank those, and those the file."
)


def _setting(flag: str, key: str, text: str, **details: Any) -> _Decorator:
    """An option for the config key `key`. It has no default of its own, so that the file's value can show through."""
    variable = "LOOKONCE_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, key.replace(".", "__"), envvar=variable, default=None, help=text, **details)


_BASIS = click.Choice(["score", "objectness"])

CONFIG = _setting("--config", "config", "A TOML file of settings.", type=Path, metavar="FILE")
SOURCES = (
    click.argument("sources", nargs=-1, metavar="[SOURCE]..."),
    CONFIG,
    _setting("--sources-from", "sources_from", "More sources, one a line.", type=Path, metavar="FILE"),
    _setting("--fps", "fps", "Frames to take for each second of video. [default: all]", type=float, metavar="N"),
    _setting("--live/--no-live", "live", "Treat every source as a camera."),
)
MODEL = (
    _setting("--model", "model.name", "A Darknet .weights file, or yolov2[-tiny][-voc].", metavar="NAME|FILE"),
    _setting("--cfg", "model.cfg", "Its cfg. [default: the one beside it]", metavar="FILE"),
    _setting("--labels", "model.labels", "Class names. [default: its own, or numbers]", metavar="voc|coco|FILE"),
    _setting("--resize", "model.resize", "[default: letterbox]", type=click.Choice(["letterbox", "stretch"])),
    _setting("--threshold", "model.threshold", "Keep boxes that score above this. [default: 0.25]", type=float),
    _setting("--nms-iou", "model.nms_iou", "Drop boxes that overlap a better one more. [default: 0.45]", type=float),
    _setting("--threshold-on", "model.threshold_on", "What the threshold tests. [default: score]", type=_BASIS),
    _setting("--rank-by", "model.rank_by", "What makes a box the better one. [default: score]", type=_BASIS),
    _setting("--class-agnostic/--no-class-agnostic", "model.class_agnostic", "Let boxes drop those of other classes."),
    _setting("--multi-label/--no-multi-label", "model.multi_label", "Report every class above the threshold."),
    _setting("--device", "model.device", "[default: auto]", metavar="[auto|cpu|cuda]"),
    _setting("--precision", "model.precision", "[default: auto]", type=click.Choice(["auto", "fp32", "bf16", "fp16"])),
    _setting("--batch-size", "model.batch_size", "Most frames in a batch. [default: to suit the device]", type=int),
)
REDIS = _setting("--redis", "redis.url", "[default: a private local server]", metavar="URL")
STREAM = (
    REDIS,
    _setting("--job", "job", "[default: for run, a fresh name, or main with cameras; else the latest]", metavar="NAME"),
)
PIPELINE = (
    _setting("--retain", "redis.retain", "How long a camera's events are kept. [default: 1h]", metavar="DURATION"),
    _setting("--ray-address", "ray.address", "A cluster to join. [default: a private local Ray]", metavar="HOST:PORT"),
    _setting("--metrics-port", "metrics.port", "0 picks a free one. [default: 9464]", type=int, metavar="PORT"),
    _setting("--metrics-host", "metrics.host", "The address to listen on. [default: 127.0.0.1]", metavar="HOST"),
)


def apply(*decorators: _Decorator) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def to_config(values: dict[str, Any]) -> "Config":
    from lookonce.config_file import load_config
    from lookonce.text_files import read_entries

    given = {key.replace("__", "."): value for key, value in values.items() if value is not None}
    path, listing, sources = given.pop("config", None), given.pop("sources_from", None), given.pop("sources", None)
    if sources != () or listing:  # a reader has no sources at all, and needs none of the file's secrets
        given["sources"] = [*(sources or ()), *(read_entries(listing, "source list") if listing else ())]
    return load_config(path, given)


def redis_options(values: dict[str, Any]) -> list[str]:
    """The options with which another command reaches the same Redis. A variable needs none."""
    given_by = click.get_current_context().get_parameter_source
    if given_by("redis__url") == ParameterSource.COMMANDLINE:
        url = values["redis__url"]
        return ["--redis", url if url == without_secrets(url) else "THE_SAME_URL"]
    from_file = given_by("config") == ParameterSource.COMMANDLINE and not values["redis__url"]
    return ["--config", str(values["config"])] if from_file else []
