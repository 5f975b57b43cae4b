import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import avdemo
from tests.face_clips import draw_heads
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import MEDIA_SAMPLE_RATE
from tests.ui.browser_actions import (
    download_export,
    get_video_property,
    open_tab,
    upload_files,
    wait_for_status,
    wait_for_video,
)
from tests.ui.contrast import find_low_contrast_text

CLIP_SECONDS = 13
TRACK_LABEL_PIXELS = 64  # left of the timeline's tracks
# Above the bottom of the timeline.
ATTENTION_TRACK_OFFSET_PIXELS = 160
ERASE_TRACK_OFFSET_PIXELS = 32


@pytest.fixture
def expected(page, runtime, tmp_path):
    """The result that the tab shows, for a video that has a voice, and so key segments, from 5 to 8 s."""
    waveform = np.zeros(CLIP_SECONDS * MEDIA_SAMPLE_RATE, np.float32)
    waveform[5 * MEDIA_SAMPLE_RATE : 8 * MEDIA_SAMPLE_RATE] = synthesize_concept("speech", 3)
    path = make_video(tmp_path / "talk.mp4", [draw_concepts(None)] * (10 * CLIP_SECONDS), 10, waveform)
    result = avdemo.read_emotion(avdemo.load(path), runtime=runtime)
    upload_files(page, path)
    expect(page.locator("#clip-card .name")).to_have_text("talk.mp4")
    open_tab(page, "Emotion")
    wait_for_status(page, result.describe())
    return result


def get_timeline_point(page, time, offset_pixels):
    box = page.locator(".timeline:visible").bounding_box()
    x = box["x"] + TRACK_LABEL_PIXELS + (box["width"] - TRACK_LABEL_PIXELS) * time / CLIP_SECONDS
    return x, box["y"] + box["height"] - offset_pixels


def drag_erase_track(page, start, end):
    page.mouse.move(*get_timeline_point(page, start, ERASE_TRACK_OFFSET_PIXELS))
    page.mouse.down()
    page.mouse.move(*get_timeline_point(page, end, ERASE_TRACK_OFFSET_PIXELS), steps=3)
    page.mouse.up()


def download_erased_indices(page):
    return json.loads(download_export(page, "result.json").read_text())["settings"]["erased"]


def test_segments_can_be_played_erased_restored_and_exported(page, expected):
    expect(page.get_by_text("not what a person feels")).to_be_visible()
    expect(page.locator(".prediction:visible h3")).to_have_text(
        expected.label.title() if expected.confident else "Not sure"
    )
    expect(page.locator(".segment:visible")).to_have_count(CLIP_SECONDS)
    expect(page.locator(".key-segment").first).to_contain_text("Key")
    assert find_low_contrast_text(page) == []
    page.locator(".segment .card").nth(6).click()
    wait_for_video(page, "video.paused && video.currentTime > 6.5")
    assert get_video_property(page, "currentTime") == pytest.approx(7, abs=0.3)
    page.mouse.click(*get_timeline_point(page, 2.5, ATTENTION_TRACK_OFFSET_PIXELS))
    wait_for_video(page, "video.paused && video.currentTime > 2.5 && video.currentTime < 3.3")

    pressed_buttons = page.locator(".erase-button[aria-pressed=true]")
    page.get_by_role("button", name="Erase key segments").click()
    wait_for_status(page, expected.erase().describe())
    expect(pressed_buttons).to_have_count(len(expected.erase().erased))
    page.get_by_role("button", name="Restore").click()
    wait_for_status(page, expected.describe())

    drag_erase_track(page, 0.5, 12.5)
    wait_for_status(page, "leave at least one")
    drag_erase_track(page, 8.5, 4.5)
    wait_for_status(page, "Without 5 segments")
    expect(page.locator(".bars small", has_text="\u2212").first).to_be_visible()
    page.get_by_label("Erase the segment at 0:04.0").click()
    page.get_by_label("Erase the segment at 0:00.0").click()
    expect(pressed_buttons.first).to_have_accessible_name("Erase the segment at 0:00.0")
    page.get_by_role("button", name="Export").click()
    assert download_erased_indices(page) == [0, 5, 6, 7, 8]


def test_a_person_is_selected_by_a_button_or_their_face(page, runtime, tmp_path):
    frames = [draw_heads([(70, 90), (240, 90)])] * 10 + [draw_heads([(240, 90)])] * 10
    path = make_video(tmp_path / "pair.mp4", frames, 10)
    result = avdemo.read_emotion(avdemo.load(path), runtime=runtime)
    upload_files(page, path)
    expect(page.locator("#clip-card .name")).to_have_text("pair.mp4")
    open_tab(page, "Emotion")
    wait_for_status(page, result.describe())
    buttons = page.locator(".person-selector:visible button")
    faces = page.locator(".face-boxes button:visible")
    expect(buttons).to_have_text(["Whole clip", re.compile("Person 1"), re.compile("Person 2")])
    assert find_low_contrast_text(page) == []

    buttons.nth(1).click()
    expect(page.locator(".segment:visible")).to_have_count(len(result.people[0].segments))
    expect(page.locator(".status:visible")).to_have_text(result.people[0].describe())
    expect(buttons.nth(1)).to_be_focused()
    faces.filter(has_text="person 2").click()
    expect(buttons.nth(2)).to_have_attribute("aria-pressed", "true")
    page.locator(".segment .card").last.click()
    expect(faces).to_have_count(1)
    buttons.first.click()
    wait_for_status(page, result.describe())


def test_erasures_survive_an_export_and_a_tab_switch_but_not_an_audio_upload(page, expected, tmp_path):
    pressed_buttons = page.locator(".erase-button[aria-pressed=true]")
    page.get_by_role("button", name="Export").click()
    expect(page.locator(".status:visible")).to_contain_text("Drawing the figure")
    page.get_by_label("Erase the segment at 0:06.0").press("Enter")
    wait_for_status(page, "Without 1 segment")
    expect(pressed_buttons).to_have_count(1)
    expect(pressed_buttons).to_be_focused()
    # The files predate the erasure, so they must not be offered as the displayed result.
    downloads = page.locator("#emotion-files")
    expect(downloads).to_contain_text(re.compile("previous result.*result.json"))

    page.get_by_role("button", name="Export").click()
    open_tab(page, "Cluster")
    wait_for_status(page, "fewer than 3 scenes")
    open_tab(page, "Emotion")
    wait_for_status(page, re.compile("Without 1 segment.*The export is below"))
    expect(pressed_buttons).to_have_count(1)
    expect(downloads).not_to_contain_text("previous result")
    assert download_erased_indices(page) == [6]
    assert "0:06.0 key, erased" in download_export(page, "emotion.svg").read_text()

    # In this tab an audio file is a clip of its own, and is not cut to the video's duration.
    upload_files(page, make_audio(tmp_path / "voice.flac", synthesize_concept("speech", 16)))
    expect(page.locator("#clip-card .metadata")).to_have_text("sound · 0:16.0")
    expect(page.locator(".segment:visible")).to_have_count(16)
    expect(page.locator(".segment img:visible")).to_have_count(0)
    expect(pressed_buttons).to_have_count(0)
    page.locator(".segment .card").nth(6).click()
    wait_for_video(page, "video.paused && video.currentTime > 6.5")
    page.get_by_role("checkbox", name="Speech").press("Space")
    page.get_by_role("checkbox", name="Sound").press("Space")
    wait_for_status(page, "voice.flac has no picture")
    for label in "Locate", "Foley":
        open_tab(page, label)
        wait_for_status(page, re.compile("voice.flac has no (picture|video)"))


def test_a_comparison_shows_and_exports_the_result_with_and_without_erasing(page, expected):
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".caption")).to_have_text(["Pinned", "Current"])
    page.get_by_role("button", name="Erase key segments").click()
    expect(page.locator(".status:visible")).to_have_text([expected.describe(), expected.erase().describe()])
    page.get_by_role("button", name="Export").click()
    assert avdemo.load(download_export(page, "comparison.png")).media_type == "photo"
    page.get_by_role("button", name="End comparison").click()
    expect(page.locator(".status:visible")).to_have_count(1)
