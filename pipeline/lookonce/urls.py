"""Addresses, which may hold secrets."""

import re
from urllib.parse import quote, urlsplit

from lookonce.errors import UsageError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_NOT_ESCAPED = re.compile(r"[@/?#\[\]\s]|%(?![0-9A-Fa-f]{2})")


def scheme_of(location: str) -> str | None:
    """The lower-case scheme of a URL; None for a path."""
    match = _SCHEME.match(location)
    return match[1].lower() if match else None


def without_secrets(url: str) -> str:
    """The URL less its credentials, query and fragment."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return "an address with no scheme"
    if scheme.lower() == "s3" and not re.search("[:@]", rest.partition("/")[0]):
        return url  # all the rest is its key
    if _may_hold_password(rest):
        rest = rest.rpartition("@")[2]
    host, slash, path = re.split("[?#]", rest)[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def with_escaped_password(url: str, what: str) -> str:
    """A URL whose password was typed as it is, made valid. One that is valid already stays the same.

    If the last `@` could be either the end of a password or part of the path, guessing might send the password to
    another host, so that is refused.
    """
    scheme, _, rest = url.partition("://")
    if not _may_hold_password(rest):
        return url
    credentials, _, place = rest.rpartition("@")
    if re.search("[/?]", credentials) and "#" not in credentials and _has_host(url):
        raise UsageError(
            f"{what} has an @ that may or may not end a password; in a password write / ? @ as %2F %3F %40, "
            "and in a path write @ as %40"
        )
    parts = (quote(part, safe="") if _NOT_ESCAPED.search(part) else part for part in credentials.split(":", 1))
    return f"{scheme}://{':'.join(parts)}@{place}"


def _may_hold_password(rest: str) -> bool:
    return "@" in rest and ":" in re.split("[/?#]", rest)[0]


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and not parts.netloc.endswith(":") and parts.port != 0
    except ValueError:
        return False
