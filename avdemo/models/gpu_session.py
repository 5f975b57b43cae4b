"""One job's use of the GPU: its leases, and whether it has fallen back to the CPU."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any

from avdemo.errors import ModelError
from avdemo.models.gpu_lease import GpuLease, LeaseExpiredError, LeaseFunction

# ZeroGPU compares the requested duration with the user's remaining quota, of 120 s a day when logged out.
MIN_LEASE_SECONDS = 15
MAX_LEASE_SECONDS = 60
LEASE_SECONDS_PER_MEDIA_SECOND = 0.3
MAX_LEASES = 4  # each lasts twice as long as the one before, up to MAX_LEASE_SECONDS


class GpuSession:
    def __init__(self) -> None:
        self.failure = ""  # why the rest of the job runs on the CPU
        self._media_seconds = 0.0
        self._lease: GpuLease | None = None
        self._lease_count = 0
        self._lock = Lock()

    def expect_media(self, seconds: float) -> None:
        """Size the next lease for a clip of this duration."""
        self._media_seconds = max(self._media_seconds, seconds)

    def send_request(self, lease_function: LeaseFunction, *request: Any) -> Any:
        """Return the result of `request`, opening a lease if there is none."""
        with self._lock:
            while True:
                self._lease = self._lease or self._open_lease(lease_function)
                try:
                    return self._lease.send_request(*request)
                except LeaseExpiredError:
                    self._lease = None

    def record_failure(self, error: Exception) -> None:
        self.failure = str(error).partition("\n")[0].rstrip(". ") or type(error).__name__
        logging.getLogger(__name__).warning("Continuing on the CPU, since the GPU failed: %s.", self.failure)

    def append_notice(self, status: str) -> str:
        """Return `status`, followed by a sentence about the fallback if there was one."""
        if not self.failure:
            return status
        return f"{status} This ran on the CPU, since the GPU was unavailable: {self.failure}.".lstrip()

    def close(self) -> None:
        if self._lease:
            self._lease.close()
            self._lease = None

    def _open_lease(self, lease_function: LeaseFunction) -> GpuLease:
        if self._lease_count == MAX_LEASES:
            raise ModelError(f"A job may request it {MAX_LEASES} times")
        first_seconds = MIN_LEASE_SECONDS + LEASE_SECONDS_PER_MEDIA_SECOND * self._media_seconds
        duration_seconds = min(math.ceil(first_seconds * 2**self._lease_count), MAX_LEASE_SECONDS)
        self._lease_count += 1
        return GpuLease(lease_function, duration_seconds)


_CURRENT_SESSION = ContextVar[GpuSession | None]("gpu_session", default=None)


@contextmanager
def open_gpu_session() -> Iterator[GpuSession]:
    """Yield a new session, which the encoder calls within the block share."""
    session = GpuSession()
    token = _CURRENT_SESSION.set(session)
    try:
        yield session
    finally:
        _CURRENT_SESSION.reset(token)
        session.close()


@contextmanager
def join_gpu_session() -> Iterator[GpuSession]:
    """Yield the enclosing session, or else one that ends with the block."""
    if session := _CURRENT_SESSION.get():
        yield session
    else:
        with open_gpu_session() as session:
            yield session
