from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest

from avdemo.ui.clients import LOCAL_CLIENT
from avdemo.ui.job_queue import JOB_QUEUE
from avdemo.ui.tab_jobs import TabJobs

TIMEOUT_SECONDS = 30


class JobBlocker:
    """Blocks a job, which stays cancellable, until `release_event` is set."""

    def __init__(self):
        self.blocked_event = Event()
        self.release_event = Event()

    def block_job(self, job):
        self.blocked_event.set()
        while not self.release_event.wait(0.005):
            job.update_view()

    def wait_until_blocked(self):
        assert self.blocked_event.wait(TIMEOUT_SECONDS)


@pytest.fixture
def blocker():
    blocker = JobBlocker()
    yield blocker
    blocker.release_event.set()
    wait_for_empty_queue()


@pytest.fixture
def tab_jobs(runtime):
    """A tab with the finished result "first"."""
    tab_jobs = TabJobs(SimpleNamespace(name=None), runtime, LOCAL_CLIENT)
    start_analysis(tab_jobs, "first")
    wait_for_empty_queue()
    return tab_jobs


def wait_for_empty_queue():
    JOB_QUEUE.submit(lambda: None).future.result(TIMEOUT_SECONDS)


def start_analysis(tab_jobs, name, blocker=None, force=False):
    def compute_result(job):
        tab_jobs.state.name = f"partial {name}"
        if blocker:
            blocker.block_job(job)
        tab_jobs.state.name = name
        job.update_view(status=name)

    return tab_jobs.start_analysis(compute_result, name, name, force)


def start_export(tab_jobs, blocker=None):
    def save_result(job, state):
        if blocker:
            blocker.block_job(job)
        job.update_view(status=f"Exported {state.name}")
        return [Path(state.name)]

    tab_jobs.start_export(save_result, None)


def get_final_downloads(tab_jobs):
    wait_for_empty_queue()
    groups = tab_jobs.get_view()["downloads"]
    return [(group["caption"], file["name"]) for group in groups for file in group["files"]]


def test_an_export_waits_for_the_running_job(tab_jobs, blocker):
    start_analysis(tab_jobs, "second", blocker)
    blocker.wait_until_blocked()
    start_export(tab_jobs)
    assert "starts when this job has finished" in tab_jobs.get_view()["downloads"][0]["caption"]
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("", "second")]


def test_an_export_during_a_queued_job_is_not_of_the_previous_clip(tab_jobs, runtime, blocker):
    TabJobs(None, runtime, LOCAL_CLIENT).start_job(blocker.block_job, {})
    start_analysis(tab_jobs, "second")
    start_export(tab_jobs)
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("", "second")]


def test_a_job_stopped_before_its_start_leaves_nothing_to_export(tab_jobs, runtime, blocker):
    TabJobs(None, runtime, LOCAL_CLIENT).start_job(blocker.block_job, {})
    start_analysis(tab_jobs, "second")
    tab_jobs.stop_jobs()
    start_export(tab_jobs)
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == []
    assert "nothing to export" in tab_jobs.get_view()["status"]


def test_an_export_of_a_replaced_job_writes_no_partial_result(tab_jobs, blocker):
    start_analysis(tab_jobs, "second", blocker)
    blocker.wait_until_blocked()
    start_export(tab_jobs)
    start_analysis(tab_jobs, "third")
    assert get_final_downloads(tab_jobs) == []
    assert "Nothing was exported" in tab_jobs.get_view()["downloads"][0]["caption"]


def test_a_stopped_job_says_that_its_result_is_incomplete(tab_jobs, blocker):
    start_analysis(tab_jobs, "second", blocker)
    blocker.wait_until_blocked()
    start_export(tab_jobs)
    tab_jobs.stop_jobs()
    assert get_final_downloads(tab_jobs) == []
    assert tab_jobs.get_view()["status"] == "Stopped. The result is incomplete."


@pytest.mark.parametrize("change", ["job", "edit"])
def test_an_export_survives_a_change_and_is_captioned_as_previous(tab_jobs, blocker, change):
    def rename_result(state):
        state.name = "second"
        return {"status": "second"}

    start_export(tab_jobs, blocker)
    blocker.wait_until_blocked()
    if change == "job":
        start_analysis(tab_jobs, "second")
    else:
        tab_jobs.apply_edit(rename_result)
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("Export of the previous result (first)", "first")]
    assert tab_jobs.get_view()["status"] == "second"


def test_a_second_press_of_export_neither_restarts_nor_repeats_it(tab_jobs, blocker):
    start_export(tab_jobs, blocker)
    start_export(tab_jobs, blocker)
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("", "first")]


def test_a_new_result_removes_the_finished_downloads(tab_jobs):
    start_export(tab_jobs)
    wait_for_empty_queue()
    start_analysis(tab_jobs, "second")
    assert get_final_downloads(tab_jobs) == []


def test_unchanged_inputs_rerun_only_when_forced(tab_jobs):
    assert not start_analysis(tab_jobs, "first")
    assert start_analysis(tab_jobs, "first", force=True)


def test_a_paused_analysis_reruns_and_a_stopped_one_does_not(tab_jobs, blocker):
    start_analysis(tab_jobs, "second", blocker)
    tab_jobs.pause_analysis()
    assert start_analysis(tab_jobs, "second", blocker)
    tab_jobs.stop_jobs()
    assert not start_analysis(tab_jobs, "second", blocker)


def test_pausing_leaves_a_training_and_its_export_running(tab_jobs, blocker):
    tab_jobs.start_job(blocker.block_job, {})
    start_export(tab_jobs)
    tab_jobs.pause_analysis()
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("", "first")]


def test_pausing_leaves_an_analysis_running_for_its_export(tab_jobs, blocker):
    start_analysis(tab_jobs, "second", blocker)
    start_export(tab_jobs)
    tab_jobs.pause_analysis()
    blocker.release_event.set()
    assert get_final_downloads(tab_jobs) == [("", "second")]
