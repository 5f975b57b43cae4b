import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.ui import server_process
from tests.ui.browser_actions import TIMEOUT_MILLISECONDS, open_page
from tests.ui.server_process import REPOSITORY_DIRECTORY, SPACE_VARIABLES, run_server

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="session")
def server_url(tmp_path_factory, cache_directory, fake_weights_directory):
    """The app on the fake encoders, with the limits of a Space."""
    directory = tmp_path_factory.mktemp("server")
    arguments = "-m", server_process.__name__, fake_weights_directory
    with run_server(directory, *arguments, **SPACE_VARIABLES) as url:
        yield url


@pytest.fixture(scope="session")
def gpu_log(tmp_path_factory):
    """The file in which the ZeroGPU stand-in writes a line for each call."""
    path = tmp_path_factory.mktemp("real-server") / "gpu.log"
    path.touch()
    return path


@pytest.fixture(scope="session")
def real_server_url(gpu_log, real_runtime):
    """The app on the real encoders, as a Space on ZeroGPU. `real_runtime` adds the `model` marker."""
    python_path = [Path(__file__).with_name("stand_in"), REPOSITORY_DIRECTORY]
    with run_server(
        gpu_log.parent,
        "-m",
        server_process.__name__,
        **SPACE_VARIABLES,
        SPACES_ZERO_GPU="true",
        AVDEMO_DEVICE="cpu",
        PYTHONPATH=os.pathsep.join(map(str, python_path)),
        STAND_IN_LOG=gpu_log,
    ) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, server_url):
    """A new session on the fake encoders, once the first tab has finished its example."""
    with open_page(browser, server_url) as page:
        yield page


@pytest.fixture
def real_page(browser, real_server_url):
    """A new session on the real encoders. Nothing is encoded until the test selects a clip."""
    with open_page(browser, real_server_url, lost_selection_name="clip.mp4") as page:
        yield page
