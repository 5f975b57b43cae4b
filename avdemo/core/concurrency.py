"""Prefetching, and limits on native thread pools."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, partial
from threading import Lock

import cv2
from threadpoolctl import ThreadpoolController

_limit_depth = 0
_limit_lock = Lock()
_restore_callbacks = ExitStack()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread. On small arrays their pools cost time and contend with torch's."""
    global _limit_depth
    with _limit_lock:  # the pools are process-wide, so the last thread to exit restores them
        _limit_depth += 1
        if _limit_depth == 1:
            _restore_callbacks.callback(cv2.setNumThreads, cv2.getNumThreads())
            _restore_callbacks.enter_context(_get_blas_controller().limit(limits=1))
            cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _limit_lock:
            _limit_depth -= 1
            if _limit_depth == 0:
                _restore_callbacks.close()


def prefetch_items[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """Yield `items`, none of which is None, computing each in a thread while the previous one is in use."""
    with ThreadPoolExecutor(1, "prefetch") as executor:
        get_next_item = partial(copy_context().run, lambda: next(items, None))
        future = executor.submit(get_next_item)
        while (item := future.result()) is not None:
            future = executor.submit(get_next_item)
            yield item


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Generator[Result, None, None]:
    """Yield the results in order, computing at most `worker_count` of them ahead, in the caller's context."""
    with ThreadPoolExecutor(worker_count, "map") as executor:
        futures = deque[Future[Result]]()
        for item in items:
            futures.append(executor.submit(copy_context().run, function, item))
            if len(futures) == worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
