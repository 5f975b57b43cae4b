"""Queued jobs that publish their progress as a view for the player."""

import logging
import math
import time
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Unpack

from avdemo.core.timecode import format_time
from avdemo.errors import DISK_FULL_MESSAGE, AvdemoError, is_disk_full
from avdemo.models.gpu_session import open_gpu_session
from avdemo.progress import Progress, check_cancelled
from avdemo.runtime import Runtime
from avdemo.ui.clients import LOCAL_CLIENT, ClientId
from avdemo.ui.job_queue import JOB_QUEUE, JobCancelledError
from avdemo.ui.view import View

POLL_INTERVAL_SECONDS = 0.5  # Gradio detects a disconnected caller only when its generator yields
ESTIMATE_DELAY_SECONDS = 2.0  # from the start of a stage to its first estimate of the remaining time
STOPPED_STATUS = "Stopped."

logger = logging.getLogger(__name__)


@dataclass
class JobContext:
    """The runtime of a job's function, and the view that it builds. Each update is a cancellation point."""

    runtime: Runtime
    view: View = field(default_factory=View)

    def update_view(self, **changes: Unpack[View]) -> None:
        check_cancelled()
        self.view = self.view | changes

    def start_stage(self, status: str) -> Progress:
        """Show `status`, and return the callback that adds progress and the remaining time to it."""
        self.update_view(status=status, progress=0.0)
        start_time = time.monotonic()

        def report_progress(fraction: float) -> None:
            elapsed_seconds = time.monotonic() - start_time
            message = status
            if elapsed_seconds > ESTIMATE_DELAY_SECONDS and 0 < fraction < 1:
                remaining_seconds = math.ceil(elapsed_seconds * (1 - fraction) / fraction)
                message = f"{status}: about {format_time(remaining_seconds).removesuffix('.0')} left"
            self.update_view(status=message, progress=round(fraction, 2))

        return report_progress


class ReportingJob:
    """Queues `work`, which runs whether or not anything polls its view. May raise QueueFullError."""

    def __init__(
        self,
        work: Callable[[JobContext], None],
        runtime: Runtime,
        client: ClientId,
        initial_view: View | None = None,
        ordering_key: Hashable = None,
    ) -> None:
        self.has_started = False
        self._work = work
        self._context = JobContext(
            runtime, (initial_view or View()) | View(status="Starting", progress=0.0, is_error=False)
        )
        self._job = JOB_QUEUE.submit(self._run_work, client, ordering_key)
        self._job.future.add_done_callback(_log_unexpected_error)

    @property
    def is_active(self) -> bool:
        return not self._job.future.done()

    @property
    def has_succeeded(self) -> bool:
        return not self.is_active and self._job.future.exception() is None

    @property
    def is_cancelled(self) -> bool:
        if self.is_active:
            return self._job.is_cancelled()
        return isinstance(self._job.future.exception(), JobCancelledError)

    def cancel(self) -> None:
        self._job.cancel()

    def attach_client(self, client: ClientId) -> None:
        """Keep the job alive while `client` is connected."""
        self._job.attach_client(client)

    def wait_until_done(self, timeout_seconds: float) -> None:
        wait([self._job.future], timeout_seconds)

    def get_view(self) -> View:
        """Return the current view. Its `progress` is None once the job has ended."""
        if self.is_active:
            position = self._job.get_position()
            if not position:
                return self._context.view
            noun = "job" if position == 1 else "jobs"
            return self._context.view | {"status": f"Waiting for {position} other {noun}"}
        view = self._context.view | {"progress": None}
        error = self._job.future.exception()
        if error is None:
            return view
        return view | {"status": describe_error(error), "is_error": not self.is_cancelled}

    def _run_work(self) -> None:
        self.has_started = True
        with open_gpu_session() as gpu_session:
            self._work(self._context)
        view = self._context.view
        self._context.view = view | {"status": gpu_session.append_notice(view["status"])}


def stream_job(
    work: Callable[[JobContext], None], runtime: Runtime, client: ClientId = LOCAL_CLIENT
) -> Generator[View]:
    """Run `work` and yield its views; the last has `progress` None. Closing the generator cancels the job."""
    try:
        job = ReportingJob(work, runtime, client)
    except AvdemoError as error:
        yield create_error_view(error)
        return
    try:
        while (view := job.get_view())["progress"] is not None:
            yield view
            job.wait_until_done(POLL_INTERVAL_SECONDS)
        yield view
    finally:
        job.cancel()


def create_error_view(error: BaseException) -> View:
    return {"status": describe_error(error), "is_error": True, "progress": None}


def describe_error(error: BaseException) -> str:
    """Return a message for the user, without the details of an unexpected error."""
    if isinstance(error, JobCancelledError):
        return STOPPED_STATUS
    if isinstance(error, AvdemoError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The server ran out of memory; try a shorter or smaller clip."
    if is_disk_full(error):
        return DISK_FULL_MESSAGE
    return f"The job failed with an unexpected {type(error).__name__}; try again, or try another clip."


def _log_unexpected_error(future: Future[object]) -> None:
    error = future.exception()
    if error and not isinstance(error, JobCancelledError | AvdemoError | OSError | MemoryError):
        logger.error("A job failed with an unexpected error.", exc_info=error)
