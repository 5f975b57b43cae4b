"""Two results side by side, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

import avdemo
from tests.ui.browser_actions import select_example, upload_files, wait_for_status
from tests.ui.concept_media import make_concept_video

pytestmark = pytest.mark.slow

MAX_ALPHA_SCRIPT = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .reduce((maximum, value, index) => (index % 4 === 3 ? Math.max(maximum, value) : maximum), 0)"""


def test_locate_compares_a_method_with_its_baseline_in_step_and_exports_both(page, tmp_path):
    upload_files(page, make_concept_video(tmp_path / "dog.mp4", "dog", 4))
    expect(page.locator("#clip-card .name")).to_have_text("dog.mp4")
    wait_for_status(page, "in view: dog.")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".caption")).to_have_text(["Method: Hear The Flow", "Method: LVS (no flow)"])
    expect(page.locator(".method-label")).to_contain_text(["Hear The Flow", "LVS"])
    expect(page.locator(".status.busy")).to_have_count(0)

    videos = page.locator(".player video")
    page.locator(".pinned-host .timeline").click()
    page.wait_for_function(
        "([left, right]) => left.currentTime > 1 && Math.abs(left.currentTime - right.currentTime) < 0.01",
        arg=videos.element_handles(),
    )
    assert videos.evaluate_all("videos => videos.map(video => video.muted)") == [True, False]
    page.get_by_role("button", name="Listen").first.click()
    assert videos.evaluate_all("videos => videos.map(video => video.muted)") == [False, True]

    current_overlay = page.locator(".player .overlay").last
    page.get_by_role("button", name="Difference").click()
    assert current_overlay.evaluate(MAX_ALPHA_SCRIPT) < 255
    page.get_by_label("Prompt").fill("a sheep <b>")
    page.keyboard.press("Enter")
    expect(page.locator(".caption").last).to_contain_text("Prompt: a sheep <b>")
    page.wait_for_function(
        f"canvas => ({MAX_ALPHA_SCRIPT})(canvas) === 255", arg=current_overlay.element_handle()
    )

    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="comparison.mp4").click()
    clip = avdemo.load(download.value.path())
    source = avdemo.load(tmp_path / "dog.mp4")
    assert (clip.width, clip.height, clip.has_audio) == (2 * source.width, source.height, True)
    left, right = np.split(next(clip.frames(start=2)).pixels.astype(int), 2, axis=1)
    assert np.abs(left - right).mean() > 1

    page.reload()
    expect(page.locator(".caption").first).to_contain_text("Hear The Flow")
    select_example(page, "Talking")
    expect(page.get_by_role("group", name="Comparison")).to_be_hidden()
