"""A model as Darknet's three files: NAME.weights, NAME.cfg and NAME.names.

Darknet has no place for a model's own settings, so they go in `[net]`, under keys that other programs pass over.
"""

import logging
from pathlib import Path
from typing import get_args

from lookonce.config import Resize
from lookonce.errors import UsageError
from lookonce.files import check_new, write_whole
from lookonce.models.cfg import MAX_CFG_BYTES, parse_cfg
from lookonce.models.cfg_sections import split_sections
from lookonce.models.cfg_writer import format_cfg
from lookonce.models.labels import format_labels
from lookonce.models.layers import Grid
from lookonce.models.model import DEFAULT_THRESHOLD, Model
from lookonce.models.weights import encode_weights
from lookonce.text_files import read_text

log = logging.getLogger(__name__)

SUFFIX = ".weights"


def model_of_cfg(text: str, origin: str) -> Model:
    """With no weights or labels yet."""
    architecture, net = parse_cfg(text, origin), split_sections(text, origin)[0]
    usual = "stretch" if isinstance(architecture.head, Grid) else "letterbox"
    return Model(
        architecture,
        weights={},
        labels=(),
        resize=net.choice("lookonce_resize", usual, get_args(Resize)),
        trim=bool(net.integer("lookonce_trim", 0, 0, 1)),
        threshold=net.fraction("lookonce_threshold", DEFAULT_THRESHOLD),
    )


def read_cfg(path: Path) -> Model:
    return model_of_cfg(read_text(path, "cfg", MAX_CFG_BYTES), str(path))


def write_model(model: Model, path: Path) -> None:
    if isinstance(model.architecture.head, Grid) and model.architecture.head.layout != "darknet":
        raise UsageError("Darknet would misread this YOLOv1 model's `cells` layout; keep it as .safetensors")
    own = {"lookonce_resize": model.resize, "lookonce_trim": model.trim, "lookonce_threshold": model.threshold}
    files = {
        path.with_suffix(".cfg"): format_cfg(model.architecture, own).encode(),
        path.with_suffix(".names"): format_labels(model.labels).encode(),
        path: encode_weights(model.weights),
    }
    for file in files:
        check_new(file)
    for file, content in files.items():
        write_whole(file, content)
    if model.calibration:
        log.warning("Darknet's files have no place for the int8 calibration, so it is left out")
