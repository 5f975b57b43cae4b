"""Runs the app in a subprocess. As a script, it serves the app on the fake or the real encoders."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
STARTUP_TIMEOUT_SECONDS = 600  # the real encoders may have to be downloaded
SPACE_VARIABLES = {"SPACE_ID": "owner/avdemo"}


@contextmanager
def run_server(directory, *arguments, **variables):
    """Run `python *arguments` without ffmpeg on PATH, and yield its URL. Its log must have no traceback."""
    log_path = directory / "server.log"
    variables = {"PATH": directory, "PYTHONPATH": REPOSITORY_DIRECTORY} | variables
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-u", *map(str, arguments)]
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            command, env=environment, cwd=directory, stdout=log, stderr=log, process_group=0
        ) as process,
    ):
        try:
            yield wait_for_url(process, log_path)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in log_path.read_text(), log_path.read_text()


def wait_for_url(process, log_path):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not (match := re.search(r"http://127\.0\.0\.1:\d+", log_path.read_text())):
        assert process.poll() is None, log_path.read_text()
        assert time.monotonic() < deadline, log_path.read_text()
        time.sleep(0.05)
    return match[0]


def serve_app(fake_weights_directory=None):
    """AVDEMO_TEST_TABS, such as "Match,Cluster", restricts the page to those tabs."""
    from avdemo.settings import Settings
    from avdemo.ui.app import TAB_BUILDERS
    from avdemo.ui.server import serve
    from tests.fakes import create_fake_runtime

    runtime = None
    if fake_weights_directory:
        runtime = create_fake_runtime(Settings.from_environment().cache_directory, fake_weights_directory)
    tab_names = os.environ.get("AVDEMO_TEST_TABS", ",".join(TAB_BUILDERS)).split(",")
    serve(open_browser=False, runtime=runtime, tab_names=tab_names)


if __name__ == "__main__":
    serve_app(*map(Path, sys.argv[1:]))
