"""The only place that starts or joins Ray.

Started plainly, Ray asks cloud metadata addresses where it is running and listens on every interface.
"""

import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from typing import Any
from unittest.mock import patch

from lookonce.errors import UsageError
from lookonce.urls import scheme_of

_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # whatever its name says, this means "loopback only" everywhere
    "RAY_worker_niceness": "0",
}
# The API server is what asks the metadata addresses. The other two serve the autoscaler and the driver's log.
_UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def ray_session(address: str | None = None, **resources: Any) -> Iterator[None]:
    """Join the cluster at `address`, or start a private one. A program that has started Ray itself keeps its own."""
    private = _PRIVATE | {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ALWAYS | ({} if address else private)))
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            # Ray's own handler would exit at once, where ours drains first.
            with patch("ray._private.utils.set_sigterm_handler"):
                if address:
                    _join(address)
                else:
                    _start_private(stack, resources)
        yield


def _join(address: str) -> None:
    import ray

    if scheme_of(address) or address == "local":
        raise UsageError("--ray-address takes HOST:PORT of the cluster's head, or auto")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UsageError(f"cannot join Ray at {address}: {str(error).strip().splitlines()[0]}") from None


def _start_private(stack: ExitStack, resources: dict[str, Any]) -> None:
    import ray
    from ray._private import ray_constants, services
    from ray._private.node import Node

    # Not the user's TMPDIR: a long path breaks Ray's sockets.
    folder = tempfile.mkdtemp(prefix="lookonce-", dir="/tmp")
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # if Ray was imported earlier
    stack.callback(ray.shutdown)  # before its folder goes
    with ExitStack() as starting:
        for name in _UNWANTED_PROCESSES:
            starting.enter_context(patch.object(Node, name))
        # A signal to the whole process group, as `timeout` sends, must leave Ray alive for the drain.
        own_session = partialmethod(services.ConsolePopen.__init__, start_new_session=True)
        starting.enter_context(patch.object(services.ConsolePopen, "__init__", own_session))
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=folder,
            **resources,
        )
