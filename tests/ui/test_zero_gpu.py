"""The real encoders, on a Space under the stand-in for ZeroGPU."""

import json
import re
from contextlib import closing

import pytest
from gradio_client import handle_file
from playwright.sync_api import expect

from tests.ui.browser_actions import open_tab, select_example, wait_for_status
from tests.ui.concept_media import make_concept_video
from tests.ui.endpoint_actions import create_client

pytestmark = pytest.mark.slow

# By tab: its example's title and file, the In and Out points that keep the test short, and its status.
TAB_CASES = {
    "Locate": ("Dog and sheep", "dog-and-sheep.mp4", "", "2", "in view: dog"),
    "Moments": ("Medley", "medley.mp4", "", "3", "“a dog barks”"),
    "Foley": ("Three photos", "horse.jpg", "", "", "horse"),
    "Emotion": ("A laugh", "laugh.mp4", "5.5", "7.5", "[Hh]appiness"),
    "Match": ("Late sound", "late.mp4", "", "3", "belong"),
    "Cluster": ("Sampler", "sampler.mp4", "", "12", "clusters"),
    "360°": ("Meadow, 360°", "meadow-360.mp4", "", "2", "°"),
    "Curiosity": ("Three photos", "horse.jpg", "", "", "scores"),
}


@pytest.fixture(scope="module")
def client(real_server_url):
    with closing(create_client(real_server_url)) as client:
        yield client


def test_every_tab_analyzes_its_example_and_shows_its_model_card(real_page):
    for label, (title, file_name, start, end, expected_status) in TAB_CASES.items():
        select_example(real_page, title)
        expect(real_page.locator("#clip-card .name")).to_have_text(file_name)
        real_page.get_by_label("In", exact=True).fill(start)
        real_page.get_by_label("Out", exact=True).fill(end)
        real_page.keyboard.press("Enter")
        open_tab(real_page, label)
        wait_for_status(real_page, re.compile(expected_status))
        expect(real_page.locator(".status.error:visible")).to_have_count(0)
        real_page.get_by_role("button", name="How it works").click()
        expect(real_page.locator(".model-card:visible h3")).to_have_text(["Summary", "Results"])


def test_a_job_calls_the_gpu_once_and_a_cached_job_never(client, gpu_log, tmp_path):
    clip = handle_file(make_concept_video(tmp_path / "dog.mp4", "dog", 1))

    def count_gpu_calls(api_name, **arguments):
        previous_count = len(gpu_log.read_text().splitlines())
        client.predict(clip, **arguments, api_name=api_name)
        return len(gpu_log.read_text().splitlines()) - previous_count

    assert count_gpu_calls("/moments", query="a dog barks", reel=False) == 1
    assert count_gpu_calls("/moments", query="a sheep bleats", reel=False) == 0
    assert count_gpu_calls("/events") == 0
    assert count_gpu_calls("/localize", overlay=False) == 1
    assert count_gpu_calls("/localize", prompt="a dog", overlay=False) == 0
    assert count_gpu_calls("/match") == 1  # its sound classifier needs each audio window encoded separately
    assert count_gpu_calls("/match", offset=0.1) == 0


@pytest.mark.parametrize(
    ("limits", "concept", "expected_reason"),
    [
        ({"call_limit": 0}, "sheep", "You have exceeded your ZeroGPU runs limit. Subscribe."),
        ({"token_seconds": 0}, "horse", "Expired ZeroGPU proxy token."),
    ],
)
def test_a_refused_job_finishes_on_the_cpu_and_says_why(
    client, gpu_log, tmp_path, limits, concept, expected_reason
):
    clip = handle_file(make_concept_video(tmp_path / "clip.mp4", concept, 1))
    limits_path = gpu_log.with_suffix(".json")
    limits_path.write_text(json.dumps(limits))
    try:
        summary, _ = client.predict(clip, api_name="/events")
    finally:
        limits_path.unlink()
    assert summary["events"]
    assert summary["request"]["answer"].endswith(
        f"on the CPU, since the GPU was unavailable: {expected_reason}"
    )
