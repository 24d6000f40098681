"""The short lease that makes a process a job's only runner."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis.exceptions import RedisError, ResponseError

from lookonce.errors import UsageError
from lookonce.streams.connection import OUTAGES
from lookonce.streams.job import Job

log = logging.getLogger(__name__)

LEASE_SECONDS = 5.0
_RENEW_SECONDS = 1.0
_RETAKING_SECONDS = 60.0  # nothing renews it while a million files are listed in Redis again

# 1: renewed. 2: it was free and is now ours. 0: another runner has it. Deleting first lets it run on a full Redis.
_HOLD = """
local holder = redis.call('GET', KEYS[1])
if holder == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
if holder then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 2
"""
_TAKEN = 2
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Lease:
    """Held, and renewed from a thread, inside a `with` block. Its renewals also watch over Redis's health."""

    def __init__(self, job: Job, on_taken: Callable[[], None] = lambda: None) -> None:
        """`on_taken` runs each time the lease is gained: at the start, and after Redis has been away or lost data."""
        self.token = secrets.token_hex(16)
        self.lost: str | None = None  # why, if it is gone for good
        self.trouble: str | None = None  # why Redis takes no writes just now
        self.reached_at = time.monotonic()
        self._job, self._on_taken = job, on_taken
        self._retaken = False
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep, daemon=True)

    @property
    def unreachable(self) -> bool:
        return time.monotonic() - self.reached_at > 2 * _RENEW_SECONDS + 0.5

    def __enter__(self) -> "Lease":
        self._refuse_eviction()
        if not self._hold():
            log.info("Job %s has another runner; waiting to see whether it is alive", self._job.name)
            deadline = time.monotonic() + LEASE_SECONDS + 0.5
            while not self._hold():
                if time.monotonic() > deadline:
                    raise UsageError(f"job {self._job.name} is already running; stop it, or use another --job")
                time.sleep(0.1)
        self._renewer.start()
        try:
            self._on_taken()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(RedisError):  # it lapses by itself
            self._job.client.eval(_RELEASE, 1, self._job.lease_key, self.token)

    def _hold(self, extra_seconds: float = 0.0) -> int:
        milliseconds = int((LEASE_SECONDS + extra_seconds) * 1000)
        return int(self._job.client.eval(_HOLD, 1, self._job.lease_key, self.token, milliseconds))

    def _keep(self) -> None:
        while not self.lost and not self._released.wait(_RENEW_SECONDS):
            trouble = None
            try:
                self._renew()
            except UsageError as error:
                self.lost = str(error)
            except RedisError as error:
                trouble = f"Redis {'is unreachable' if isinstance(error, OUTAGES) else 'takes no writes'}: {error}"
                self.reached_at = self.reached_at if isinstance(error, OUTAGES) else time.monotonic()
            if bool(trouble) != bool(self.trouble):
                log.warning("%s", f"{trouble.rstrip('.')}. Waiting for it" if trouble else "Redis is back")
            self.trouble = trouble

    def _renew(self) -> None:
        held = self._hold()
        self.reached_at = time.monotonic()
        if not held:
            raise UsageError(f"another runner has taken over job {self._job.name}")
        self._retaken |= held == _TAKEN
        if self._retaken:
            self._hold(_RETAKING_SECONDS)
            self._on_taken()
            self._hold()
            self._retaken = False
        # An ordinary write, which a full or read-only server refuses.
        self._job.client.set(self._job.lease_key + ":probe", "", px=1)

    def _refuse_eviction(self) -> None:
        with suppress(ResponseError):  # a user who may not run INFO
            memory = self._job.client.info("memory")
            if memory.get("maxmemory") and str(memory.get("maxmemory_policy")).startswith("allkeys"):
                raise UsageError(
                    f"this Redis has maxmemory-policy {memory['maxmemory_policy']}, "
                    "so it would evict events; set it to noeviction"
                )
