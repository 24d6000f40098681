"""Detections drawn onto the pictures they were found in, saved as video or images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from lookonce.errors import UnfinishedError, UsageError
from lookonce.events import Frame
from lookonce.media_names import IMAGE_SUFFIXES
from lookonce.sources import Rules, Source, is_webcam
from lookonce.urls import scheme_of
from lookonce.video.overlay import Overlay
from lookonce.video.pictures import Converter, Picture

_VIDEO_CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".ts": "libx264", ".webm": "libvpx-vp9"}
_TIME_BASE = Fraction(1, 90000)


def plan_outputs(out: Path, sources: Sequence[Source]) -> dict[str, Path]:
    """Each source's annotated file: `out` itself, or a file in it if it is a folder or has no extension."""
    if out.is_dir() or not out.suffix:
        paths: dict[str, Path] = {}
        taken: set[str] = set()
        for source in sources:
            stem = Path(source.name).stem if scheme_of(source.name) or not source.live else source.name
            suffix = ".jpg" if source.is_image else ".mp4"
            name, copy = stem + suffix, 1
            while name.lower() in taken:
                copy += 1
                name = f"{stem}-{copy}{suffix}"
            taken.add(name.lower())
            paths[source.name] = out / name
    elif len(sources) > 1:
        raise UsageError(f"--annotate {out} is one file, but there are {len(sources)} sources; give a folder")
    elif out.suffix.lower() in _VIDEO_CODECS or (out.suffix.lower() in IMAGE_SUFFIXES and sources[0].is_image):
        paths = {sources[0].name: out}
    else:
        kinds = ", ".join([*_VIDEO_CODECS, *([".jpg", ".png"] if sources[0].is_image else [])])
        raise UsageError(f"--annotate {out} must be a folder or, for this source, end in one of {kinds}")

    files = (source.location for source in sources if not source.is_remote and not is_webcam(source.location))
    inputs = {_inode(Path(location)) for location in files}
    for path in paths.values():
        if path.exists() and _inode(path) in inputs:
            raise UsageError(f"--annotate would overwrite the source {path}")
    try:
        next(iter(paths.values())).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from None
    return paths


def _inode(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


class Annotator:
    """Writes each source's pictures to its path, with their detections drawn on."""

    def __init__(self, paths: dict[str, Path]) -> None:
        self._paths, self._converter = paths, Converter()
        self._overlays: dict[str, Overlay] = {}
        self._videos: dict[str, _VideoFile] = {}

    def add(self, event: Frame, picture: Picture, rules: Rules | None) -> None:
        path = self._paths[event.source]
        image = Image.fromarray(self._converter.rgb(picture, event.width, event.height))
        self._overlays.setdefault(event.source, Overlay()).draw(image, event, rules)
        with self._writing(event.source):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                image.save(path, quality=92)
                return
            if event.source not in self._videos:
                self._videos[event.source] = _VideoFile(path, image.size)
            self._videos[event.source].add(image, event)

    @contextmanager
    def _writing(self, source: str) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._videos.pop(source, None)  # FFmpeg crashes if it is given more after a failed write
            raise UnfinishedError(f"cannot write {self._paths[source]}: {error.strerror or error}") from None

    def finish(self, source: str) -> None:
        self._overlays.pop(source, None)
        if video := self._videos.pop(source, None):
            with self._writing(source):
                video.close()

    def close(self) -> None:
        for source in list(self._videos):
            self.finish(source)


class _VideoFile:
    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        self._container = av.open(str(path.absolute()), "w")
        options = {"preset": "veryfast", "crf": "21", "deadline": "realtime", "cpu-used": "8"}
        stream = self._container.add_stream(_VIDEO_CODECS[path.suffix.lower()], options=options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = (side + side % 2 for side in size)  # 4:2:0 needs even sides
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        stream.codec_context.max_b_frames = 0  # with them, uneven timestamps give MP4 a wrong duration
        self._stream = stream
        self._epoch, self._epoch_start, self._pts = -1, 0, -1

    def add(self, image: Image.Image, event: Frame) -> None:
        if event.epoch != self._epoch:  # a camera's time starts again when it reconnects
            self._epoch, self._epoch_start = event.epoch, self._pts + 1
        frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        frame.pts = self._pts = max(self._pts + 1, self._epoch_start + round(event.pts_s / _TIME_BASE))
        frame.time_base = _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()
