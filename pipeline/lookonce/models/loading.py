"""A model as the user names it, loaded and checked."""

from dataclasses import replace
from pathlib import Path

from lookonce.config import ModelConfig
from lookonce.errors import UsageError
from lookonce.files import check_new
from lookonce.models import darknet_format, own_format
from lookonce.models.labels import load_labels
from lookonce.models.model import Model
from lookonce.models.weights import read_weights
from lookonce.models.zoo import BUNDLED, BUNDLED_FILE, OFFICIAL, fetch_weights


def load_model(config: ModelConfig) -> Model:
    """With the config's settings in place of its own."""
    path = BUNDLED_FILE if config.name == BUNDLED else Path(config.name)
    if config.name not in OFFICIAL and not path.is_file():
        choices = f"a .safetensors or Darknet .weights file, or one of {', '.join([BUNDLED, *OFFICIAL])}"
        raise UsageError(f"model {config.name} not found: --model takes {choices}")
    if path.suffix.lower() == ".cfg":
        raise UsageError(f"{path} is a cfg: give its .weights file to --model")
    if path.suffix.lower() != own_format.SUFFIX:
        return with_settings(_load_darknet(path, config), config)
    if config.cfg:
        raise UsageError(f"--cfg is for a .weights file given to --model; {config.name} holds its own network")
    model = own_format.read_model(path)
    labels = load_labels(config.labels or model.labels, model.architecture.head.classes)
    return with_settings(replace(model, labels=labels), config)


def with_settings(model: Model, config: ModelConfig) -> Model:
    model = replace(model, **config.model_dump(include={"resize", "trim", "threshold"}, exclude_none=True))
    if config.precision == "int8":
        model.int8_inputs()  # so that it is refused before a job starts
    if config.trim and model.resize != "letterbox":
        raise UsageError("--trim cuts a letterbox's padding, but this model stretches; add --resize letterbox")
    if config.trim and not model.architecture.size_step:
        raise UsageError("--trim needs a YOLOv2 network that takes any size")
    return replace(model, trim=model.trim and model.resize == "letterbox" and bool(model.architecture.size_step))


def convert(config: ModelConfig, output: Path, half: bool = False) -> None:
    """Write the model in the format that `output` ends in."""
    suffix = output.suffix.lower()
    if suffix not in (own_format.SUFFIX, darknet_format.SUFFIX):
        raise UsageError(f"{output} must end in {own_format.SUFFIX} or, for Darknet's files, {darknet_format.SUFFIX}")
    if half and suffix != own_format.SUFFIX:
        raise UsageError(f"--half is for {own_format.SUFFIX}: Darknet's files hold only fp32")
    check_new(output)
    if suffix == own_format.SUFFIX:
        own_format.write_model(load_model(config), output, half)
    else:
        darknet_format.write_model(load_model(config), output)


def _load_darknet(path: Path, config: ModelConfig) -> Model:
    official = OFFICIAL.get(config.name)
    if official and not config.cfg:
        model = darknet_format.model_of_cfg(official.cfg, "the built-in cfg")
    else:
        cfg = Path(config.cfg or path.with_suffix(".cfg"))
        if not config.cfg and not cfg.exists():
            raise UsageError(f"{path} has no {cfg.name} beside it; name its cfg with --cfg")
        model = darknet_format.read_cfg(cfg)
    names = path.with_suffix(".names")
    own_labels = official.labels if official else str(names) if names.exists() else None
    labels = load_labels(config.labels or own_labels, model.architecture.head.classes)
    weights = read_weights(fetch_weights(config.name) if official else path, model.architecture)
    return replace(model, weights=weights, labels=labels)
