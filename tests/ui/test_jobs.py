import errno
import time
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from unittest.mock import Mock

import numpy as np
import pytest

import avdemo
from avdemo.models.base import WINDOW_SAMPLES, ImageOutput
from avdemo.ui import jobs
from avdemo.ui.clients import LOCAL_CLIENT
from avdemo.ui.examples import EXAMPLES_DIRECTORY
from avdemo.ui.job_queue import JOB_QUEUE


def run_forever(context):
    while True:
        context.update_view(status="Working")
        time.sleep(0.005)


def get_final_view(work, runtime):
    return list(jobs.stream_job(work, runtime))[-1]


def test_closing_a_stream_frees_the_worker(runtime):
    views = jobs.stream_job(run_forever, runtime)
    next(views)
    views.close()
    assert JOB_QUEUE.submit(lambda: "free").future.result(timeout=30) == "free"


def test_a_waiting_job_shows_its_position_and_is_cancelled_without_running(runtime):
    first_job = jobs.ReportingJob(run_forever, runtime, LOCAL_CLIENT)
    second_job = jobs.ReportingJob(run_forever, runtime, LOCAL_CLIENT)
    waiting_status = second_job.get_view()["status"]
    second_job.cancel()
    first_job.cancel()
    assert waiting_status == "Waiting for 1 other job"
    assert second_job.get_view()["status"] == "Stopped."
    assert not second_job.has_started


def test_a_full_queue_ends_the_stream_with_an_error(runtime, monkeypatch):
    monkeypatch.setattr(JOB_QUEUE, "limits", replace(JOB_QUEUE.limits, max_queued_jobs=0))
    assert "is full" in get_final_view(run_forever, runtime)["status"]


def run_cancelled_job(compute, runtime):
    """Call `compute` in a job that is cancelled just before, and return the job's final status."""
    submitted_jobs = SimpleQueue()

    def cancel_and_compute(context):
        submitted_jobs.get().cancel()
        compute()

    job = jobs.ReportingJob(cancel_and_compute, runtime, LOCAL_CLIENT)
    submitted_jobs.put(job)
    job.wait_until_done(300)
    return job.get_view()["status"]


def test_decoding_is_cancelled_although_it_reports_no_progress(runtime):
    clip = avdemo.load(EXAMPLES_DIRECTORY / "talker.mp4")
    assert run_cancelled_job(clip.sound, runtime) == "Stopped."


@pytest.mark.slow
def test_encoding_is_cancelled_although_it_reports_no_progress(real_runtime):
    encoders = real_runtime.encoders
    encode_image = partial(
        encoders.image.encode_images, np.zeros((1, 32, 32, 3), np.uint8), ImageOutput.pooled
    )
    encode_audio = partial(encoders.audio.encode_windows, np.zeros((1, WINDOW_SAMPLES), np.float32))
    assert run_cancelled_job(encode_image, real_runtime) == "Stopped."
    assert run_cancelled_job(encode_audio, real_runtime) == "Stopped."


def test_a_stage_estimates_the_remaining_time(runtime, monkeypatch):
    now = 100
    monkeypatch.setattr(jobs.time, "monotonic", lambda: now)
    context = jobs.JobContext(runtime)
    report_progress = context.start_stage("Looking")
    now = 130
    report_progress(0.25)
    assert context.view["status"] == "Looking: about 1:30 left"


def test_a_full_disk_is_named(runtime):
    view = get_final_view(Mock(side_effect=OSError(errno.ENOSPC, "/private/path")), runtime)
    assert "disk is full" in view["status"]


def test_an_unexpected_error_is_logged_and_not_displayed(runtime, caplog):
    view = get_final_view(Mock(side_effect=KeyError("secret")), runtime)
    JOB_QUEUE.submit(lambda: None).future.result(timeout=30)  # the worker logs before its next job
    assert view["is_error"]
    assert "secret" not in view["status"]
    assert "secret" in caplog.text
