"""Addresses, which may hold secrets."""

import re
from urllib.parse import urlsplit

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def scheme_of(location: str) -> str | None:
    """The lower-case scheme of a URL; None for a path."""
    match = _SCHEME.match(location)
    return match[1].lower() if match else None


def without_secrets(url: str) -> str:
    """The URL less its credentials, query and fragment."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return "an address with no scheme"
    if has_unescaped_password(url):
        rest = rest.rpartition("@")[2]
    host, slash, path = re.split("[?#]", rest)[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def has_unescaped_password(url: str) -> bool:
    """Whether a `/`, `?` or `#` in the password makes `user:pass` look like a host and a port."""
    try:
        _ = urlsplit(url).port
    except ValueError:
        return "@" in url
    return False
