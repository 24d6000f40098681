"""The only place that starts or joins Ray.

Started plainly, Ray asks cloud metadata addresses where it is running and listens on every interface.
"""

import logging
import os
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import DEFAULT, patch

from lookonce.errors import UnfinishedError, UsageError
from lookonce.urls import scheme_of

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # on SIGTERM it prints a stack, and aborts the drain after 3 s
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # whatever its name says, this means "loopback only" everywhere
    "RAY_worker_niceness": "0",
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),  # Ray reads it once in a process
}
# The API server is what asks the metadata addresses. The other two serve the autoscaler and the driver's log.
_UNWANTED = ("start_api_server", "start_monitor", "start_log_monitor")
# Its input closes however we exit. Without it, Ray's agents outlive a killed driver by a minute, and its folder stays.
_JANITOR = 'read -r _; rm -rf "$1"; kill -KILL 0'
_HEAD_SECONDS = 40.0


def submitted_to() -> str | None:
    """The address of the cluster that runs us as the entrypoint of a `ray job submit`, if one does."""
    return os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None


@contextmanager
def ray_session(address: str | None = None, **resources: Any) -> Iterator[Callable[[], None]]:
    """Join the cluster at `address`, or start a private one. A program that has started Ray itself keeps its own.

    Gives a function that raises if a private Ray has died.
    """
    processes: list[subprocess.Popen[bytes]] = []

    def check() -> None:
        for process in processes:
            if process.poll() is not None:
                raise UnfinishedError(f"one of Ray's own processes has died, with status {process.returncode}")

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ALWAYS | ({} if address else _PRIVATE)))
        import ray
        from ray._private import ray_constants

        stack.enter_context(patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True))
        if not ray.is_initialized():
            # Ray's own handler would exit at once, where ours drains first.
            with patch("ray._private.utils.set_sigterm_handler"):
                if address:
                    stack.callback(ray.shutdown)
                    _join(address)
                    stack.callback(_watch_head(ray.get_runtime_context().gcs_address).set)
                else:
                    processes += _start_private(stack, resources)
        yield check


def _init(address: str, **options: Any) -> None:
    import ray
    from ray.job_config import JobConfig

    # Otherwise workers import from the current folder first, where a stray torch.py or av.py would be run.
    job_config = JobConfig(_client_job=True)
    with patch("ray._private.worker.listen_error_messages"):  # which prints the loss of a node to stdout
        ray.init(address, job_config=job_config, logging_level=logging.ERROR, log_to_driver=False, **options)


def _join(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if address != "auto" and (scheme_of(address) or not host or not port.isdecimal() or int(port) > 65535):
        raise UsageError("--ray-address takes HOST:PORT of the cluster's head, or auto")
    try:
        if host:  # Ray would try for minutes, deaf to signals
            _reach(address, seconds=5)
        _init(address)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UsageError(f"cannot join Ray at {address}: {str(error).strip().splitlines()[0]}") from None


def _reach(address: str, seconds: float) -> None:
    """Raises OSError if nothing answers at HOST:PORT."""
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), seconds).close()


def _watch_head(address: str) -> threading.Event:
    """Until the event is set. A minute without its head, Ray would exit with status 1, which here means "finished"."""
    done = threading.Event()

    def watch() -> None:
        reached_at = time.monotonic()
        while not done.wait(_HEAD_SECONDS / 10):
            with suppress(OSError):
                _reach(address, _HEAD_SECONDS / 10)
                reached_at = time.monotonic()
            if time.monotonic() > reached_at + _HEAD_SECONDS:
                logging.getLogger(__name__).error("The job is unfinished: Ray's head at %s is gone", address)
                os._exit(UnfinishedError.exit_status)  # the main thread is stuck in a call to it

    threading.Thread(target=watch, daemon=True).start()
    return done


def _start_private(stack: ExitStack, resources: dict[str, Any]) -> "list[subprocess.Popen[bytes]]":
    """Returns Ray's own processes."""
    import ray
    from ray._private import ray_constants, services
    from ray._private.node import Node

    folder = tempfile.mkdtemp(prefix="lookonce-", dir="/tmp")  # not TMPDIR: a long path breaks Ray's sockets
    janitor = stack.enter_context(
        subprocess.Popen(["/bin/sh", "-c", _JANITOR, "lookonce", folder], stdin=subprocess.PIPE, process_group=0)
    )
    stack.callback(janitor.communicate, b"\n")  # a child forked meanwhile would hold the pipe open
    stack.callback(ray.shutdown)
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # in case Ray was imported earlier
    processes = []

    class InJanitorsGroup(services.ConsolePopen):
        """There, a signal to our own group, as `timeout` sends, also leaves Ray alive for the drain."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, process_group=janitor.pid)
            processes.append(self)

    with (
        patch.multiple(Node, **dict.fromkeys(_UNWANTED, DEFAULT)),
        patch.object(services, "ConsolePopen", InJanitorsGroup),
    ):
        _init("local", include_dashboard=False, _temp_dir=folder, **resources)
    return list(processes)
