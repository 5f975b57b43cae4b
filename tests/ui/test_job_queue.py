from dataclasses import replace
from functools import partial
from threading import Event
from types import SimpleNamespace

import pytest

from avdemo.errors import AvdemoError
from avdemo.progress import check_cancelled
from avdemo.ui.clients import ClientId, find_forwarded_address, track_stream
from avdemo.ui.job_queue import TIME_SLICE_SECONDS, JobCancelledError, JobQueue, QueueFullError
from avdemo.ui.limits import SPACE_LIMITS

TIMEOUT_SECONDS = 30
CLIENT_A = ClientId("address-1", "a")
CLIENT_B = ClientId("address-2", "b")
CLIENT_B2 = ClientId("address-2", "b2")


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def queue(clock):
    limits = replace(SPACE_LIMITS, max_queued_jobs=8, max_jobs_per_address=4, max_jobs_per_session=3)
    queue = JobQueue(limits, lambda: clock.now)
    yield queue
    queue.cancel_all()


def start_blocking_job(queue, client):
    """Return a running job and the event that lets it finish."""
    start_event = Event()
    release_event = Event()

    def block_worker():
        start_event.set()
        while not release_event.wait(0.005):
            check_cancelled()

    job = queue.submit(block_worker, client)
    assert start_event.wait(TIMEOUT_SECONDS)
    return job, release_event


def test_jobs_rotate_over_addresses_then_sessions_in_the_reported_order(queue):
    _, release_event = start_blocking_job(queue, CLIENT_A)
    clients = {"a1": CLIENT_A, "a2": CLIENT_A, "b1": CLIENT_B, "b2": CLIENT_B, "c1": CLIENT_B2}
    run_order = []
    jobs = {name: queue.submit(partial(run_order.append, name), client) for name, client in clients.items()}
    positions = {name: job.get_position() for name, job in jobs.items()}
    release_event.set()
    for job in jobs.values():
        job.future.result(TIMEOUT_SECONDS)
    assert run_order == ["b1", "a1", "c1", "a2", "b2"]
    assert [positions[name] for name in run_order] == [1, 2, 3, 4, 5]


def test_a_session_at_its_quota_is_refused_and_others_are_not(queue):
    start_blocking_job(queue, CLIENT_A)
    queue.submit(int, CLIENT_A)
    queue.submit(int, CLIENT_A)
    with pytest.raises(QueueFullError, match="session already has 3 jobs"):
        queue.submit(int, CLIENT_A)
    assert queue.submit(int, CLIENT_B).get_position() == 1


def test_new_sessions_do_not_exceed_the_address_quota(queue):
    start_blocking_job(queue, CLIENT_A)
    for index in range(3):
        queue.submit(int, ClientId(CLIENT_A.address, str(index)))
    with pytest.raises(QueueFullError, match="address already has 4 jobs"):
        queue.submit(int, ClientId(CLIENT_A.address, "new"))


def test_a_full_queue_refuses_until_a_job_is_cancelled(queue):
    start_blocking_job(queue, CLIENT_A)
    jobs = [queue.submit(int, ClientId(str(index), "")) for index in range(7)]
    with pytest.raises(QueueFullError, match="queue of 8 jobs is full"):
        queue.submit(int, CLIENT_B)
    jobs[0].cancel()
    assert isinstance(jobs[0].future.exception(0), JobCancelledError)
    assert queue.submit(int, CLIENT_B).get_position() == 7


def test_running_and_waiting_jobs_of_a_disconnected_client_end(queue, clock):
    running_job, _ = start_blocking_job(queue, CLIENT_A)
    waiting_job = queue.submit(int, CLIENT_A)
    clock.now = SPACE_LIMITS.disconnect_timeout_seconds + 1
    assert isinstance(running_job.future.exception(TIMEOUT_SECONDS), JobCancelledError)
    assert isinstance(waiting_job.future.exception(TIMEOUT_SECONDS), JobCancelledError)


def test_a_job_survives_while_its_attached_client_is_connected(queue, clock):
    job, _ = start_blocking_job(queue, CLIENT_A)
    job.attach_client(CLIENT_B)
    with track_stream(CLIENT_B.session_hash):
        clock.now = SPACE_LIMITS.disconnect_timeout_seconds + 1
        assert not job.is_cancelled()


def test_a_job_past_its_time_limit_fails_with_the_limit(queue, clock):
    with track_stream(CLIENT_A.session_hash):
        job, _ = start_blocking_job(queue, CLIENT_A)
        clock.now = SPACE_LIMITS.job_timeout_seconds + 1
        with pytest.raises(AvdemoError, match="15 minutes"):
            job.future.result(TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", None),
        ("unknown, 10.0.0.1", None),
        ("1.2.3.4, 5.6.7.8, 10.0.0.1", "5.6.7.8"),
        ("::ffff:5.6.7.8", "5.6.7.8"),
        ("2a00:1:2:3:4:5:6:7", "2a00:1:2:3::/64"),
    ],
)
def test_the_forwarded_address_is_the_last_public_one(header, expected):
    assert find_forwarded_address(header) == expected


@pytest.fixture
def connected_clients():
    with track_stream(CLIENT_A.session_hash), track_stream(CLIENT_B.session_hash):
        yield


@pytest.mark.usefixtures("connected_clients")
@pytest.mark.parametrize(("client", "ordering_key"), [(CLIENT_B, None), (CLIENT_A, "another tab")])
def test_a_short_job_runs_while_a_long_one_is_suspended(queue, clock, client, ordering_key):
    long_job, release_event = start_blocking_job(queue, CLIENT_A)
    short_job = queue.submit(long_job.get_position, client, ordering_key)
    assert short_job.get_position() == 1
    clock.now = TIME_SLICE_SECONDS
    assert short_job.future.result(TIMEOUT_SECONDS) == 1
    assert not long_job.future.done()
    release_event.set()
    long_job.future.result(TIMEOUT_SECONDS)


@pytest.mark.usefixtures("connected_clients")
def test_jobs_with_one_ordering_key_never_interleave(queue, clock):
    long_job, release_event = start_blocking_job(queue, CLIENT_A)
    export_job = queue.submit(long_job.future.done, CLIENT_A)
    clock.now = TIME_SLICE_SECONDS
    queue.submit(int, CLIENT_B).future.result(TIMEOUT_SECONDS)
    release_event.set()
    assert export_job.future.result(TIMEOUT_SECONDS) is True


@pytest.mark.usefixtures("connected_clients")
def test_a_suspended_job_can_be_cancelled(queue, clock):
    long_job, _ = start_blocking_job(queue, CLIENT_A)
    clock.now = TIME_SLICE_SECONDS
    other_job, _ = start_blocking_job(queue, CLIENT_B)
    long_job.cancel()
    assert isinstance(long_job.future.exception(TIMEOUT_SECONDS), JobCancelledError)
    assert other_job.get_position() == 0
    assert not other_job.future.done()


@pytest.mark.usefixtures("connected_clients")
def test_suspension_is_bounded_and_does_not_count_towards_the_time_limit(queue, clock):
    long_job, release_long_job = start_blocking_job(queue, CLIENT_A)
    clock.now = TIME_SLICE_SECONDS
    other_job, release_other_job = start_blocking_job(queue, CLIENT_B)
    waiting_job = queue.submit(int, CLIENT_B)
    clock.now = SPACE_LIMITS.job_timeout_seconds + 1
    release_other_job.set()
    other_job.future.result(TIMEOUT_SECONDS)
    assert (waiting_job.get_position(), long_job.get_position()) == (1, 0)
    long_job.check_cancelled()
    release_long_job.set()
    long_job.future.result(TIMEOUT_SECONDS)
