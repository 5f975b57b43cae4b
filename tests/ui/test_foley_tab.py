import json
import re
import wave

import numpy as np
import pytest
from playwright.sync_api import expect

from avdemo.media import write_picture
from tests.fakes import draw_concepts
from tests.media_factories import make_audio, make_video, synthesize_tone
from tests.ui.browser_actions import (
    download_export,
    get_video_property,
    open_tab,
    upload_files,
    wait_for_status,
    wait_for_video,
)
from tests.ui.concept_media import make_still_dog_video
from tests.ui.contrast import find_low_contrast_text

IS_AUDIO_IN_SYNC = "Math.abs(video.currentTime - video.nextElementSibling.currentTime) < 0.05"


@pytest.fixture
def slideshow_page(page, tmp_path):
    """The Foley tab, once it has finished photos of a dog and a sheep."""
    paths = [tmp_path / "dog.png", tmp_path / "sheep.png"]
    for path in paths:
        write_picture(path, draw_concepts(path.stem))
    upload_files(page, *paths)
    open_tab(page, "Foley")
    wait_for_status(page, "Voiced: dog and sheep")
    return page


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_audio_property(page, name):
    return page.locator("#foley-player audio").evaluate(f"audio => audio.{name}")


def test_selected_take_plays_in_sync_and_is_exported(slideshow_page):
    page = slideshow_page
    page.set_viewport_size({"width": 1280, "height": 720})
    expect(page.locator(".takes:visible button")).to_have_text(["Take 1", "Take 2", "Take 3"])
    page.locator(".result-cards:visible .card", has_text="Sheep").click()
    find_button(page, "Take 2").click()
    wait_for_video(page, f"video.currentTime > 5.5 && {IS_AUDIO_IN_SYNC}")
    assert get_audio_property(page, "src").endswith("take-2.wav")
    assert get_video_property(page, "muted")
    assert not get_audio_property(page, "muted")

    find_button(page, "Export").click()
    wait_for_status(page, "Take 2 is exported")
    link = page.locator("#foley-files a[download='spectrogram.png']")
    expect(link).to_have_text("spectrogram.png")
    expect(link).to_be_in_viewport(ratio=1)
    assert json.loads(download_export(page, "result.json").read_text())["seed"] == 1
    with wave.open(str(download_export(page, "foley.wav"))) as audio:
        assert audio.getframerate() == 48000
        assert audio.getnframes() == 10 * 48000
    assert "Recording: sheep-" in download_export(page, "credits.txt").read_text()
    assert find_low_contrast_text(page) == []


def find_cue(page, label):
    return page.locator(".cue", has_text=label)


def drag_cue(page, label, fraction, seconds):
    """Drag from a fraction of the cue's width, on the slideshow's 10 s timeline."""
    box = find_cue(page, label).bounding_box()
    x = box["x"] + 3 + fraction * (box["width"] - 6)
    y = box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + seconds / 10 * page.locator(".lane-area:visible").bounding_box()["width"], y, steps=3)
    page.mouse.up()


def fetch_played_samples(page):
    content = page.request.get(get_audio_property(page, "src")).body()
    return np.frombuffer(content, np.int16, offset=44).reshape(-1, 2)


def test_dragged_cue_is_heard_and_undone_and_the_other_cue_is_unchanged(slideshow_page):
    page = slideshow_page
    original_samples = fetch_played_samples(page)
    drag_cue(page, "dog", 1, -3)
    expect(find_cue(page, "dog")).to_have_attribute("aria-label", "dog, 0:00.0 to 0:02.0")
    drag_cue(page, "dog", 0.5, 2)
    expect(page.locator(".result-cards:visible .card", has_text="Dog")).to_contain_text("0:02.0 to 0:04.0")
    samples = fetch_played_samples(page)
    assert not samples[: 48000 * 19 // 10].any()
    assert samples[48000 * 2 : 48000 * 4].any()
    assert np.array_equal(samples[48000 * 5 :], original_samples[48000 * 5 :])

    page.keyboard.press("Control+z")
    find_button(page, "Undo").click()
    expect(page.locator(".result-cards:visible .card", has_text="Dog")).to_contain_text("0:00.0 to 0:05.0")
    assert np.array_equal(fetch_played_samples(page), original_samples)
    expect(find_button(page, "Undo")).to_be_disabled()
    find_button(page, "Redo").click()
    expect(find_cue(page, "dog")).to_have_attribute("aria-label", "dog, 0:00.0 to 0:02.0")


def test_keyboard_and_toolbar_edits_survive_a_reload_and_a_new_seed_and_are_exported(slideshow_page):
    page = slideshow_page
    find_cue(page, "dog").focus()
    for key in "ArrowRight", "Shift+ArrowLeft", "Alt+ArrowRight", "ArrowDown", "v":
        page.keyboard.press(key)
    page.get_by_label("Sound class").filter(visible=True).select_option("cat")
    find_cue(page, "sheep").focus()
    page.keyboard.press("m")
    sound_input = page.get_by_label("Sound to add").filter(visible=True)
    sound_input.fill("<b>taxes</b>")
    sound_input.press("Enter")
    wait_for_status(page, "has no sound for “<b>taxes</b>”")
    expect(page.locator(".cue")).to_have_count(2)
    page.locator(".result-cards:visible .card", has_text="Cat").click()
    page.locator(".lane-area:visible").evaluate("area => area.getRootNode().querySelector('video').pause()")
    for text in "horse", "heavy rain":
        sound_input.fill(text)
        sound_input.press("Enter")
    find_cue(page, "horse").focus()
    page.keyboard.press("Delete")
    wait_for_status(page, "rain")
    expect(page.locator(".result-cards:visible .card", has_text="Horse")).to_have_count(0)
    assert find_low_contrast_text(page) == []

    page.reload()
    expect(page.locator(".cue b")).to_have_text(["cat", "sheep", "heavy rain"])
    find_button(page, "New takes").click()
    expect(find_button(page, "Take 1")).to_have_attribute("title", "Seed 3")
    page.get_by_label("Export stems").check()
    find_button(page, "Export").click()
    cat, sheep, rain = json.loads(download_export(page, "cues.json").read_text())["cues"]
    assert cat.items() >= {"label": "cat", "start": 0.2, "end": 5, "gain": 0.891, "seed": 4}.items()
    assert sheep["muted"]
    assert (rain["label"], rain["description"]) == ("rain", "heavy rain")
    assert download_export(page, "stem-2-rain.wav").stat().st_size > 10 * 48000 * 4


def test_suggestion_is_played_only_once_it_is_accepted(page, tmp_path):
    upload_files(page, make_still_dog_video(tmp_path / "still.mp4"))
    open_tab(page, "Foley")
    wait_for_status(page, "Suggested, but not played: dog")
    quiet_samples = fetch_played_samples(page)
    find_cue(page, "dog").click()
    find_button(page, "Accept").click()
    wait_for_status(page, "Voiced: room tone and dog.")
    assert fetch_played_samples(page).std() > 5 * quiet_samples.std()


def test_keyboard_settings_and_uploaded_effects_apply_to_the_takes(slideshow_page, tmp_path):
    page = slideshow_page
    time_display = page.locator(".time-display:visible")
    page.get_by_label("range slider for Seconds a photo").press("ArrowLeft")
    expect(time_display).to_contain_text("/ 0:08.0")
    length_input = page.get_by_label("number input for Seconds a photo")
    length_input.fill("")
    length_input.press("Tab")
    expect(length_input).to_have_value("1")
    expect(time_display).to_contain_text("/ 0:02.0")
    seed_input = page.get_by_label("Seed", exact=True)
    seed_input.press("ArrowUp")
    expect(find_button(page, "Take 1")).to_have_attribute("title", "Seed 1")
    seed_input.fill("")
    seed_input.press("Tab")
    expect(find_button(page, "Take 1")).to_have_attribute("title", "Seed 0")

    directory = tmp_path / "effects"
    directory.mkdir()
    make_audio(directory / "dog 1.wav", synthesize_tone(1))
    make_audio(directory / "sheep 1.wav", synthesize_tone(1, level=0))
    (directory / "sheep 2.wav").write_text("not audio")
    (directory / "recordings.json").write_text(json.dumps([{"file": "dog 1.wav", "author": "Test author"}]))
    page.get_by_role("button", name="Your own effects").click()
    page.locator("#effects input").set_input_files([*directory.iterdir()])
    wait_for_status(page, re.compile(r"has no sound for.*sheep 1\.wav is silent.*sheep 2\.wav"))
    expect(page.locator(".result-cards:visible .card b")).to_have_text(["Dog"])
    find_button(page, "Export").click()
    assert "Test author" in download_export(page, "credits.txt").read_text()


def test_clip_without_a_source_plays_its_original_audio_or_a_prompted_im2wav_take(page, tmp_path):
    upload_files(page, make_video(tmp_path / "blank.mp4", [draw_concepts(None)] * 10, 10, synthesize_tone(1)))
    open_tab(page, "Foley")
    wait_for_status(page, "Nothing to voice")
    find_button(page, "Original").click()
    assert not get_video_property(page, "muted")
    assert get_audio_property(page, "paused")

    page.get_by_label("Im2Wav").check()
    page.get_by_placeholder("Optional: what to hear").fill("rain, <b>taxes</b>")
    find_button(page, "Generate").click()
    wait_for_status(page, re.compile("Voiced: .*rain.*Im2Wav has no sound for"))
    expect(page.locator(".interpretation:visible")).to_contain_text("taxes")
    expect(page.locator(".result-cards:visible .card", has_text="Rain")).to_contain_text("Asked for")
    expect(page.get_by_label("number input for Guidance")).to_be_visible()
    find_button(page, "New takes").click()
    expect(find_button(page, "Take 1")).to_have_attribute("title", "Seed 3")
