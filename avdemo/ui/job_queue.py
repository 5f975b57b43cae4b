"""The job queue: one running job, a quota for each client, round-robin between clients, and preemption."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count
from threading import Event, RLock

from avdemo.errors import AvdemoError
from avdemo.progress import cancellation_scope
from avdemo.ui.clients import LOCAL_CLIENT, ClientId, is_connected
from avdemo.ui.limits import LIMITS, MINUTE, Limits

TIME_SLICE_SECONDS = 10  # after which a running job is suspended for one that has not started
MAX_SUSPENSION_SECONDS = 30  # after which a suspended job is the next to run, so that it cannot starve
MAX_STARTED_JOBS = 3  # a suspended job keeps its memory
CANCELLATION_POLL_SECONDS = 0.2  # of a suspended job

# Maps an address or a client to the sequence number at which it arrived or last finished a job.
type RoundRobinOrder = dict[str | ClientId, int]


class QueueFullError(AvdemoError):
    """The queue, or the client's quota of it, is full."""


class JobCancelledError(Exception):
    """The job was cancelled, or its client has been disconnected for too long."""


class Job:
    """A submitted function. `future` gets its result, its exception or JobCancelledError."""

    def __init__(
        self, queue: "JobQueue", client: ClientId, function: Callable[[], object], ordering_key: Hashable
    ) -> None:
        self.client = client
        self.ordering_key = (client, ordering_key)
        self.switch_time = queue.clock()  # when it was last resumed or suspended
        self.future = Future[object]()
        self._queue = queue
        self._function = function
        self._context = copy_context()  # ZeroGPU reads the user's token from it
        self._attached_client = client
        self._last_connected_time = queue.clock()
        self._run_seconds = 0.0  # before `switch_time`
        self._resume_event = Event()
        self._is_cancelled = False

    def get_position(self) -> int:
        """Return the number of jobs that run before this one: 0 while it runs."""
        return self._queue.get_position(self)

    def cancel(self) -> None:
        """Remove a waiting job now; a running job stops at its next cancellation check."""
        self._is_cancelled = True
        self._queue.remove_cancelled_jobs()

    def attach_client(self, client: ClientId) -> None:
        """Keep the job alive while `client` is connected, for example after a page reload."""
        self._attached_client = client

    def is_cancelled(self) -> bool:
        """Return whether the job was cancelled, or abandoned for `disconnect_timeout_seconds`."""
        now = self._queue.clock()
        if is_connected(self._attached_client):
            self._last_connected_time = now
        elif now - self._last_connected_time > self._queue.limits.disconnect_timeout_seconds:
            self._is_cancelled = True
        return self._is_cancelled

    def check_cancelled(self) -> None:
        """Raise JobCancelledError if the job is cancelled, or AvdemoError if it is past its time limit.

        It blocks while the job is suspended.
        """
        self._queue.suspend_if_due(self)
        while not (self.is_cancelled() or self._resume_event.wait(CANCELLATION_POLL_SECONDS)):
            pass
        if self._is_cancelled:
            raise JobCancelledError
        timeout_seconds = self._queue.limits.job_timeout_seconds
        if self._run_seconds + self._queue.clock() - self.switch_time > timeout_seconds:
            minutes = timeout_seconds // MINUTE
            raise AvdemoError(f"A job may take {minutes} minutes on this server; try a shorter part.")

    def resume(self) -> None:
        self.switch_time = self._queue.clock()
        self._resume_event.set()

    def suspend(self) -> None:
        """Make each of the job's threads block at its next cancellation check."""
        now = self._queue.clock()
        self._run_seconds += now - self.switch_time
        self.switch_time = now
        self._resume_event.clear()

    def run_function(self) -> object:
        """Call the function in the submitter's context, with this job's cancellation check installed."""
        return self._context.run(self._run_with_checks)

    def _run_with_checks(self) -> object:
        with cancellation_scope(self.check_cancelled):
            self.check_cancelled()
            return self._function()


class JobQueue:
    """Runs one job at a time, because two concurrent jobs would each run at less than half speed.

    The queue rotates over addresses, and within an address over sessions, so that opening more
    sessions gains nothing against other addresses. A job that has run for TIME_SLICE_SECONDS is suspended
    while a new one runs, so a short job does not wait for a long one.
    """

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self.clock = clock
        self._executor = ThreadPoolExecutor(MAX_STARTED_JOBS, "avdemo")
        self._lock = RLock()
        self._waiting_jobs: list[Job] = []
        self._suspended_jobs: list[Job] = []
        self._running_job: Job | None = None
        self._order: RoundRobinOrder = {}
        self._sequence = count()

    def submit(
        self, function: Callable[[], object], client: ClientId = LOCAL_CLIENT, ordering_key: Hashable = None
    ) -> Job:
        """Queue `function`. A client's jobs with one `ordering_key` run in order, and never interleave.

        Raises:
            QueueFullError: The queue or the client's quota is full.
        """
        self.remove_cancelled_jobs()
        with self._lock:
            self.check_capacity(client)
            job = Job(self, client, function, ordering_key)
            self._waiting_jobs.append(job)
            self._order.setdefault(client.address, next(self._sequence))
            self._order.setdefault(client, next(self._sequence))
            self._dispatch_job()
        return job

    def get_position(self, job: Job) -> int:
        """Return the number of jobs that run before `job`, unless another client arrives."""
        self.remove_cancelled_jobs()
        with self._lock:
            if job not in self._waiting_jobs:
                return int(job in self._suspended_jobs)
            order = self._order.copy()
            remaining_jobs = [other for other in self._get_jobs() if other not in self._suspended_jobs]
            next_job = self._running_job or _select_next_job(remaining_jobs, order)
            position = 0
            while next_job is not job:
                position += 1
                remaining_jobs.remove(next_job)
                _move_to_back(order, next_job.client, next(self._sequence))
                next_job = _select_next_job(remaining_jobs, order)
            return position

    def suspend_if_due(self, job: Job) -> None:
        """Suspend `job` if it has used its time slice and another job can start."""
        with self._lock:
            is_due = job is self._running_job and self.clock() - job.switch_time >= TIME_SLICE_SECONDS
            if is_due and (startable_jobs := self._list_startable_jobs()):
                job.suspend()
                self._suspended_jobs.append(job)
                _move_to_back(self._order, job.client, next(self._sequence))
                self._start_job(_select_next_job(startable_jobs, self._order))

    def remove_cancelled_jobs(self) -> None:
        """End the waiting jobs that are cancelled or abandoned."""
        with self._lock:
            cancelled_jobs = [job for job in self._waiting_jobs if job.is_cancelled()]
            self._waiting_jobs = [job for job in self._waiting_jobs if job not in cancelled_jobs]
            self._remove_idle_clients()
        for job in cancelled_jobs:  # outside the lock, because this calls the future's callbacks
            job.future.set_exception(JobCancelledError())

    def cancel_all(self) -> None:
        """Cancel every job. The interpreter waits for the running one before it exits."""
        with self._lock:
            jobs = self._get_jobs()
        for job in reversed(jobs):
            job.cancel()

    def _get_started_jobs(self) -> list[Job]:
        return [job for job in (self._running_job, *self._suspended_jobs) if job]

    def _get_jobs(self) -> list[Job]:
        return self._get_started_jobs() + self._waiting_jobs

    def check_capacity(self, client: ClientId) -> None:
        """Raise QueueFullError if `submit` would refuse a job from `client`."""
        with self._lock:
            clients = [job.client for job in self._get_jobs() if not job.is_cancelled()]
        addresses = [other.address for other in clients]
        limits = self.limits
        if clients.count(client) >= limits.max_jobs_per_session:
            raise QueueFullError(
                f"This session already has {limits.max_jobs_per_session} jobs in the queue, which is the "
                "limit; wait for one to finish, or stop one."
            )
        if addresses.count(client.address) >= limits.max_jobs_per_address:
            raise QueueFullError(
                f"This network address already has {limits.max_jobs_per_address} jobs in the queue, which "
                "is the limit; try again in a minute."
            )
        if len(clients) >= limits.max_queued_jobs:
            raise QueueFullError(
                f"The server is busy: its queue of {limits.max_queued_jobs} jobs is full; "
                "try again in a minute."
            )

    def _remove_idle_clients(self) -> None:
        active_keys = {key for job in self._get_jobs() for key in (job.client.address, job.client)}
        self._order = {key: number for key, number in self._order.items() if key in active_keys}

    def _list_startable_jobs(self) -> list[Job]:
        started_keys = [job.ordering_key for job in self._get_started_jobs()]
        if len(started_keys) == MAX_STARTED_JOBS:
            return []
        return [job for job in self._waiting_jobs if job.ordering_key not in started_keys]

    def _dispatch_job(self) -> None:
        """If no job is running, start a waiting one or resume the one that was suspended first."""
        if self._running_job:
            return
        startable_jobs = self._list_startable_jobs()
        is_overdue = any(
            self.clock() - job.switch_time >= MAX_SUSPENSION_SECONDS for job in self._suspended_jobs
        )
        if startable_jobs and not is_overdue:
            self._start_job(_select_next_job(startable_jobs, self._order))
        elif self._suspended_jobs:
            self._running_job = self._suspended_jobs.pop(0)
            self._running_job.resume()

    def _start_job(self, job: Job) -> None:
        self._waiting_jobs.remove(job)
        self._running_job = job
        job.resume()
        self._executor.submit(self._run_job, job)

    def _run_job(self, job: Job) -> None:
        try:
            complete_future = partial(job.future.set_result, job.run_function())
        except BaseException as error:
            complete_future = partial(job.future.set_exception, error)
        with self._lock:
            if job is self._running_job:
                self._running_job = None
            else:
                self._suspended_jobs.remove(job)
            _move_to_back(self._order, job.client, next(self._sequence))
            self._remove_idle_clients()
            # Within the lock, so that the next job finds this one done, and a submitter its quota free.
            complete_future()
            self._dispatch_job()


def _select_next_job(jobs: list[Job], order: RoundRobinOrder) -> Job:
    return min(jobs, key=lambda job: (order[job.client.address], order[job.client]))


def _move_to_back(order: RoundRobinOrder, client: ClientId, sequence_number: int) -> None:
    order[client.address] = sequence_number
    order[client] = sequence_number


JOB_QUEUE = JobQueue(LIMITS)
