"""Calls to a test server's endpoints."""

import time
from contextlib import closing, contextmanager

from gradio_client import Client

TIMEOUT_SECONDS = 120


def create_client(server_url, download_directory=False):
    return Client(server_url, verbose=False, analytics_enabled=False, download_files=download_directory)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def submit_long_job(client):
    """Submit a training that lasts for minutes unless it is cancelled."""
    return client.submit("qbert", "she", 500_000, api_name="/explore")


def has_started(job):
    return any(not result["status"].startswith(("Waiting", "Starting")) for result, _ in job.outputs())


@contextmanager
def occupy_worker(server_url):
    """Run another client's job during the block, so that every later job waits."""
    with closing(create_client(server_url)) as client:
        job = submit_long_job(client)
        try:
            wait_until(lambda: has_started(job))
            yield
        finally:
            job.cancel()
