"""What must be unchanged for a job to resume: its files, its model, and the settings that affect results."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lookonce import downloads
from lookonce.config import ModelConfig
from lookonce.errors import UnfinishedError, UsageError
from lookonce.models.model import Model
from lookonce.sources import Rules, Source
from lookonce.urls import without_secrets


def settings_identity(model: Model, config: ModelConfig) -> dict[str, Any]:
    return {
        "the model's hash": model.digest()[:16],
        "the labels' hash": hashlib.sha256("\n".join(model.labels).encode()).hexdigest()[:16],
        "resize": model.resize,
        "trim": model.trim,
        "threshold": model.threshold,
        "precision": config.precision,
        **config.selection(),
    }


def file_identities(sources: Sequence[Source]) -> dict[str, dict[str, Any]]:
    files = [source for source in sources if not source.live]
    with ThreadPoolExecutor(16) as pool:
        remote = {source.name: pool.submit(_remote, source.location) for source in files if source.is_remote}
        return {
            source.name: {"fps": source.fps}
            | _rules(source.rules or Rules())
            | (remote[source.name].result() if source.name in remote else _local(source.location))
            for source in files
        }


def _rules(rules: Rules) -> dict[str, Any]:
    shapes = {"zones": rules.zones, "lines": rules.lines}
    return {
        "track": rules.track,
        "threshold": rules.threshold,
        "labels": rules.labels and sorted(rules.labels),
        "motion_refresh": rules.motion_refresh,
    } | {kind: json.dumps(dict(named), sort_keys=True) for kind, named in shapes.items()}


def _local(path: str) -> dict[str, Any]:
    try:
        stat = os.stat(path)
    except OSError as error:
        raise UsageError(f"cannot read source {path}: {error.strerror}") from None
    return {"place": os.path.realpath(path), "size": stat.st_size, "modification time": stat.st_mtime}


def _remote(url: str) -> dict[str, Any]:
    place = without_secrets(url)
    try:
        with downloads.get(url) as response:  # not HEAD, since a signed URL is valid for one method only
            headers = response.headers
    except downloads.RefusedError as error:
        raise UsageError(f"source {place} {error}") from None
    except UnfinishedError as error:
        raise UnfinishedError(f"source {place} {error}") from None
    version = headers.get("ETag") or headers.get("Last-Modified")
    return {"place": place, "size": headers.get("Content-Length"), "ETag or modification time": version}
