"""From what the user lists (files, folders, globs, URLs) to named sources."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import urlsplit

from lookonce.analytics.shapes import Points
from lookonce.config import NAME_PATTERN, Config, ModelConfig, SourceConfig
from lookonce.errors import UsageError
from lookonce.text_files import read_text
from lookonce.urls import scheme_of, with_escaped_password, without_secrets

IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in "avif bmp jfif jpeg jpg pgm png ppm tif tiff webp".split())
VIDEO_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in """264 265 3g2 3gp asf avi dav dv f4v flv gif h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mjpg mkv mov
    mp4 mpeg mpg mts mxf nut ogv rm rmvb ts vob webm wmv wtv y4m""".split()
)
LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "udp", "tcp")
FILE_SCHEMES = ("http", "https")
FILES = "files"  # what the metrics call all files together, so no camera may have this name
WEAK_SCORE = 0.1  # boxes from here up to the threshold are not reported, but keep a track going through an occlusion
_BARE = SourceConfig(url="-")


@dataclass(frozen=True)
class Rules:
    """What is made of a source's detections. Points are fractions of its picture."""

    track: bool = False
    zones: Mapping[str, Points] = field(default_factory=dict)
    lines: Mapping[str, Points] = field(default_factory=dict)
    threshold: float | None = None
    labels: tuple[str, ...] | None = None
    motion_refresh: float | None = None  # if set, a still picture reuses detections for up to so many seconds

    @property
    def lowest_score(self) -> float:
        """Of the boxes that it needs, leaving aside the model's own threshold."""
        return min(1.0 if self.threshold is None else self.threshold, WEAK_SCORE if self.track else 1.0)


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    location: str = field(repr=False)  # an absolute path, or a URL that may hold secrets
    live: bool = False
    fps: float | None = None
    rules: Rules | None = None
    transport: str | None = None
    certificate: str | None = None
    certificate_name: str | None = None

    @property
    def connection(self) -> tuple[str | None, ...]:
        """The settings that a camera must reconnect to change."""
        return self.location, self.transport, self.certificate, self.certificate_name

    @property
    def is_remote(self) -> bool:
        return scheme_of(self.location) is not None

    @property
    def suffix(self) -> str:
        return os.path.splitext(urlsplit(self.location).path if self.is_remote else self.location)[1].lower()

    @property
    def is_image(self) -> bool:
        """A camera's stream may well have a name like video.jpg."""
        return self.suffix in IMAGE_SUFFIXES and not (self.live and self.is_remote)


def is_webcam(location: str) -> bool:
    return location.startswith(("/dev/video", "/dev/v4l/"))


def is_camera(entry: SourceConfig, config: Config) -> bool:
    return entry.live or config.live or scheme_of(entry.url) in LIVE_SCHEMES or is_webcam(entry.url)


def resolve_sources(config: Config) -> list[Source]:
    """Every source of the job, once each, in the order given. A folder's or glob's files are sorted."""
    entries = config.sources.items() if isinstance(config.sources, dict) else map(_named_entry, config.sources)
    sources: dict[str, Source] = {}
    for name, entry in entries:
        live, fps, rules = is_camera(entry, config), entry.fps or config.fps, _rules(entry, config)
        _check_connection(name, entry)
        for own_name, location in _expand(name, entry.url, live):
            source = Source(
                own_name, location, live, fps, rules, entry.transport, entry.certificate, entry.certificate_name
            )
            if sources.setdefault(own_name, source) != source:
                raise UsageError(f"two sources are named {own_name}; give each its own with NAME=SOURCE")
            if live and own_name == FILES:
                raise UsageError(f"a camera cannot be named {FILES!r}, which the metrics use for all files")
    if not sources:
        raise UsageError("no sources given: name a file, folder, glob or URL, a --config that lists some, or --demo")
    return list(sources.values())


def check_rules(sources: Iterable[Source], labels: Sequence[str], config: ModelConfig) -> None:
    """Refuse what a source asks of a model that can't give it."""
    for name, rules in {id(source.rules): (source.name, source.rules) for source in sources if source.rules}.values():
        for label in sorted(set(rules.labels or ()).difference(labels)):
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(label, labels, n=1))
            raise UsageError(f"{name}: the model has no label {label!r}{hint}")
        if rules.threshold is not None and not config.by_score:
            raise UsageError(f"{name}: a source's own threshold needs threshold_on and rank_by to be score")


def _rules(entry: SourceConfig, config: Config) -> Rules | None:
    track = bool(entry.lines) or (config.track if entry.track is None else entry.track)
    refresh = entry.motion_refresh if (config.motion if entry.motion is None else entry.motion) else None
    rules = Rules(track, entry.zones, entry.lines, entry.threshold, entry.labels, refresh)
    return None if rules == Rules() else rules


def _check_connection(name: str | None, entry: SourceConfig) -> None:
    scheme = scheme_of(entry.url)
    if entry.transport and scheme not in ("rtsp", "rtsps"):
        raise UsageError(f"{name}: transport is for RTSP")
    if (entry.certificate or entry.certificate_name) and scheme not in ("rtsps", "rtmps", "https"):
        raise UsageError(f"{name}: a certificate is for an rtsps://, rtmps:// or https:// address")
    if entry.certificate and "-----BEGIN CERTIFICATE-----" not in read_text(Path(entry.certificate), "certificate"):
        raise UsageError(f"{name}: {entry.certificate} is not a certificate in PEM form")


def _named_entry(argument: str) -> tuple[str | None, SourceConfig]:
    name, equals, location = argument.partition("=")
    if equals and NAME_PATTERN.fullmatch(name) and not os.path.lexists(argument):
        return name, _BARE.model_copy(update={"url": location})
    return None, _BARE.model_copy(update={"url": argument})


def _expand(name: str | None, location: str, live: bool) -> Iterator[tuple[str, str]]:
    """Each source's name and location."""
    if scheme := scheme_of(location):
        yield _remote(name, scheme + location[len(scheme) :], live)
    elif is_webcam(location):
        yield name or Path(location).name, location
    elif os.path.isfile(location):
        yield name or _text(location), _readable(location)
    else:
        root, paths = _find(location)
        for path in paths:
            yield _text(f"{name}/{os.path.relpath(path, root)}" if name else path), _readable(path)


def _remote(name: str | None, url: str, live: bool) -> tuple[str, str]:
    scheme = url.partition(":")[0]
    if scheme not in LIVE_SCHEMES + FILE_SCHEMES:
        raise UsageError(f"{scheme}:// is not supported; use a path or one of {', '.join(FILE_SCHEMES + LIVE_SCHEMES)}")
    what = name or f"a {scheme}:// source"
    url = with_escaped_password(url, what)
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise UsageError(f"{what} has no valid host and port")
    public = without_secrets(url)
    if live:  # cameras on one host may differ only in their query, as in ?channel=2
        digest = hashlib.sha256(f"{public}?{parts.query}".encode()).hexdigest()
        public = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', host)}-{digest[:6]}"
    return name or public, url


def _find(location: str) -> tuple[str, list[str]]:
    """The media files of a folder or glob, and the folder that they are all in."""
    if os.path.isdir(location):
        root, paths, problem = location, list(_walk(location)), "holds no video or image file"
    elif re.search(r"[*?[]", location):
        root = os.path.dirname(location)
        while root and not os.path.isdir(root):  # a folder that exists is no pattern, whatever is in its name
            root = os.path.dirname(root)
        pattern = glob.escape(root) + location[len(root) :]
        # A pattern that spells out its extension is taken at its word; `*` also matches stray files.
        any_kind = re.search(r"\.\w+$", location)
        paths, problem = [], "matches no video or image file"
        for match in sorted(glob.glob(pattern, recursive=True)):
            paths += _walk(match) if Path(match).is_dir() else [match] if any_kind or _is_media(match) else []
    else:
        root, paths, problem = "", [], "is not a regular file" if os.path.exists(location) else "does not exist"
    if not paths:
        # What looks like a URL with a mistyped scheme may hold a password.
        raise UsageError(f"source {re.sub(r':[^@]*@', ':...@', _text(location)) or repr('')} {problem}")
    return root or ".", paths


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot list {_text(error.filename)}: {error.strerror}")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(files) if _is_media(name) and name[0] != ".")


def _is_media(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES + IMAGE_SUFFIXES)


def _readable(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise UsageError(f"source {_text(path)} is not a file that can be read")
    return str(Path(path).absolute())


def _text(path: str) -> str:
    """A file name need not be valid UTF-8, but an event must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
