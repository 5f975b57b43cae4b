"""One call of a `DeviceExecutor` that serves many encoder calls, since ZeroGPU caps the calls of a day.

The executor's process connects back to a socket that only this user can open, and answers requests on it.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from multiprocessing.connection import Client, Listener
from typing import Any

EXPIRY_MARGIN_SECONDS = 4  # no request starts this close to the end, at which ZeroGPU kills the process
IDLE_TIMEOUT_SECONDS = 15  # idle time counts against the user's quota

type LeaseFunction = Callable[[int, str], None]
"""`serve_requests` with its handler bound, as the executor has wrapped it."""


class LeaseExpiredError(Exception):
    """The lease reached its duration or its idle timeout before it answered."""


class GpuLease:
    """The constructor blocks until the executor has started or refused the call."""

    def __init__(self, lease_function: LeaseFunction, duration_seconds: int) -> None:
        executor = ThreadPoolExecutor(1, "gpu-lease")
        with Listener() as listener:
            address = listener.address
            # ZeroGPU reads the user's token from the context.
            self._call = executor.submit(copy_context().run, lease_function, duration_seconds, address)
            self._call.add_done_callback(lambda _: _unblock_listener(address))
            executor.shutdown(wait=False)
            self._connection = listener.accept()

    def send_request(self, *request: Any) -> Any:
        """Return the handler's result. Raises LeaseExpiredError, or the executor's own exception."""
        try:
            self._connection.send(request)
            return self._connection.recv()
        except (EOFError, OSError):
            self._connection.close()
        self._call.result()
        raise LeaseExpiredError

    def close(self) -> None:
        """Return the GPU, and wait until the executor has noticed."""
        with suppress(OSError):
            self._connection.send(None)  # a forked process may have a copy of the socket, and so delay EOF
        self._connection.close()
        self._call.exception()


def serve_requests(handler: Callable[..., Any], duration_seconds: int, address: str) -> None:
    """The executor's side of a lease."""
    deadline = time.monotonic() + duration_seconds - EXPIRY_MARGIN_SECONDS
    with Client(address) as connection:
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if not connection.poll(min(remaining_seconds, IDLE_TIMEOUT_SECONDS)):
                return
            request = connection.recv()
            if request is None:
                return
            # An empty context, since a reused process must not inherit a finished job's cancellation token.
            connection.send(Context().run(handler, *request))


def _unblock_listener(address: str) -> None:
    """Make `accept` return a closed connection, if the executor's process never connected."""
    with suppress(OSError):
        Client(address).close()
