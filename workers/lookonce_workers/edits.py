"""Following edits to a running job's config file, which is the one list of its cameras."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from lookonce.config import Config, SourceConfig
from lookonce.errors import LookonceError
from lookonce.sources import Source, check_rules, is_camera, resolve_sources

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.4  # an editor may be part of the way through writing it


class Edits:
    def __init__(self, path: Path, load: Callable[[], Config]) -> None:
        """`load` reads the file, with the command line's settings over it."""
        self._path, self._load = path, load
        self._applied = self._seen = self._content()
        self._seen_at = 0.0
        self.config = load()

    def poll(self, labels: Sequence[str], apply: Callable[[list[Source]], None]) -> None:
        """If there is a new edit, pass the cameras that it lists to `apply`, which may refuse them."""
        content, now = self._content(), time.monotonic()
        if content != self._seen:
            self._seen, self._seen_at = content, now
        if content == self._applied or now < self._seen_at + _SETTLE_SECONDS:
            return
        try:
            config = self._load()
            if content is not None and not content.strip():
                raise LookonceError(f"{self._path} is empty")
            entries = {name: entry for name, entry in _entries(config).items() if is_camera(entry, config)}
            cameras = resolve_sources(config.model_copy(update={"sources": entries})) if entries else []
            check_rules(cameras, labels, self.config.model)
            apply(cameras)
        except LookonceError as error:
            log.error("The edit is not applied: %s", error)
        else:
            before, after = _fixed(self.config), _fixed(config)
            if waiting := [name for name in before if before[name] != after[name]]:
                log.warning("Only cameras follow edits; the change to %s waits for a restart", " and ".join(waiting))
        self._applied = content

    def _content(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except OSError:
            return None


def _entries(config: Config) -> dict[str, SourceConfig]:
    return config.sources if isinstance(config.sources, dict) else {}


def _fixed(config: Config) -> dict[str, object]:
    files = {name: entry for name, entry in _entries(config).items() if not is_camera(entry, config)}
    tables = {f"[{name}]": getattr(config, name) for name in ("model", "redis", "ray", "metrics")}
    with_settings = files and (files, config.fps, config.track, config.motion)
    return {"the job's name": config.job, "the output": config.output, "the files": with_settings, **tables}
