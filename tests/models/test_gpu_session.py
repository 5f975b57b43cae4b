"""Leases, on an executor that runs in a thread. tests/ui/test_zero_gpu.py has one that forks."""

import pytest

from avdemo.models import gpu_lease
from avdemo.models.device import CPU, DeviceContext
from avdemo.models.gpu_session import MAX_LEASES, open_gpu_session


class RecordingExecutor:
    def __init__(self, call_limit=100):
        self.call_limit = call_limit
        self.durations = []
        self.active_count = 0

    def __call__(self, function):
        def run_function(duration_seconds, address):
            if len(self.durations) >= self.call_limit:
                raise PermissionError("You have exceeded your runs limit.")
            self.durations.append(duration_seconds)
            self.active_count += 1
            try:
                function(duration_seconds, address)
            finally:
                self.active_count -= 1

        return run_function


def register_device_query(executor):
    return DeviceContext(executor=executor).register_function(lambda placement: placement.device.type)


@pytest.mark.parametrize(("media_seconds", "expected_duration"), [(0, 15), (10, 18), (600, 60)])
def test_a_job_has_one_lease_that_fits_its_clip_and_ends_with_it(media_seconds, expected_duration):
    executor = RecordingExecutor()
    get_device_type = register_device_query(executor)
    with open_gpu_session() as session:
        session.expect_media(media_seconds)
        assert [get_device_type() for _ in range(50)] == ["cuda"] * 50
    assert (executor.durations, executor.active_count) == ([expected_duration], 0)


def test_a_job_without_encoder_calls_and_local_work_need_no_lease():
    executor = RecordingExecutor()
    with open_gpu_session():
        assert DeviceContext(executor=executor).run_locally(lambda placement: placement.device) == CPU
    assert executor.durations == []


def test_a_call_outside_a_job_returns_its_lease():
    executor = RecordingExecutor()
    assert register_device_query(executor)() == "cuda"
    assert executor.active_count == 0


def test_expired_leases_are_renewed_for_longer_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(gpu_lease, "EXPIRY_MARGIN_SECONDS", 60)
    executor = RecordingExecutor()
    with open_gpu_session() as session:
        assert register_device_query(executor)() == "cpu"
    assert executor.durations == [15, 30, 60, 60]
    assert f"{MAX_LEASES} times" in session.failure


def test_a_request_that_meets_an_expired_lease_is_answered_by_the_next(monkeypatch):
    monkeypatch.setattr(gpu_lease, "EXPIRY_MARGIN_SECONDS", 15)
    executor = RecordingExecutor()
    with open_gpu_session():
        assert register_device_query(executor)() == "cuda"
    assert executor.durations == [15, 30]


def test_a_refused_job_runs_on_the_cpu_with_the_reason():
    get_device_type = register_device_query(RecordingExecutor(call_limit=0))
    with open_gpu_session() as session:
        assert [get_device_type(), get_device_type()] == ["cpu", "cpu"]
    assert session.failure == "You have exceeded your runs limit"


def test_an_error_in_the_executor_is_retried_on_the_cpu():
    def fail_on_gpu(placement):
        if placement.device != CPU:
            raise RuntimeError("CUDA error")
        return placement.precision

    with open_gpu_session() as session:
        assert DeviceContext(executor=RecordingExecutor()).register_function(fail_on_gpu)() == "float32"
    assert session.failure == "CUDA error"
