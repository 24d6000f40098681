"""What must be unchanged for a job to resume: its files, its model, and the settings that affect results."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lookonce.config import ModelConfig
from lookonce.media_names import as_text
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


def file_identities(sources: Iterable[Source]) -> Mapping[str, dict[str, Any]]:
    return _FileIdentities({source.name: source for source in sources if not source.live})


class _FileIdentities(Mapping[str, dict[str, Any]]):
    """Each is made when asked for, since a job may have a great many."""

    def __init__(self, files: dict[str, Source]) -> None:
        self._files = files
        distinct = {id(source.rules): source.rules for source in files.values()}
        self._rules = {key: _rules(rules or Rules()) for key, rules in distinct.items()}

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> dict[str, Any]:
        source = self._files[name]
        if source.is_remote:
            place, version = without_secrets(source.location), "ETag or modification time"
        else:
            place, version = source.real_path or source.location, "modification time"
        rules = self._rules[id(source.rules)]
        return {"fps": source.fps, **rules, "place": as_text(place), "size": source.size, version: source.version}


def _rules(rules: Rules) -> dict[str, Any]:
    shapes = {"zones": rules.zones, "lines": rules.lines}
    return {
        "track": rules.track,
        "threshold": rules.threshold,
        "labels": rules.labels and sorted(rules.labels),
        "motion_refresh": rules.motion_refresh,
    } | {kind: json.dumps(dict(named), sort_keys=True) for kind, named in shapes.items()}
