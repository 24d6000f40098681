"""HTTP requests for sources, whose errors hold no secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lookonce.errors import UnfinishedError

if TYPE_CHECKING:
    from requests import Response

CHUNK_BYTES = 1 << 20


class RefusedError(UnfinishedError):
    """The server answered, and says that the request is at fault."""


@contextmanager
def get(url: str) -> Iterator["Response"]:
    """A good response, whose body is not read yet."""
    import requests  # slow to import, and most jobs have no URL

    try:
        with requests.get(url, stream=True, timeout=10, headers={"Accept-Encoding": "identity"}) as response:
            if not response.ok:
                kind = RefusedError if response.status_code < 500 else UnfinishedError
                raise kind(f"answered with HTTP status {response.status_code}")
            yield response
    except requests.RequestException as error:
        raise UnfinishedError(f"cannot be read ({type(error).__name__})") from None


def arrives_whole(url: str) -> bool:
    try:
        with get(url) as response:
            for _ in response.iter_content(CHUNK_BYTES):
                pass
    except UnfinishedError:
        return False
    return True
