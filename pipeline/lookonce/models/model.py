"""A model as the user names it, loaded and checked."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from lookonce.config import ModelConfig, Resize
from lookonce.errors import UsageError
from lookonce.models.cfg import MAX_CFG_BYTES, parse_cfg
from lookonce.models.labels import load_labels
from lookonce.models.layers import Architecture
from lookonce.models.weights import Weights, read_weights
from lookonce.models.zoo import OFFICIAL, fetch_weights
from lookonce.placement import Canvas
from lookonce.text_files import read_text


@dataclass(frozen=True)
class Model:
    architecture: Architecture
    weights: Weights
    labels: tuple[str, ...]
    resize: Resize

    @property
    def canvas(self) -> Canvas:
        return Canvas(*self.architecture.input_size, self.resize)

    def digest(self) -> str:
        """A hash of the network and its weights, whatever files they came from."""
        layers = [(type(layer).__name__, vars(layer)) for layer in (*self.architecture.layers, self.architecture.head)]
        digest = hashlib.sha256(repr((self.architecture.input_size, layers)).encode())
        for array in self.weights.values():
            digest.update(array.data)
        return digest.hexdigest()


def load_model(config: ModelConfig) -> Model:
    choices = f"a Darknet .weights file or one of {', '.join(OFFICIAL)}"
    if config.name is None:
        raise UsageError(f"no model given: --model takes {choices}")
    official, path = OFFICIAL.get(config.name), Path(config.name)
    if not official and not path.is_file():
        raise UsageError(f"model {config.name} not found: --model takes {choices}")
    if path.suffix.lower() == ".cfg":
        raise UsageError(f"{path} is a cfg: give its .weights file to --model")

    if official and not config.cfg:
        architecture = official.architecture
    else:
        cfg = Path(config.cfg or path.with_suffix(".cfg"))
        if not config.cfg and not cfg.exists():
            raise UsageError(f"{path} has no {cfg.name} beside it; name its cfg with --cfg")
        architecture = parse_cfg(read_text(cfg, "cfg", MAX_CFG_BYTES), str(cfg))

    names = path.with_suffix(".names")
    own_labels = official.labels if official else str(names) if names.exists() else None
    labels = load_labels(config.labels or own_labels, architecture.head.classes)
    weights = read_weights(fetch_weights(config.name) if official else path, architecture)
    return Model(architecture, weights, labels, config.resize or "letterbox")
