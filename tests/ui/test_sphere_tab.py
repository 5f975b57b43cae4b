import csv
import json
import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.ambisonic_fixtures import (
    ROTATION_DEGREES,
    VISIBLE_AZIMUTHS,
    compute_angle_error,
    draw_concept_panorama,
    encode_concept,
)
from tests.fakes import CONCEPTS
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE
from tests.ui.browser_actions import download_export, open_tab, select_example, upload_files, wait_for_status
from tests.ui.contrast import find_low_contrast_text

# Connects an AnalyserNode in parallel with the audio destination.
TAP_AUDIO_OUTPUT = """() => {
  const connect = AudioNode.prototype.connect;
  AudioNode.prototype.connect = function (destination, ...rest) {
    if (destination instanceof AudioDestinationNode)
      connect.call(this, (window.analyser = new AnalyserNode(this.context, { fftSize: 32768 })));
    return connect.call(this, destination, ...rest);
  };
}"""
# Measures 4.15 to 4.85 s, while only the dog is audible. Under load, playback or polling can be
# late, so that the analyser holds another interval; the measurement is then retried.
MEASURE_LOUDNESS = """async (video) => {
  const audio = video.nextElementSibling;
  const waitUntil = async (predicate) => {
    while (!predicate()) await new Promise((resolve) => setTimeout(resolve, 5));
  };
  for (let attempt = 0; attempt < 20; attempt++) {
    video.currentTime = 3.6;
    await video.play();
    await waitUntil(() => video.ended || !(audio.seeking || audio.paused || audio.currentTime > 4.85));
    const startTime = audio.currentTime;
    await waitUntil(() => video.ended || audio.currentTime > 4.85);
    const samples = new Float32Array(32768);
    analyser.getFloatTimeDomainData(samples);
    if (startTime < 4.1 && audio.currentTime < 4.92) return Math.hypot(...samples);
  }
  throw new Error("Playback missed the measured interval in 20 attempts.");
}"""


@pytest.fixture
def scene_path(tmp_path):
    """2 s of speech and then 4 s of the dog, with the sound field rotated by ROTATION_DEGREES."""
    sound_field = np.hstack(
        [encode_concept("speech", 2, ROTATION_DEGREES), encode_concept("dog", 4, ROTATION_DEGREES)]
    )
    return make_video(
        tmp_path / "scene.mp4", [draw_concept_panorama()] * 30, 5, sound_field, MEDIA_SAMPLE_RATE
    )


def click_direction(page, azimuth, elevation):
    overlay = page.locator(".overlay:visible")
    box = overlay.bounding_box()
    overlay.click(
        position={"x": box["width"] * (180 - azimuth) / 360, "y": box["height"] * (90 - elevation) / 180}
    )


def measure_loudness(page):
    return page.locator(".video-frame video:visible").evaluate(MEASURE_LOUDNESS)


def read_view_center_color(page):
    screenshot = page.locator(".perspective-view:visible").screenshot()
    pixels = cv2.imdecode(np.frombuffer(screenshot, np.uint8), cv2.IMREAD_COLOR_RGB)
    return pixels[pixels.shape[0] // 2, pixels.shape[1] // 2].tolist()


def read_marker_azimuth(page, source_name):
    marker_box = page.locator(".source-markers button:visible", has_text=source_name).bounding_box()
    overlay_box = page.locator(".overlay:visible").bounding_box()
    return 180 - 360 * (marker_box["x"] + marker_box["width"] / 2 - overlay_box["x"]) / overlay_box["width"]


def download_corrected_azimuth(page, source_name):
    rows = csv.DictReader(download_export(page, "sources.csv").read_text("utf-8-sig").splitlines())
    return next(float(row["corrected_azimuth"]) for row in rows if source_name in row["name"])


def test_view_beam_and_export_follow_the_yaw(page, scene_path):
    page.evaluate(TAP_AUDIO_OUTPUT)
    upload_files(page, scene_path)
    expect(page.locator("#clip-card .name")).to_have_text("scene.mp4")
    open_tab(page, "360°")
    wait_for_status(page, re.compile(r"Heard: dog.*turned [67]\d° to the left"))
    yaw_output = page.locator(".yaw-controls output:visible")
    expect(yaw_output).to_have_text(re.compile(r"lines up: \d%"))
    click_direction(page, VISIBLE_AZIMUTHS["speech"], -6)
    expect(page.locator(".perspective-view output:visible")).to_have_text(
        re.compile(r"3[4-6]° left, [5-7]° down")
    )
    misaligned_loudness = measure_loudness(page)
    assert read_view_center_color(page) == pytest.approx(CONCEPTS["speech"].color, abs=30)

    page.get_by_role("button", name="Correct", exact=True).click()
    expect(yaw_output).to_have_text(re.compile(r"right, lines up: 9\d%"))
    expect(page.locator(".viewpoints .diagonal:visible").first).to_have_text(re.compile(r"(100|[89]\d)%"))
    assert 0 < measure_loudness(page) < misaligned_loudness / 2  # the dog is now outside the beam
    assert compute_angle_error(read_marker_azimuth(page, "dog"), VISIBLE_AZIMUTHS["dog"]) < 10

    page.get_by_label("Turn the sound").locator("visible=true").fill(str(ROTATION_DEGREES + 3))
    page.get_by_role("button", name="Export").click()
    summary = json.loads(download_export(page, "result.json").read_text())
    assert summary["settings"]["corrected_by"] == pytest.approx(ROTATION_DEGREES + 3)
    assert "corrected.mp4" in summary["files"]
    assert compute_angle_error(download_corrected_azimuth(page, "dog"), VISIBLE_AZIMUTHS["dog"] - 3) < 1
    assert find_low_contrast_text(page) == []

    page.get_by_role("button", name="Reset", exact=True).click()
    page.get_by_role("button", name="Export").click()
    wait_for_status(page, "with the sound not turned")
    assert json.loads(download_export(page, "result.json").read_text())["settings"]["corrected_by"] == 0
    recorded_azimuth = VISIBLE_AZIMUTHS["dog"] + ROTATION_DEGREES
    assert compute_angle_error(download_corrected_azimuth(page, "dog"), recorded_azimuth) < 1

    select_example(page, "Talking")
    wait_for_status(page, "flat video")
    expect(page.locator(".perspective-view:visible")).to_have_count(0)
