"""From what the user lists (files, folders, globs, URLs) to named sources."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import chain, compress
from pathlib import Path
from urllib.parse import urlsplit

from lookonce import downloads, s3_listing
from lookonce.analytics.shapes import Points
from lookonce.config import NAME_PATTERN, Config, ModelConfig, SourceConfig
from lookonce.errors import LookonceError, UsageError
from lookonce.local_listing import LocalFile, LocalFiles
from lookonce.media_names import IMAGE_SUFFIXES, as_text
from lookonce.text_files import read_text
from lookonce.urls import scheme_of, with_escaped_password, without_secrets

log = logging.getLogger(__name__)

LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "udp", "tcp")
FILE_SCHEMES = ("http", "https", "s3")
FILES = "files"  # what the metrics call all files together, so no camera may have this name
WEAK_SCORE = 0.1  # boxes from here up to the threshold are not reported, but keep a track going through an occlusion
_BARE = SourceConfig(url="-")
_CHECKING_THREADS, _CHECKED_TOGETHER, _WORTH_A_NOTICE = 32, 128, 1000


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
    # What a file was when the job listed it, where known.
    size: int | None = field(default=None, compare=False)  # in bytes
    version: str | float | None = field(default=None, compare=False)  # its ETag or modification time
    real_path: str | None = field(default=None, compare=False)  # if a link leads there
    has_ranges: bool = field(default=True, compare=False)  # if not, a seek downloads all that lies before
    served_as_playlist: bool = field(default=False, compare=False)

    @property
    def address(self) -> downloads.Address:
        return downloads.Address(self.location, self.certificate, self.certificate_name)

    @property
    def connection(self) -> tuple[str | None, ...]:
        """The settings that a camera must reconnect to change."""
        return self.location, self.transport, self.certificate, self.certificate_name

    @property
    def is_remote(self) -> bool:
        return scheme_of(self.location) is not None

    @property
    def remote_version(self) -> str | None:
        return self.version if isinstance(self.version, str) else None

    @property
    def suffix(self) -> str:
        literal = scheme_of(self.location) in (None, "s3")
        return os.path.splitext(self.location if literal else urlsplit(self.location).path)[1].lower()

    @property
    def is_playlist(self) -> bool:
        return self.served_as_playlist or self.suffix in downloads.PLAYLIST_SUFFIXES

    @property
    def is_image(self) -> bool:
        """A camera's stream may well have a name like video.jpg."""
        return self.suffix in IMAGE_SUFFIXES and not (self.live and self.is_remote)


_Settings = tuple[bool, float | None, Rules | None, str | None, str | None, str | None]  # Source's, from `live` on


def is_webcam(location: str) -> bool:
    return location.startswith(("/dev/video", "/dev/v4l/"))


def is_camera(entry: SourceConfig, config: Config) -> bool:
    return entry.live or config.live or _is_live(entry.url)


def _is_live(location: str) -> bool:
    return scheme_of(location) in LIVE_SCHEMES or is_webcam(location)


def resolve_sources(config: Config) -> list[Source]:
    """Every source of the job, once each, in the order given. A folder's, prefix's or glob's files are sorted."""
    local = LocalFiles()
    listed = [source for entry in _entries(config) for source in _expand(*entry, local)]
    sources: dict[str, Source] = {}
    for source in _with_remote_files(listed):
        if (first := sources.setdefault(source.name, source)) is not source and first != source:
            raise UsageError(f"two sources are named {source.name}; give each its own with NAME=SOURCE")
        if source.live and source.name == FILES:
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


def _check_connection(name: str, entry: SourceConfig) -> None:
    scheme = scheme_of(entry.url)
    if entry.transport and scheme not in ("rtsp", "rtsps"):
        raise UsageError(f"{name}: transport is for RTSP")
    if (entry.certificate or entry.certificate_name) and scheme not in ("rtsps", "rtmps", "https"):
        raise UsageError(f"{name}: a certificate is for an rtsps://, rtmps:// or https:// address")
    if entry.certificate and "-----BEGIN CERTIFICATE-----" not in read_text(Path(entry.certificate), "certificate"):
        raise UsageError(f"{name}: {entry.certificate} is not a certificate in PEM form")


def _entries(config: Config) -> Iterator[tuple[str, str, _Settings]]:
    """Each one's name, which may be empty, its location, and the settings of its sources."""
    if isinstance(config.sources, dict):
        for name, entry in config.sources.items():
            _check_connection(name, entry)
            yield name, entry.url, _settings(entry, config)
        return
    settings = _settings(_BARE, config)
    for argument in config.sources:
        name, equals, location = argument.partition("=")
        is_named = equals and NAME_PATTERN.fullmatch(name) and not os.path.lexists(argument)
        yield (name, location, settings) if is_named else ("", argument, settings)


def _settings(entry: SourceConfig, config: Config) -> _Settings:
    connection = entry.transport, entry.certificate, entry.certificate_name
    return entry.live or config.live, entry.fps or config.fps, _rules(entry, config), *connection


def _expand(name: str, location: str, settings: _Settings, local: LocalFiles) -> Iterator[Source]:
    """Makes no request, so an s3:// source is still as it was given."""
    live, scheme = settings[0] or _is_live(location), scheme_of(location)
    settings = live, *settings[1:]
    if scheme == "s3":
        if live:
            raise UsageError(f"{name or without_secrets(location)} is in S3, so it cannot be live")
        yield Source(name, scheme + location[len(scheme) :], *settings)
    elif scheme:
        name, url = _remote(name, scheme + location[len(scheme) :], live)
        yield Source(name, url, *settings)
    elif is_webcam(location):
        yield Source(name or Path(location).name, location, *settings)
    elif file := local.look_up(location):
        yield _local(name or location, file, settings)
    else:
        for path, within, file in local.find(location):
            yield _local(f"{name}/{within}" if name else path, file, settings)


def _local(name: str, file: LocalFile, settings: _Settings) -> Source:
    name = file.path if name == file.path else name  # one string for both
    return Source(as_text(name), file.path, *settings, file.size, file.modified, file.real_path)


def _with_remote_files(listed: list[Source]) -> Iterator[Source]:
    """The same sources, with what their servers say of them, and with each S3 prefix's objects in its place."""
    known = s3_listing.look_up_neighbours(source.location for source in listed if source.location.startswith("s3://"))
    to_ask = [source.is_remote and not source.live and source.location not in known for source in listed]
    if sum(to_ask) >= _WORTH_A_NOTICE:
        log.info("Checking %s remote sources", f"{sum(to_ask):,}")
    with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
        for start in range(0, len(listed), _CHECKED_TOGETHER):
            batch, remote = listed[start : start + _CHECKED_TOGETHER], to_ask[start : start + _CHECKED_TOGETHER]
            answers = pool.map(_ask_server, compress(batch, remote))  # an error cancels the rest
            for source, asked in zip(batch, remote, strict=True):
                if asked:
                    yield from next(answers)
                else:
                    found = known.get(source.location)
                    yield _in_s3(source, source.name, found) if found else source


def _ask_server(source: Source) -> Iterable[Source]:
    if scheme_of(source.location) == "s3":
        if found := s3_listing.look_up(source.location):
            return [_in_s3(source, source.name, found)]
        objects = s3_listing.find(source.location)
        sources = (_in_s3(source, source.name and f"{source.name}/{within}", each) for within, each in objects)
        return chain([next(sources)], sources)  # the caller lists the further pages, where Ctrl-C can stop it
    try:
        said = downloads.describe_url(source.address)
    except LookonceError as error:
        raise type(error)(f"source {without_secrets(source.location)} {error}") from None
    source = replace(source, size=said.size, version=said.version)
    return [replace(source, has_ranges=said.has_ranges, served_as_playlist=said.is_playlist)]


def _in_s3(given: Source, name: str, found: s3_listing.Object) -> Source:
    if found.url.lower().endswith(downloads.PLAYLIST_SUFFIXES):
        raise UsageError(f"source {found.url} is a playlist, which cannot be read from S3; give its https:// address")
    return Source(name or found.url, found.url, fps=given.fps, rules=given.rules, size=found.size, version=found.etag)


def _remote(name: str, url: str, live: bool) -> tuple[str, str]:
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
