import pytest

from avdemo.progress import cancellation_scope, check_cancelled


def test_a_check_that_calls_check_cancelled_runs_once_per_outer_call():
    call_count = 0

    def count_call():
        nonlocal call_count
        call_count += 1
        check_cancelled()

    with cancellation_scope(count_call):
        check_cancelled()
        check_cancelled()
    assert call_count == 2


def test_a_check_stays_installed_after_it_raises():
    def cancel_work():
        raise InterruptedError

    with cancellation_scope(cancel_work):
        for _ in range(2):
            with pytest.raises(InterruptedError):
                check_cancelled()
