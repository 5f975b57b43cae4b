"""Progress callbacks and cancellation checks, independent of any user interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[float], object]
"""Called with the completed fraction, from 0 to 1. An exception that it raises cancels the work."""

StageCallback = Callable[[str], Progress]
"""Called with a short label when a stage starts. Returns that stage's progress callback."""

_CANCELLATION_CHECKS = ContextVar[tuple[Callable[[], object], ...]]("cancellation_checks", default=())


def ignore_progress(fraction: float) -> None:
    """The default `Progress`."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback that maps 0 to 1 onto the range from `start` to `end` of `progress`."""
    return lambda fraction: progress(start + fraction * (end - start))


@contextmanager
def cancellation_scope(check: Callable[[], object]) -> Iterator[None]:
    """Within the block, make `check_cancelled` call `check`, which may raise to cancel the work."""
    token = _CANCELLATION_CHECKS.set((*_CANCELLATION_CHECKS.get(), check))
    try:
        yield
    finally:
        _CANCELLATION_CHECKS.reset(token)


def check_cancelled() -> None:
    """Run the checks of the enclosing scopes. Decoders call it for each packet, encoders for each layer."""
    checks = _CANCELLATION_CHECKS.get()
    token = _CANCELLATION_CHECKS.set(())  # a check may be a progress callback that calls this function
    try:
        for check in checks:
            check()
    finally:
        _CANCELLATION_CHECKS.reset(token)
