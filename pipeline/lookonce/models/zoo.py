"""Models known by name: the bundled one, and the official YOLOv2 ones, downloaded once and verified."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from lookonce.errors import UsageError
from lookonce.models.cfg import parse_cfg
from lookonce.models.labels import LABEL_SETS
from lookonce.models.layers import Architecture
from lookonce.models.weights import check_weights_size
from lookonce.urls import without_secrets

log = logging.getLogger(__name__)

BUNDLED = "lookonce-voc"
BUNDLED_FILE = Path(__file__).with_name(f"{BUNDLED}.safetensors")

_AUTHORS_SITE = "https://pjreddie.com/media/files"
_HALVE = "[maxpool]\nsize=2\nstride=2\n"
_COCO_ANCHORS = "0.57273,0.677385, 1.87446,2.06253, 3.33843,5.47434, 7.88282,3.52778, 9.77052,9.16828"


def _conv(filters: int, size: int = 3) -> str:
    return f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize={size}\nstride=1\npad=1\nactivation=leaky\n"


def _full() -> str:
    """Darknet-19, and the passthrough that brings its stride-16 features to the head."""
    stages = [
        _conv(filters) + (_conv(filters // 2, size=1) + _conv(filters)) * bottlenecks
        for filters, bottlenecks in ((32, 0), (64, 0), (128, 1), (256, 1), (512, 2), (1024, 2))
    ]
    passthrough = "[route]\nlayers=-9\n" + _conv(64, size=1) + "[reorg]\nstride=2\n[route]\nlayers=-1,-4\n"
    return _HALVE.join(stages) + _conv(1024) * 2 + passthrough + _conv(1024)


def _tiny(last_filters: int) -> str:
    stages = _HALVE.join(_conv(filters) for filters in (16, 32, 64, 128, 256, 512))
    return stages + "[maxpool]\nsize=2\nstride=1\n" + _conv(1024) + _conv(last_filters)


@dataclass(frozen=True)
class OfficialModel:
    body: str
    side: int
    labels: str
    anchors: str
    checksum: str | None  # as third parties recorded it; without one, only the size is checked
    mirrors: tuple[str, ...] = ()

    @property
    def cfg(self) -> str:
        classes = len(LABEL_SETS[self.labels])
        return (
            f"[net]\nwidth={self.side}\nheight={self.side}\nchannels=3\n{self.body}"
            f"[convolutional]\nfilters={5 * (5 + classes)}\nsize=1\nstride=1\npad=1\nactivation=linear\n"
            f"[region]\nanchors={self.anchors}\nclasses={classes}\nnum=5\nsoftmax=1\n"
        )

    @property
    def architecture(self) -> Architecture:
        return parse_cfg(self.cfg, "the built-in cfg")


OFFICIAL = {
    "yolov2": OfficialModel(
        _full(),
        608,
        "coco",
        _COCO_ANCHORS,
        "sha256:d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
        ("https://github.com/hank-ai/darknet/releases/download/v2.0",),
    ),
    "yolov2-voc": OfficialModel(
        _full(), 416, "voc", "1.3221,1.73145, 3.19275,4.00944, 5.05587,8.09892, 9.47112,4.84053, 11.2364,10.0071", None
    ),
    "yolov2-tiny": OfficialModel(
        _tiny(512),
        416,
        "coco",
        _COCO_ANCHORS,
        "sha256:16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
        ("https://storage.openvinotoolkit.org/repositories/open_model_zoo/public/2022.1/yolo-v2-tiny-tf",),
    ),
    "yolov2-tiny-voc": OfficialModel(
        _tiny(1024),
        416,
        "voc",
        "1.08,1.19, 3.42,4.41, 6.63,11.38, 9.42,5.11, 16.62,10.52",
        "sha1:24b4bd049fc4fa5f5e95f684a8967e65c625dff9",
    ),
}


def fetch_weights(name: str) -> Path:
    """The cached weights of an official model, downloaded first if they are absent or don't verify."""
    import platformdirs
    import pooch  # with requests it takes 0.1 s to import, which other models needn't pay

    model = OFFICIAL[name]
    path = platformdirs.user_cache_path("lookonce") / f"{name}.weights"
    mirror = os.environ.get("LOOKONCE_MODEL_MIRROR")

    def download(url: str, partial: str, _: object) -> None:
        log.info("Downloading %s (%d MB)", without_secrets(url), model.architecture.parameter_count * 4 // 10**6)
        pooch.HTTPDownloader(chunk_size=1 << 20)(url, partial, None)
        check_weights_size(Path(partial), model.architecture)

    pooch.get_logger().setLevel(logging.ERROR)
    failures = []
    for base in [mirror] if mirror else [_AUTHORS_SITE, *model.mirrors]:
        url = f"{base.rstrip('/')}/{path.name}"
        try:
            return Path(pooch.retrieve(url, model.checksum, path.name, path.parent, downloader=download))
        except (OSError, ValueError) as error:
            failures.append(f"{without_secrets(url)} {_failure(error)}")
    raise UsageError(f"cannot get {name}: {'; '.join(failures)}. If you have the file, put it at {path}")


def _failure(error: OSError | ValueError) -> str:
    if isinstance(error, OSError):
        response = getattr(error, "response", None)
        if response is not None:
            return f"answered {response.status_code}"
        return f"failed ({error.strerror or type(error).__name__})"
    return "sent a file of the wrong size" if isinstance(error, UsageError) else "sent a file with the wrong checksum"
