import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE, synthesize_impact_clip
from tests.ui.browser_actions import (
    download_export,
    get_video_property,
    open_tab,
    upload_files,
    wait_for_status,
    wait_for_video,
)
from tests.ui.concept_media import make_concept_video
from tests.ui.contrast import find_low_contrast_text

CONCEPT_BY_FILE = {
    "animals/<b>dog.mp4": "dog",
    "animals/sheep.mp4": "sheep",
    "other/piano.mp4": "piano",
    "other/rain.mp4": "rain",
}


@pytest.fixture
def late_path(tmp_path):
    """A bouncing block whose impact sounds are 0.6 s late."""
    frames, waveform = synthesize_impact_clip(7, seed=1)
    return make_video(
        tmp_path / "impacts.mp4", frames[15:165], 25, waveform[: 6 * MEDIA_SAMPLE_RATE], MEDIA_SAMPLE_RATE
    )


@pytest.fixture
def clip_directory(tmp_path):
    directory = tmp_path / "trip"
    for file_name, concept in CONCEPT_BY_FILE.items():
        make_concept_video(directory / file_name, concept, 2)
    (directory / "broken.mp4").write_text("not a video")
    (directory / "notes.txt").write_text("not a media file")
    return directory


def get_lag_slider(page):
    return page.get_by_label("Lag to correct by").locator("visible=true")


def check_presenter_keys(page):
    """The focused control gets the arrow keys, and badges show the take and muting."""
    page.get_by_role("button", name="Present", exact=True).click()
    slider = get_lag_slider(page)
    expected_lag = float(slider.get_attribute("aria-valuenow")) + 0.04
    slider.press("ArrowRight")
    assert float(slider.get_attribute("aria-valuenow")) == pytest.approx(expected_lag)
    assert get_video_property(page, "currentTime") < 0.01
    badges = page.locator(".controls button:visible")
    expect(badges).to_have_text([f"{expected_lag:.2f} s earlier"])
    page.keyboard.press("t")
    expect(badges).to_have_text(["As it is"])
    page.keyboard.press("m")
    expect(badges).to_have_text(["As it is", "Mute"])
    page.keyboard.press("m")
    expect(badges).to_have_text(["As it is"])
    page.keyboard.press("Escape")


def test_selected_lag_is_played_and_exported(page, late_path):
    upload_files(page, late_path)
    expect(page.locator("#clip-card .name")).to_have_text("impacts.mp4")
    open_tab(page, "Match")
    wait_for_status(page, re.compile(r"The sound is 0\.[56]\d s late"))
    expect(page.locator(".prediction:visible h3")).to_have_text("It belongs")
    check_presenter_keys(page)

    slider = get_lag_slider(page)
    fraction = 0.5 + 0.5 / float(slider.get_attribute("aria-valuemax"))  # of the width, for a lag of 1 s
    slider.click(position={"x": fraction * slider.bounding_box()["width"], "y": 30})
    expect(
        page.get_by_role("button", name=re.compile(r"^(1\.0|0\.9)\d s earlier"), pressed=True)
    ).to_be_visible()
    page.locator(".play:visible").click()
    wait_for_video(
        page, "!video.paused && Math.abs(video.nextElementSibling.currentTime - video.currentTime - 1) < .2"
    )
    assert get_video_property(page, "muted")
    page.get_by_role("button", name="Export").click()
    summary = json.loads(download_export(page, "result.json").read_text())
    assert summary["settings"]["corrected_by"] == pytest.approx(1, abs=0.03)
    assert "corrected.mp4" in summary["files"]


def test_best_candidate_is_played_and_exported_only_on_request(page, tmp_path):
    frames, waveform = synthesize_impact_clip(4, seed=1)
    path = make_video(
        tmp_path / "short.mp4",
        frames[15:77],
        25,
        waveform[: round(2.48 * MEDIA_SAMPLE_RATE)],
        MEDIA_SAMPLE_RATE,
    )
    upload_files(page, path)
    expect(page.locator("#clip-card .name")).to_have_text("short.mp4")
    open_tab(page, "Match")
    wait_for_status(page, re.compile(r"best candidate is 0\.[56]\d s late, with \d+% confidence"))
    page.get_by_role("button", name="Export").click()
    assert "corrected.mp4" not in json.loads(download_export(page, "result.json").read_text())["files"]

    page.get_by_role("button", name=re.compile(r"^Try 0\.[56]\d s earlier")).click()
    wait_for_video(
        page, "!video.paused && Math.abs(video.nextElementSibling.currentTime - video.currentTime - .6) < .2"
    )
    page.get_by_role("button", name="Export").click()
    download_export(page, "corrected.mp4")
    summary = json.loads(download_export(page, "result.json").read_text())
    assert summary["settings"]["corrected_by"] == summary["likeliest_offset"]


def test_several_clips_give_a_matrix_whose_cells_are_checked(page, clip_directory):
    page.evaluate("document.body.classList.add('dark')")
    upload_files(page, *sorted(clip_directory.rglob("*.mp4")))
    expect(page.locator("#clip-card .name")).to_contain_text("dog.mp4")
    open_tab(page, "Match")
    wait_for_status(page, re.compile("4 sounds against 4 pictures.*Skipped: broken.mp4"))
    page.get_by_label("Rank the pictures for the sound of rain.mp4").click()
    expect(page.locator(".match-matrix .column").first).to_have_text(re.compile("rain"))
    cell = page.get_by_title("The sound of rain.mp4 with the picture of sheep.mp4")
    cell.press("Enter")
    wait_for_status(page, "The sound is from rain.mp4, and the picture from sheep.mp4")
    expect(cell).to_be_focused()
    assert find_low_contrast_text(page) == []

    page.locator("#directory-input input").set_input_files(clip_directory)
    expect(page.locator(".match-matrix .row", has_text="other/rain.mp4")).to_be_visible()
    wait_for_status(page, "4 sounds against 4 pictures")
    page.get_by_role("button", name="Export").click()
    _, *rows = csv.reader(download_export(page, "matrix.csv").read_text("utf-8-sig").splitlines())
    assert {row[0] for row in rows} == set(CONCEPT_BY_FILE)
