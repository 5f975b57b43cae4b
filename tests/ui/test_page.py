"""The player and the Locate tab in Chromium, on the fake encoders."""

import json

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import avdemo
from avdemo.media import write_picture
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.ui.browser_actions import (
    HAS_DRAWN_PIXELS,
    download_export,
    get_video_property,
    upload_files,
    wait_for_status,
    wait_for_video,
)
from tests.ui.concept_media import make_concept_video

pytestmark = pytest.mark.slow

PORTRAIT_IMAGE = np.vstack(
    [draw_concepts(None, name, None, width=240, height=72) for name in (None, "sheep", None, "dog", None)]
)
PORTRAIT_IMAGE[:24] = 60  # a uniform background would be cropped as a border
CONCEPT_REGIONS = {"sheep": np.s_[84:132, 96:144], "dog": np.s_[228:276, 96:144]}


def seek_to_fraction(page, fraction):
    """Click the timeline's ruler, which starts to the right of the sources' names."""
    box = page.locator(".timeline").bounding_box()
    left = page.locator(".source-names").bounding_box()["width"] + 4
    page.locator(".timeline").click(
        position={"x": left + fraction * (box["width"] - left), "y": box["height"] - 8}
    )
    wait_for_video(page, "!video.seeking && video.readyState > 1")


def capture_video_frame(page):
    """Return a screenshot of the video and its overlay, at the size of PORTRAIT_IMAGE."""
    page.wait_for_timeout(400)
    png = np.frombuffer(page.locator(".video-frame").screenshot(), np.uint8)
    screenshot = cv2.imdecode(png, cv2.IMREAD_COLOR_RGB)
    return cv2.resize(screenshot, PORTRAIT_IMAGE.shape[1::-1], interpolation=cv2.INTER_AREA).astype(int)


def list_highlighted_concepts(page):
    """Return the concepts whose region the overlay changes by more than compression does."""
    difference = np.abs(capture_video_frame(page) - PORTRAIT_IMAGE).mean(2)
    return [name for name, region in CONCEPT_REGIONS.items() if difference[region].mean() > 15]


def make_rotated_video(path, **options):
    """Write PORTRAIT_IMAGE as a phone stores it, with 2 s of the dog's sound and then 2 s of the sheep's."""
    stored_frame = np.ascontiguousarray(np.rot90(PORTRAIT_IMAGE))
    audio = np.concatenate([synthesize_concept("dog", 2), synthesize_concept("sheep", 2)])
    return make_video(path, [stored_frame] * 40, 10, audio, rotation=-90, **options)


def check_playback_of_rotated_video(page):
    expect(page.locator(".time-display")).to_have_text("0:00.0 / 0:04.0")
    wait_for_status(page, "in view: ")
    frame_box = page.locator(".video-frame").bounding_box()
    assert frame_box["width"] / frame_box["height"] == pytest.approx(2 / 3, rel=0.01)
    assert get_video_property(page, "paused")
    page.locator(".play").click()
    wait_for_video(page, "video.currentTime > 0.3 && (video.pause(), true)")
    assert get_video_property(page, "webkitAudioDecodedByteCount") > 0
    assert not get_video_property(page, "muted")
    seek_to_fraction(page, 0.2)
    assert list_highlighted_concepts(page) == ["dog"]
    seek_to_fraction(page, 0.7)
    page.locator(".play").click()
    wait_for_video(page, "video.currentTime > 3 && (video.pause(), true)")
    assert list_highlighted_concepts(page) == ["sheep"]


def test_a_rotated_video_plays_with_its_overlay_and_exports_what_is_displayed(page, tmp_path):
    upload_files(page, make_rotated_video(tmp_path / "講義 №1... it's 50% #2.MOV"))
    check_playback_of_rotated_video(page)
    # Browsers cannot play this format, so the server transcodes it.
    upload_files(page, make_rotated_video(tmp_path / "hevc.mov", codec="libx265", pix_fmt="yuv420p10le"))
    wait_for_video(page, "video.src.includes('/previews/')")
    check_playback_of_rotated_video(page)

    page.get_by_label("In", exact=True).fill("0:02.5")
    page.get_by_label("Out", exact=True).fill("4")
    page.keyboard.press("Enter")
    expect(page.locator(".time-display")).to_have_text("0:02.5 / 0:04.0")
    wait_for_status(page, "in view: sheep or goat.")
    seek_to_fraction(page, 1 / 3)
    expect(page.locator(".time-display")).to_have_text("0:03.0 / 0:04.0")
    page.locator("input[name=opacity]").fill("0.9")
    screenshot = capture_video_frame(page)
    page.get_by_role("button", name="Export").click()
    assert json.loads(download_export(page, "result.json").read_text())["settings"]["opacity"] == 0.9
    exported_frame = next(avdemo.load(download_export(page, "overlay.mp4")).frames(start=0.5)).pixels
    assert np.abs(exported_frame - screenshot)[CONCEPT_REGIONS["sheep"]].mean() < 10

    playhead_time = get_video_property(page, "currentTime")
    for layer in "Heat", "Outline":
        page.get_by_role("button", name=layer, exact=True).click()
    assert list_highlighted_concepts(page) == []
    assert get_video_property(page, "currentTime") == playhead_time


def test_a_photo_takes_a_prompt_or_audio_and_markup_is_displayed_as_text(page, tmp_path):
    write_picture(tmp_path / "a&amp;b.jpg", PORTRAIT_IMAGE)
    upload_files(page, tmp_path / "a&amp;b.jpg")
    wait_for_status(page, "a&amp;b.jpg")
    expect(page.locator(".status.error")).to_be_visible()
    page.get_by_label("Prompt").fill("<b>a dog</b>")
    page.keyboard.press("Enter")
    wait_for_status(page, "“<b>a dog</b>”")
    page.get_by_label("Prompt").fill("a dog")
    page.get_by_role("button", name="Locate").click()
    wait_for_status(page, "“a dog” is in view")
    assert list_highlighted_concepts(page) == ["dog"]

    upload_files(page, make_audio(tmp_path / "bleat.mp3", synthesize_concept("sheep", 2)))
    expect(page.locator("#clip-card")).to_contain_text("sound from bleat.mp3")
    expect(page.get_by_label("Prompt")).to_have_value("a dog")
    page.get_by_label("Prompt").fill("")
    page.keyboard.press("Tab")
    wait_for_status(page, "in view: sheep")
    seek_to_fraction(page, 0.3)
    assert list_highlighted_concepts(page) == ["sheep"]
    page.get_by_label("LVS (no flow)").check()
    expect(page.locator(".method-label")).to_have_text("LVS (no flow) + synchrony")


def test_a_long_clip_is_displayed_incrementally_and_can_be_stopped(page, tmp_path):
    # Browsers cannot play AVI, so its preview is written in parts of increasing length.
    frames = [draw_concepts(None, "dog", None, width=64, height=32)] * 3000
    upload_files(
        page, make_video(tmp_path / "long.avi", frames, 5, synthesize_concept("dog", 600, 8000), 8000)
    )
    wait_for_video(page, "video.duration > 7 && video.duration < 200 && Math.round(video.duration) !== 12")
    page.locator(".play").press("ArrowRight")
    expect(page.locator(".time-display")).to_contain_text("0:00.2 / 2:08.0")
    wait_for_video(page, "video.duration > 127 && video.currentTime > 0.19 && video.paused")
    page.get_by_role("button", name="Stop").click()
    wait_for_status(page, "Stopped. The result is incomplete.")
    page.wait_for_function(HAS_DRAWN_PIXELS, arg=page.locator(".overlay").element_handle())
    upload_files(page, make_concept_video(tmp_path / "short.mp4", "horse", 1))
    wait_for_status(page, "in view: horse")


def test_a_page_load_runs_the_job_of_only_the_first_tab(browser, server_url):
    with browser.new_page() as page:
        listeners = page.request.get(f"{server_url}/config").json()["dependencies"]
        stream_ids = {listener["id"] for listener in listeners if listener["types"]["generator"]}
        requests = []
        page.on("request", lambda request: requests.append(request))
        page.goto(server_url)
        wait_for_status(page, "Heard")
        called_ids = [request.post_data_json["fn_index"] for request in requests if request.method == "POST"]
    assert sum(called_id in stream_ids for called_id in called_ids) == 1
