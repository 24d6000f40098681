"""The Redis server that commands share when no URL is given.

Each command holds a shared lock on one file. A small keeper process runs the server until it can lock that file
for itself, so the server stops with its last user, even one that was killed.
"""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

import platformdirs

from lookonce.errors import UsageError

_MAX_SOCKET_PATH = 103
_STOP_SECONDS = 10.0
_SETTINGS = ("--port", "0", "--unixsocket", "socket", "--unixsocketperm", "700", "--appendonly", "yes", "--save", "")
_KEEPER = Path(__file__).with_name("keeper.py")


@contextmanager
def private_server() -> Iterator[str]:
    """Start or join the server, and give its URL."""
    folder = platformdirs.user_state_path("lookonce").absolute() / "redis"
    address = folder / "socket"
    if len(os.fsencode(address)) > _MAX_SOCKET_PATH:
        raise UsageError(f"{address} is too long for a socket; set XDG_STATE_HOME to a shorter folder, or pass --redis")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        users = (folder / "users.lock").open("a")
    except OSError as error:
        raise UsageError(f"cannot keep events in {folder}: {error.strerror}; set XDG_STATE_HOME or --redis") from None

    with users:
        fcntl.flock(users, fcntl.LOCK_SH)  # waits while a keeper is stopping its server
        keeper = None
        while not _answers(address):
            if keeper is None:
                keeper = _start_keeper(folder)
            elif keeper.poll() is not None:
                raise UsageError(f"the private Redis server did not start; see {folder / 'redis.log'}")
            time.sleep(0.01)
        try:
            yield f"unix://{quote(os.fsencode(address))}"
        finally:
            if _try_lock(users):  # no other user is left: leave only once the data is on disk
                users.close()
                _wait_for_keeper(folder)
                if keeper:
                    keeper.poll()


def _start_keeper(folder: Path) -> "subprocess.Popen[bytes] | None":
    """None if there is one already."""
    with (folder / "keeper.lock").open("a") as lock:
        if not _try_lock(lock):
            return None
        with (folder / "redis.log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(lock.fileno()), find_server(), *_SETTINGS],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # out of reach of Ctrl-C, so that the job can drain into it
            )


def find_server() -> str:
    """On PATH, or beside our own program, where `make` puts one."""
    folders = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    program = shutil.which("redis-server", path=folders) or shutil.which("valkey-server", path=folders)
    if program is None:
        raise UsageError(
            "no redis-server on PATH: install one (apt install redis-server, brew install redis, or "
            "conda install -c conda-forge redis-server), pass --redis URL, or use `lookonce detect`, which needs none"
        )
    return os.path.abspath(program)


def _answers(address: Path) -> bool:
    """Whether the server is up and has loaded its data."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(address))
            connection.sendall(b"PING\r\n")
            reply = connection.recv(64)
        except OSError:
            return False
    return bool(reply) and not reply.startswith(b"-LOADING")


def _wait_for_keeper(folder: Path) -> None:
    deadline = time.monotonic() + _STOP_SECONDS  # a new user may have come, and keeps it running
    with (folder / "keeper.lock").open("a") as lock:
        while not _try_lock(lock) and time.monotonic() < deadline:
            time.sleep(0.01)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
