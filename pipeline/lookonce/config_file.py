"""Settings from a TOML file, with the command line's laid over them."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lookonce.config import Config, validated
from lookonce.errors import UsageError
from lookonce.models.labels import LABEL_SETS
from lookonce.models.zoo import BUNDLED, OFFICIAL
from lookonce.text_files import read_text
from lookonce.urls import scheme_of


def load_config(path: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """`overrides` has keys such as `job` and `model.threshold`, and outranks the file."""
    overrides = overrides or {}
    values = _read(path, skip_sources="sources" in overrides) if path else {}
    if "model.name" in overrides:  # the file's cfg and labels describe the file's model
        for key in ("cfg", "labels") if values.get("model", {}).get("name") else ():
            values["model"].pop(key, None)
    for dotted, value in overrides.items():
        table, _, key = dotted.rpartition(".")
        (values.setdefault(table, {}) if table else values)[key] = value
    return validated(Config, values)


def _read(path: Path, skip_sources: bool) -> dict[str, Any]:
    try:
        written = tomllib.loads(read_text(path, "config file"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    if skip_sources:
        written.pop("sources", None)
    values = validated(Config, _with_variables(written, path), f"{path}: ").model_dump(exclude_unset=True)

    def beside_the_file(location: str) -> str:
        return str(path.parent / os.path.expanduser(location))

    model = values.get("model", {})
    for key, built_in in (("name", (BUNDLED, *OFFICIAL)), ("cfg", ()), ("labels", LABEL_SETS)):
        if isinstance(model.get(key), str) and model[key] not in built_in:
            model[key] = beside_the_file(model[key])
    if values.get("output") and not scheme_of(values["output"]):
        values["output"] = beside_the_file(values["output"])
    if isinstance(values.get("sources"), list):
        raise UsageError(f"{path}: sources: write one [sources.NAME] table for each, with its url")
    for source in values.get("sources", {}).values():
        if not scheme_of(source["url"]):
            source["url"] = beside_the_file(source["url"])
        if source.get("certificate"):
            source["certificate"] = beside_the_file(source["certificate"])
    return values


def _with_variables(value: Any, path: Path) -> Any:
    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"{path} uses ${{{match[1]}}}, which is not set in the environment")
        in_credentials = re.fullmatch(r"\w+://[^/@]*", match.string[: match.start()]) and re.match(
            r"[^/]*@", match.string[match.end() :]
        )
        # After "user:" it is a password, whatever is in it. Before that, it may be the two together.
        is_password = ":" in match.string[: match.start()].partition("://")[2]
        return quote(os.environ[match[1]], safe="" if is_password else ":") if in_credentials else os.environ[match[1]]

    if isinstance(value, dict):
        return {key: _with_variables(inner, path) for key, inner in value.items()}
    return re.sub(r"\$\{(\w+)\}", look_up, value) if isinstance(value, str) else value
