"""The options that commands share, and the settings that they stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from lookonce.urls import without_secrets

if TYPE_CHECKING:
    from lookonce.config import Config, ModelConfig, TrainConfig

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Decorator = Callable[[Any], Any]

EPILOG = (
    "Most options can also be set by a variable, such as LOOKONCE_NMS_IOU. Flags outrank those, and those the file."
)


def _setting(flag: str, key: str, text: str, **details: Any) -> _Decorator:
    """An option for the config key `key`. It has no default of its own, so that the file's value can show through."""
    variable = "LOOKONCE_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, key.replace(".", "__"), envvar=variable, default=None, help=text, **details)


_PRECISION = click.Choice(["auto", "fp32", "bf16", "fp16", "int8"])
_BASIS = click.Choice(["score", "objectness"])

CONFIG = _setting("--config", "config", "A TOML file of settings.", type=Path, metavar="FILE")
SOURCES = (
    click.argument("sources", nargs=-1, metavar="[SOURCE]..."),
    CONFIG,
    click.option("--demo", is_flag=True, default=None, help="Add the bundled clip of pedestrians to the sources."),
    _setting("--sources-from", "sources_from", "More sources, one a line.", type=Path, metavar="FILE"),
    _setting("--fps", "fps", "Frames to take for each second of video. [default: all]", type=float, metavar="N"),
    _setting("--track/--no-track", "track", "Give each object an id that follows it from frame to frame."),
    _setting("--motion/--no-motion", "motion", "Skip the network while the picture is still."),
    _setting("--live/--no-live", "live", "Treat every source as a camera."),
)
_RESIZE = click.Choice(["letterbox", "stretch"])
MODEL_FILE = (
    _setting("--cfg", "model.cfg", "The cfg of a .weights file. [default: the one beside it]", metavar="FILE"),
    _setting("--labels", "model.labels", "Class names. [default: its own, or numbers]", metavar="voc|coco|FILE"),
    _setting("--resize", "model.resize", "[default: its own; letterbox, or for YOLOv1 stretch]", type=_RESIZE),
    _setting("--trim/--no-trim", "model.trim", "Cut the letterbox's padding. [default: its own]"),
    _setting(
        "--threshold", "model.threshold", "Keep boxes that score above this. [default: its own, or 0.25]", type=float
    ),
)
DEVICE = _setting("--device", "model.device", "[default: auto]", metavar="[auto|cpu|cuda]")
MODEL_NAME = _setting(
    "--model",
    "model.name",
    "A .safetensors or .weights file, or yolov2[-tiny][-voc]. [default: the bundled lookonce-voc]",
    metavar="NAME|FILE",
)
MODEL = (
    MODEL_NAME,
    *MODEL_FILE,
    _setting("--nms-iou", "model.nms_iou", "Drop boxes that overlap a better one more. [default: 0.45]", type=float),
    _setting("--threshold-on", "model.threshold_on", "What the threshold tests. [default: score]", type=_BASIS),
    _setting("--rank-by", "model.rank_by", "What makes a box the better one. [default: score]", type=_BASIS),
    _setting("--class-agnostic/--no-class-agnostic", "model.class_agnostic", "Let boxes drop those of other classes."),
    DEVICE,
    _setting("--precision", "model.precision", "[default: auto]", type=_PRECISION),
    _setting("--batch-size", "model.batch_size", "Most frames in a batch. [default: to suit the device]", type=int),
)
DETECTION = (
    *MODEL,
    _setting("--batch-ms", "model.batch_ms", "The longest that a GPU's batch should take. [default: 10]", type=float),
    _setting("--multi-label/--no-multi-label", "model.multi_label", "Report every class above the threshold."),
    _setting("--decoder", "model.decoder", "[default: auto]", type=click.Choice(["auto", "cpu", "nvdec"])),
)
DATA = click.option(
    "--data", type=Path, required=True, metavar="DIR|LIST", help="A VOC folder, or pictures with Darknet's txt labels."
)
TRAINING = (
    DATA,
    click.option("--output", type=Path, required=True, metavar="FILE", help="The .safetensors model to write."),
    click.option("--split", metavar="NAME", help="What to train on. [default: trainval, train, or all there is]"),
    click.option("--val-split", metavar="NAME", help="What to choose the threshold on. [default: a tenth, up to 300]"),
    click.option(
        "--model",
        "model__name",
        metavar="NAME|FILE",
        help="The model to start from, or just a .cfg. [default: the bundled one]",
    ),
    click.option(
        "--cfg", "model__cfg", metavar="FILE", help="The cfg of a .weights file. [default: the one beside it]"
    ),
    click.option("--backbone", type=Path, metavar="FILE", help="Start from these first layers, and nothing else."),
    click.option("--from-scratch", is_flag=True, default=None, help="Take the model's layers, but not its weights."),
    click.option("--labels", "model__labels", metavar="voc|coco|FILE", help="The classes. [default: the data's]"),
    click.option("--size", type=int, metavar="PIXELS", help="The side of the input. [default: the model's]"),
    click.option("--resize", "model__resize", type=_RESIZE, help="[default: the model's]"),
    click.option("--fit-anchors/--keep-anchors", default=None, help="[default: fit, unless the head is kept]"),
    click.option("--freeze", type=int, metavar="N", help="Leave the first N layers as they are. [default: 0]"),
    click.option("--epochs", type=int, help="[default: 30]"),
    click.option("--batch-size", type=int, help="[default: 16]"),
    click.option("--learning-rate", type=float, help="For new layers; the rest take a fifth. [default: 0.002]"),
    click.option("--augment/--no-augment", default=None, help="[default: augment]"),
    click.option("--seed", type=int, help="[default: 0]"),
    DEVICE,
)
REDIS = _setting("--redis", "redis.url", "[default: a private local server]", metavar="URL")
STREAM = (
    REDIS,
    _setting("--job", "job", "[default: for run, a fresh name, or main with cameras; else the latest]", metavar="NAME"),
)
PIPELINE = (
    _setting("--output", "output", "Also keep the events as Parquet, in this folder or S3 prefix.", metavar="DIR|URL"),
    _setting("--retain", "redis.retain", "How long a camera's events are kept. [default: 1h]", metavar="DURATION"),
    _setting(
        "--retain-limit", "redis.retain_limit", "And for a slow group. [default: 6 times that]", metavar="DURATION"
    ),
    _setting("--ray-address", "ray.address", "A cluster to join. [default: a private local Ray]", metavar="HOST:PORT"),
    _setting(
        "--max-devices", "ray.max_devices", "Most GPUs or CPU nodes to use. [default: all]", type=int, metavar="N"
    ),
    _setting("--metrics-port", "metrics.port", "0 picks a free one. [default: 9464]", type=int, metavar="PORT"),
    _setting("--metrics-host", "metrics.host", "The address to listen on. [default: 127.0.0.1]", metavar="HOST"),
    _setting("--view-token", "metrics.view_token", "The live view's password. Prefer its variable.", metavar="TOKEN"),
)


def apply(*decorators: _Decorator) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def to_config(values: dict[str, Any]) -> "Config":
    from importlib.resources import files

    from lookonce.config_file import load_config
    from lookonce.text_files import read_entries

    given = {key.replace("__", "."): value for key, value in values.items() if value is not None}
    path, listing, sources = given.pop("config", None), given.pop("sources_from", None), given.pop("sources", None)
    if given.pop("demo", False):
        sources = (*sources, f"pedestrians={files('lookonce') / 'demo' / 'pedestrians.mp4'}")
    if sources != () or listing:  # a reader has no sources at all, and needs none of the file's secrets
        given["sources"] = [*(sources or ()), *(read_entries(listing, "source list") if listing else ())]
    return load_config(path, given)


def to_training(values: dict[str, Any]) -> tuple["TrainConfig", "ModelConfig"]:
    from lookonce.config import TrainConfig, validated

    own = {key: value for key, value in values.items() if "__" not in key and value is not None}
    return validated(TrainConfig, own), to_config({key: values[key] for key in values if "__" in key}).model


def redis_options(values: dict[str, Any]) -> list[str]:
    """The options with which another command reaches the same Redis. A variable needs none."""
    given_by = click.get_current_context().get_parameter_source
    if given_by("redis__url") == ParameterSource.COMMANDLINE:
        url = values["redis__url"]
        return ["--redis", url if url == without_secrets(url) else "THE_SAME_URL"]
    from_file = given_by("config") == ParameterSource.COMMANDLINE and not values["redis__url"]
    return ["--config", str(values["config"])] if from_file else []
