"""What must be unchanged for a job to resume: its files, its model, and the settings that affect results."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lookonce.config import ModelConfig
from lookonce.errors import UnfinishedError, UsageError
from lookonce.models.model import Model
from lookonce.sources import Source
from lookonce.urls import scheme_of, without_secrets


def settings_identity(model: Model, config: ModelConfig) -> dict[str, Any]:
    return {
        "the model's hash": model.digest()[:16],
        "the labels' hash": hashlib.sha256("\n".join(model.labels).encode()).hexdigest()[:16],
        "resize": model.resize,
        "precision": config.precision,
        **config.selection(),
    }


def file_identities(sources: Sequence[Source]) -> dict[str, dict[str, Any]]:
    files = [source for source in sources if not source.live]
    with ThreadPoolExecutor(16) as pool:
        remote = {source.name: pool.submit(_remote, source.location) for source in files if scheme_of(source.location)}
        return {
            source.name: {"fps": source.fps}
            | (remote[source.name].result() if source.name in remote else _local(source.location))
            for source in files
        }


def _local(path: str) -> dict[str, Any]:
    try:
        stat = os.stat(path)
    except OSError as error:
        raise UsageError(f"cannot read source {path}: {error.strerror}") from None
    return {"place": os.path.realpath(path), "size": stat.st_size, "modification time": stat.st_mtime}


def _remote(url: str) -> dict[str, Any]:
    import requests  # slow to import, and most jobs have no URL

    place = without_secrets(url)
    try:
        # A GET whose body is never read, since a signed URL is valid for one method only.
        with requests.get(url, stream=True, timeout=10, headers={"Accept-Encoding": "identity"}) as response:
            status, headers = response.status_code, response.headers
    except requests.RequestException as error:
        raise UnfinishedError(f"cannot reach source {place} ({type(error).__name__})") from None
    if status >= 400:
        raise (UsageError if status < 500 else UnfinishedError)(f"source {place} answered with HTTP status {status}")
    version = headers.get("ETag") or headers.get("Last-Modified")
    return {"place": place, "size": headers.get("Content-Length"), "ETag or modification time": version}
