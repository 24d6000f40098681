"""A connection to the user's Redis or to the private one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import redis
from redis.exceptions import AuthenticationError, RedisError

from lookonce.errors import UnfinishedError, UsageError
from lookonce.streams.private_server import private_server
from lookonce.urls import scheme_of, with_escaped_password, without_secrets

__all__ = ["OUTAGES", "Client", "RedisError", "Server", "connect", "create_client"]

Client = Any  # redis-py types each reply as "a value or an awaitable", which says nothing
SOCKET_SECONDS = 5.0
# What a restart, a failover or a network fault looks like.
OUTAGES = (redis.ConnectionError, redis.TimeoutError)


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    client: Client

    @property
    def address(self) -> str:
        return without_secrets(self.url)


def create_client(url: str) -> Client:
    return redis.Redis.from_url(url, protocol=2, socket_timeout=SOCKET_SECONDS, socket_connect_timeout=SOCKET_SECONDS)


@contextmanager
def connect(url: str | None) -> Iterator[Server]:
    """A server that answers. A Redis error that escapes the block becomes one line for the user."""
    if url is not None and scheme_of(url) not in ("redis", "rediss", "unix"):
        raise UsageError(
            "the Redis URL must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH"
        )
    if url is not None and "decode_responses" in url:
        raise UsageError("take decode_responses out of the Redis URL: lookonce needs its replies as bytes")
    with ExitStack() as stack:
        url = with_escaped_password(url, "the Redis URL") if url else stack.enter_context(private_server())
        try:
            server = Server(url, stack.enter_context(create_client(url)))
            server.client.ping()
        except AuthenticationError:
            raise UsageError(f"Redis at {without_secrets(url)} needs a user and password that it accepts") from None
        except (RedisError, ValueError, TypeError) as error:
            raise UsageError(f"cannot reach Redis at {without_secrets(url)}: {error}") from None
        try:
            yield server
        except RedisError as error:
            raise UnfinishedError(f"Redis at {server.address} failed: {error}") from None
