"""Our model file: safetensors, with the cfg, the labels and the model's settings in its metadata."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lookonce.config import Resize
from lookonce.errors import UsageError
from lookonce.files import write_whole
from lookonce.models.cfg import parse_cfg
from lookonce.models.cfg_writer import format_cfg
from lookonce.models.labels import load_labels
from lookonce.models.model import Calibration, Model
from lookonce.models.weights import check_values, refuse_impostor

SUFFIX = ".safetensors"
FORMAT, CALIBRATED_FORMAT = 1, 2
_KEY = "lookonce"  # one key, because safetensors writes several in no fixed order


class _Version(msgspec.Struct):
    format: int


class _Description(_Version):
    cfg: str
    labels: tuple[str, ...]
    resize: Resize
    trim: bool
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)]


def read_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Any safetensors file's arrays and metadata."""
    try:
        with path.open("rb") as raw:
            start = raw.read(64)
        with safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two for a type that numpy lacks
        refuse_impostor(path, start, "a safetensors file")
        raise UsageError(f"{path} is incomplete or damaged, or is no safetensors file of floats ({error})") from None


def read_model(path: Path) -> Model:
    arrays, metadata = read_arrays(path)
    if _KEY not in metadata:
        raise UsageError(f"{path} holds weights, but is no lookonce model; `lookonce train` and `convert` make those")
    try:
        if (version := msgspec.json.decode(metadata[_KEY], type=_Version).format) not in (FORMAT, CALIBRATED_FORMAT):
            raise UsageError(f"{path} is a model of format {version}, which needs a newer lookonce")
        about = msgspec.json.decode(metadata[_KEY], type=_Description)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} has a damaged description: {error}") from None
    architecture = parse_cfg(about.cfg, f"the cfg in {path}")
    shapes = architecture.parameter_shapes()
    calibration_shapes = architecture.calibration_shapes() if version == CALIBRATED_FORMAT else {}
    if shapes | calibration_shapes != {name: array.shape for name, array in arrays.items() if array.dtype.kind == "f"}:
        raise UsageError(f"{path} is damaged: its arrays are not those of its network")
    weights, inputs = (
        {name: arrays[name].astype(np.float32, copy=False) for name in names} for names in (shapes, calibration_shapes)
    )
    check_values(weights | inputs, path)
    labels = load_labels(about.labels, architecture.head.classes)
    calibration = Calibration(inputs, weights) if inputs else None
    return Model(architecture, weights, labels, about.resize, about.trim, about.threshold, calibration)


def write_model(model: Model, path: Path, half: bool = False) -> None:
    """`half` rounds the kernels to fp16. Without it, only those that lose nothing by it are stored so."""
    arrays: dict[str, NDArray[Any]] = {}
    for name, array in model.arrays.items():
        with np.errstate(over="ignore"):
            short = array.astype(np.float16)
        shorten = name.endswith("kernel") and (np.isfinite(short).all() if half else np.array_equal(short, array))
        arrays[name] = np.ascontiguousarray(short if shorten else array)
    version = CALIBRATED_FORMAT if model.calibration else FORMAT
    about = _Description(
        version, format_cfg(model.architecture), model.labels, model.resize, model.trim, model.threshold
    )
    write_whole(path, save(arrays, {_KEY: msgspec.json.encode(about).decode()}))
