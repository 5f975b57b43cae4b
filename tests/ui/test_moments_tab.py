"""A page load is slow, so each test is one long scenario."""

import csv
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

import avdemo
from tests.fakes import draw_concepts
from tests.moment_fixtures import make_shot_video
from tests.scenes import MEDLEY
from tests.ui.browser_actions import (
    download_export,
    get_video_property,
    open_tab,
    select_example,
    upload_files,
    wait_for_status,
    wait_for_video,
)

pytestmark = pytest.mark.slow

SHOTS = [("sheep", 4), ("dog", 3), ("speech", 5), ("horse", 4), ("dog", 4)]


@pytest.fixture
def moments_page(page):
    """The tab, once it has searched its example for the suggested query."""
    open_tab(page, "Moments")
    wait_for_status(page, "“a dog barks”")
    return page


def submit_query(page, query):
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Enter")


def test_upload_is_searched_played_and_exported(moments_page, tmp_path):
    page = moments_page
    result_cards = page.locator(".result-cards .card:visible")
    chapter_cards = page.locator(".chapter-cards .card:visible")
    upload_files(page, make_shot_video(tmp_path / "upload.mkv", *SHOTS, has_audio=True))
    wait_for_status(page, "5 events")
    expect(chapter_cards).to_have_count(5)
    expect(chapter_cards.nth(3)).to_contain_text("horse")
    page.get_by_label("Spoken titles").check()
    expect(chapter_cards.nth(2)).to_contain_text("university")
    matrix_image = page.locator(".similarity-matrix img:visible")
    assert matrix_image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0

    submit_query(page, "a dog barks")
    wait_for_status(page, "“a dog barks” is seen twice and heard twice.")
    expect(result_cards).to_have_count(2)
    result_cards.filter(has_text="Seen, heard").filter(has_text=re.compile(r"0:0[34]\.\d to 0:07")).click()
    wait_for_video(page, "!video.paused && video.currentTime > 4")
    wait_for_video(page, "video.paused")
    assert get_video_property(page, "currentTime") == pytest.approx(7.25, abs=0.5)  # the end of the bark
    timeline = page.locator(".timeline:visible")
    timeline.click(position={"x": timeline.bounding_box()["width"] - 10, "y": 10})
    wait_for_video(page, "!video.paused && video.currentTime > 15.9 && video.currentTime < 18.5")

    submit_query(page, "to the university")
    wait_for_status(page, "is said")
    expect(result_cards.filter(has_text="Said").first).to_contain_text("to the university")
    submit_query(page, "<img src=x onerror=alert(1)> submarine")
    wait_for_status(page, "No match: “<img src=x onerror=alert(1)> submarine”")
    expect(result_cards.first).to_contain_text("No match · nearest")
    expect(result_cards.filter(has_not_text="No match")).to_have_count(0)
    submit_query(page, "a scene without a dog")
    expect(page.locator(".interpretation:visible")).to_contain_text(re.compile("without.*dog"))
    submit_query(page, "a dog " * 50)
    wait_for_status(page, "too long")
    submit_query(page, "")
    wait_for_status(page, "Type what to find")
    expect(chapter_cards).to_have_count(5)

    page.get_by_role("checkbox", name="Sound").uncheck()
    submit_query(page, "horses")
    wait_for_status(page, "“horses” is seen once.")
    page.get_by_label("EaTR").check()
    expect(page.locator(".method-label:visible")).to_have_text("EaTR")
    wait_for_status(page, "“horses” is seen once.")
    page.get_by_role("button", name="Export").click()
    (row,) = csv.DictReader(download_export(page, "moments.csv").read_text("utf-8-sig").splitlines())
    assert (row["file"], row["start"], row["end"]) == ("upload.mkv", "12.0", "16.0")
    assert avdemo.load(download_export(page, "reel.mp4")).duration == pytest.approx(4, abs=0.1)
    assert "Chapter 5" in download_export(page, "events.vtt").read_text()
    assert download_export(page, "shots.csv").read_text("utf-8-sig").count('"cut"') == 4

    open_tab(page, "Locate")
    expect(page.get_by_label("More chapters").first).to_be_hidden()
    open_tab(page, "Moments")
    wait_for_status(page, "The export is below")


def test_several_files_are_searched_by_text_frame_and_photo(moments_page, tmp_path):
    page = moments_page
    result_cards = page.locator(".result-cards .card:visible")
    shots = {"a": [("sheep", 4), ("dog", 3)], "b": [("horse", 5), ("dog", 4)], "c": [("piano", 4)]}
    paths = [make_shot_video(tmp_path / f"{name}.mp4", *file_shots) for name, file_shots in shots.items()]
    (tmp_path / "broken.mp4").write_text("not a video")
    upload_files(page, *paths, tmp_path / "broken.mp4")
    wait_for_status(page, "Type what to find")
    submit_query(page, "a dog")
    wait_for_status(page, "“a dog” is found in 2 of 3 files. Skipped 1: ")
    expect(result_cards).to_have_count(2)
    result_cards.filter(has_text="b.mp4").click()
    wait_for_status(page, "Showing b.mp4")
    wait_for_video(page, "!video.paused && video.currentTime > 5")
    page.get_by_role("button", name="Export").click()
    rows = csv.DictReader(download_export(page, "ranking.csv").read_text("utf-8-sig").splitlines())
    assert sorted((row["file"], row["start"]) for row in rows) == [("a.mp4", "4.0"), ("b.mp4", "5.0")]

    page.get_by_role("button", name="Search by this frame").click()
    wait_for_status(page, "“b.mp4 at 0:0")
    expect(result_cards).to_have_count(2)
    Image.fromarray(draw_concepts("piano")).save(tmp_path / "photo.png")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by a photo").click()
    chooser.value.set_files(tmp_path / "photo.png")
    wait_for_status(page, "“photo.png” is found in 1 of 3 files.")
    expect(result_cards).to_contain_text("c.mp4")


def test_chapters_follow_the_slider_the_tab_and_the_clip(moments_page, runtime, tmp_path):
    page = moments_page
    chapter_cards = page.locator(".chapter-cards .card:visible")

    def count_events(sensitivity):
        return len(avdemo.split_events(avdemo.load(MEDLEY), sensitivity=sensitivity, runtime=runtime).events)

    assert count_events(1) > count_events(0)
    page.get_by_label("range slider for More chapters").press("End")
    expect(chapter_cards).to_have_count(count_events(1))

    # On a phone, a chapter or an example scrolls the player into view.
    page.set_viewport_size({"width": 390, "height": 700})
    viewport = page.locator(".viewport:visible")
    for button in chapter_cards.last, page.locator("#examples button", has_text="Medley"):
        button.evaluate("button => button.scrollIntoView({ block: 'start' })")
        expect(viewport).not_to_be_in_viewport()
        button.click()
        expect(viewport).to_be_in_viewport(ratio=0.9)
    page.set_viewport_size({"width": 1400, "height": 1000})

    number_field = page.get_by_label("number input for More chapters")
    number_field.fill("")
    number_field.press("Tab")
    expect(number_field).to_have_value("0")
    expect(chapter_cards).to_have_count(count_events(0))

    # An analysis that another tab pre-empts is finished on return.
    number_field.fill("0.5")
    number_field.press("Tab")
    upload_files(page, make_shot_video(tmp_path / "long.mp4", ("sheep", 100), ("dog", 20), fps=5))
    expect(page.get_by_label("Query")).to_have_value("")
    open_tab(page, "Locate")
    wait_for_status(page, "long.mp4 has no sound")
    open_tab(page, "Moments")
    wait_for_status(page, "2 events")

    # A photo does not inherit the chapters of the clip whose search failed.
    page.get_by_label("In", exact=True).fill("soon")
    page.keyboard.press("Enter")
    wait_for_status(page, "soon")
    select_example(page, "Photo + sound")
    wait_for_status(page, "“a cow moos”")
    expect(chapter_cards).to_have_count(0)
