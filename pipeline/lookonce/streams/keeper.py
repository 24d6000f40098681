"""Runs the private Redis server until its last user has gone. A script: see `private_server`.

Its arguments are the descriptor of the held keeper lock, then the server's command line.
"""

import fcntl
import subprocess
import sys
import threading
import time


def keep(lock: int, command: list[str]) -> None:
    with open("users.lock") as users:
        last_user_leaves = threading.Thread(target=fcntl.flock, args=(users, fcntl.LOCK_EX), daemon=True)
        last_user_leaves.start()
        while last_user_leaves.is_alive():
            # The server holds the lock too, so that a second never opens its data, even if this process dies.
            server, started = subprocess.Popen(command, pass_fds=[lock]), time.monotonic()
            while last_user_leaves.is_alive() and server.poll() is None:
                last_user_leaves.join(0.5)
            server.terminate()
            if server.wait() > 0 and time.monotonic() - started < 60:
                return  # it refuses to start, and another try would fail the same way


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2:])
