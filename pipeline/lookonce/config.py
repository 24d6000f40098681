"""Every setting, validated. `config_file` reads them from TOML."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lookonce.analytics.shapes import check_line, check_points, check_zone
from lookonce.errors import UsageError

NAME_PATTERN = re.compile(r"[A-Za-z0-9_.-]+")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def check_name(name: str) -> str:
    if not NAME_PATTERN.fullmatch(name):
        raise UsageError(f"{name!r} is not a valid name: use letters, digits, '_', '.' and '-'")
    return name


def seconds_of(duration: Any) -> Any:
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", duration.strip())
    if not match:
        raise ValueError(f"{duration!r} is not a duration such as 90s, 15m, 1h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _location(value: Any) -> Any:
    if value == "":
        raise ValueError("should not be empty")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", device):
        raise ValueError(f"should be auto, cpu or cuda, not {device!r}")
    return device


Resize = Literal["letterbox", "stretch"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
_Name = Annotated[str, AfterValidator(check_name)]
_Location = Annotated[str, BeforeValidator(_location)]
_NUMBER = BeforeValidator(_not_boolean)
_Fraction = Annotated[float, Field(ge=0, le=1), _NUMBER]
_Points = Annotated[tuple[tuple[_Fraction, _Fraction], ...], BeforeValidator(check_points)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                near = get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values


_SomeTable = TypeVar("_SomeTable", bound=_Table)


class ModelConfig(_Table):
    name: _Location = "lookonce-voc"
    cfg: _Location | None = None
    labels: _Location | tuple[str, ...] | None = None
    resize: Resize | None = None
    trim: bool | None = None
    threshold: _Fraction | None = None
    nms_iou: _Fraction = 0.45
    threshold_on: Literal["score", "objectness"] = "score"
    rank_by: Literal["score", "objectness"] = "score"
    class_agnostic: bool = False
    multi_label: bool = False
    device: Annotated[str, BeforeValidator(str), AfterValidator(_check_device)] = "auto"
    precision: Precision = "auto"
    batch_size: Annotated[int, Field(ge=1, le=1024), _NUMBER] | None = None
    batch_ms: _Positive = 10.0
    decoder: Literal["auto", "cpu", "nvdec"] = "auto"

    @property
    def by_score(self) -> bool:
        """If so, a lower threshold only adds boxes, so each source can have its own."""
        return self.threshold_on == self.rank_by == "score"

    def selection(self) -> dict[str, Any]:
        """The arguments of `yolo.Selection`, less the threshold, which a loaded model has."""
        return self.model_dump(include={"nms_iou", "threshold_on", "rank_by", "class_agnostic", "multi_label"})


class TrainConfig(_Table):
    data: Path
    output: Path
    split: str | None = None
    val_split: str | None = None
    backbone: Path | None = None
    from_scratch: bool = False
    freeze: Annotated[int, Field(ge=0, le=1000)] = 0
    size: Annotated[int, Field(ge=32, le=2048)] | None = None
    fit_anchors: bool | None = None
    epochs: Annotated[int, Field(ge=1)] = 30
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 16
    learning_rate: _Positive = 0.002
    augment: bool = True
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0


_Duration = Annotated[_Positive, BeforeValidator(seconds_of)]


class RedisConfig(_Table):
    url: Annotated[str | None, Field(repr=False)] = None
    retain: _Duration = 3600.0
    retain_limit: _Duration | None = None

    @model_validator(mode="after")
    def _check_limit(self) -> "RedisConfig":
        if self.limit_seconds < self.retain:
            raise ValueError("retain_limit should be at least retain")
        return self

    @property
    def limit_seconds(self) -> float:
        return self.retain_limit or 6 * self.retain


class RayConfig(_Table):
    address: str | None = None
    max_devices: Annotated[int, Field(ge=1), _NUMBER] | None = None


class MetricsConfig(_Table):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), _NUMBER] = 9464
    view_token: Annotated[str, Field(min_length=12)] | None = Field(default=None, repr=False)


class SourceConfig(_Table):
    url: Annotated[_Location, Field(repr=False)]
    fps: _Positive | None = None
    live: bool = False
    threshold: _Fraction | None = None
    labels: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    transport: Literal["tcp", "udp"] | None = None
    certificate: _Location | None = None
    certificate_name: str | None = None
    track: bool | None = None
    motion: bool | None = None
    motion_refresh: _Duration = 2.0
    zones: dict[_Name, Annotated[_Points, AfterValidator(check_zone)]] = {}
    lines: dict[_Name, Annotated[_Points, AfterValidator(check_line)]] = {}

    @model_validator(mode="after")
    def _check_tracking(self) -> "SourceConfig":
        if self.lines and self.track is False:
            raise ValueError("lines need tracking, but track is false")
        return self


class Config(_Table):
    """A job's settings. `sources` is a list of what the command line takes, or a table of named sources."""

    sources: list[_Location] | dict[_Name, SourceConfig] = Field(default=[], repr=False)
    job: _Name | None = None
    fps: _Positive | None = None
    live: bool = False
    track: bool = False
    motion: bool = False
    output: _Location | None = None
    model: ModelConfig = ModelConfig()
    redis: RedisConfig = RedisConfig()
    ray: RayConfig = RayConfig()
    metrics: MetricsConfig = MetricsConfig()


def validated(table: type[_SomeTable], values: dict[str, Any], origin: str = "") -> _SomeTable:
    try:
        return table.model_validate(values)
    except ValidationError as error:
        raise UsageError(origin + _explain(error)) from None


def _explain(error: ValidationError) -> str:
    """One line on the first problem. It quotes a number, but never text, which might be a secret."""
    # Of the two forms that `sources` may take, the one that the user meant fails deeper down.
    problem = max(error.errors(), key=lambda problem: len(problem["loc"]) + (problem["type"] == "value_error"))
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    value = f", not {problem['input']}" if isinstance(problem["input"], int | float) else ""
    return f"{key}: {message}{value}" if key else message
