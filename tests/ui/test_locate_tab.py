"""Locate's sources, switches and intermediate maps in Chromium, on the fake encoders."""

import json
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect

import avdemo
from avdemo.visualization.source_colors import SOURCE_COLORS, parse_color
from tests.concept_clips import write_concept_video
from tests.fakes import CONCEPTS, draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.ui.browser_actions import download_export, open_page, upload_files, wait_for_status
from tests.ui.contrast import find_low_contrast_text

pytestmark = pytest.mark.slow

SHEEP = "sheep or goat"
DOG_X = 0.3  # of the frame's width
SHEEP_X = 0.7
READ_OVERLAY_PIXEL = """(canvas, x) =>
    [...canvas.getContext("2d").getImageData(x * canvas.width, canvas.height / 2, 1, 1).data]"""


@pytest.fixture
def page(browser, server_url):
    """A new session that analyzes no example."""
    with open_page(browser, server_url, lost_selection_name="clip.mp4") as page:
        yield page


@pytest.fixture
def duet_page(page, tmp_path):
    """A page with a dog and a sheep that sound together for 2 s."""
    frame = draw_concepts(None, "dog", None, "sheep", None, width=320, height=180)
    frame[:60] = frame[120:] = 110
    frame[:20] = frame[:, :20] = frame[:, -20:] = frame[-20:] = 60
    frame += np.random.default_rng(0).integers(0, 12, frame.shape, np.uint8)  # or borders would be cropped
    audio = synthesize_concept("dog", 2) + synthesize_concept("sheep", 2)
    upload_files(page, make_video(tmp_path / "duet.mp4", [frame] * 20, 10, audio))
    expect(page.locator(".time-display")).to_contain_text("/ 0:02.0")
    wait_for_status(page, "in view: ")
    page.locator(".play").press("ArrowRight")
    expect(page.locator(".source-labels button")).to_have_count(2)
    return page


def get_name_button(page, label):
    return page.locator(".source-names").get_by_role("button", name=f"Show only {label}")


def get_label_color(page, label):
    color = page.locator(".source-labels button", has_text=label).evaluate("label => label.style.background")
    return tuple(json.loads(f"[{color[4:-1]}]"))


def read_overlay_pixel(page, x):
    return page.locator(".overlay").evaluate(READ_OVERLAY_PIXEL, x)


def click_fraction(locator, x, y):
    box = locator.bounding_box()
    locator.click(position={"x": x * box["width"], "y": y * box["height"]})


def export_summary(page):
    page.get_by_role("button", name="Export").click()
    return json.loads(download_export(page, "result.json").read_text())


def check_label_layout(page):
    frame = page.locator(".video-frame").bounding_box()
    boxes = [label.bounding_box() for label in page.locator(".source-labels button").all()]
    axes = ("x", "width"), ("y", "height")
    for box in boxes:
        assert all(0 <= box[start] - frame[start] <= frame[size] - box[size] for start, size in axes)
    for first, second in combinations([*boxes, page.locator(".badges").bounding_box()], 2):
        assert not all(-second[size] < second[start] - first[start] < first[size] for start, size in axes)


def test_simultaneous_sources_have_their_own_colors_and_one_is_exported_alone(duet_page):
    page = duet_page
    colors = {label: get_label_color(page, label) for label in ("dog", SHEEP)}
    assert set(colors.values()) == set(map(parse_color, SOURCE_COLORS[:2]))
    page.locator("input[name=opacity]").fill("1")
    assert read_overlay_pixel(page, DOG_X)[:3] == pytest.approx(colors["dog"], abs=3)
    assert read_overlay_pixel(page, SHEEP_X)[:3] == pytest.approx(colors[SHEEP], abs=3)
    check_label_layout(page)

    click_fraction(page.locator(".overlay"), SHEEP_X, 0.5)
    expect(page.locator(".source-labels button")).to_have_text([SHEEP])
    assert read_overlay_pixel(page, DOG_X)[3] == 0
    assert find_low_contrast_text(page) == []
    summary = export_summary(page)
    assert {source["label"]: parse_color(source["color"]) for source in summary["sources"]} == colors
    pixels = next(avdemo.load(download_export(page, "overlay.mp4")).frames(start=0.1)).pixels
    assert pixels[90, round(320 * SHEEP_X)].tolist() == pytest.approx(colors[SHEEP], abs=25)
    assert pixels[90, round(320 * DOG_X)].tolist() == pytest.approx(CONCEPTS["dog"].color, abs=25)

    page.get_by_role("button", name="Show all sources").click()
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".source-labels button")).to_have_count(2)
    page.wait_for_timeout(300)
    check_label_layout(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_label_a_track_or_a_key_toggles_a_source(duet_page):
    page = duet_page
    labels = page.locator(".source-labels button")
    first_label = page.locator(".source-names button").first.text_content()
    name_button = get_name_button(page, first_label)
    for toggle_source in (
        labels.filter(has_text=first_label).click,
        lambda: click_fraction(page.locator(".timeline"), 0.6, 0.15),
        lambda: name_button.press("Space"),
    ):
        toggle_source()
        expect(labels).to_have_text([first_label])
        expect(name_button).to_have_attribute("aria-pressed", "true")
        toggle_source()
        expect(labels).to_have_count(2)
    expect(page.locator(".play")).not_to_contain_class("playing")

    page.get_by_role("button", name="Present").click()
    for expected_count in 1, 1, 2:
        page.keyboard.press("n")
        expect(labels).to_have_count(expected_count)
    page.keyboard.press("l")
    expect(page.locator(".map-label")).to_have_text("Appearance")


def test_a_map_is_fetched_on_demand_and_the_switches_are_exported(duet_page):
    page = duet_page
    chunk_urls = []
    page.on("request", lambda request: request.url.endswith(".bin") and chunk_urls.append(request.url))
    assert read_overlay_pixel(page, 0.5)[3] == 0
    with page.expect_response("**/*.bin"):
        page.get_by_label("Map", exact=True).select_option("appearance")
    overlay = page.locator(".overlay").element_handle()
    page.wait_for_function(f"canvas => ({READ_OVERLAY_PIXEL})(canvas, 0.5)[3] > 100", arg=overlay)
    assert len(chunk_urls) == 1

    page.get_by_label("Synchrony").uncheck()
    expect(page.locator(".method-label")).to_have_text("Hear The Flow")
    expect(page.locator(".map-selector [value=synchrony]")).to_have_js_property("disabled", True)
    page.get_by_label("Prompt").fill("<i>a dog</i>")
    page.keyboard.press("Enter")
    wait_for_status(page, "<i>a dog</i>")
    expect(page.locator(".source-names button")).to_have_text(["<i>a dog</i>"])
    expect(page.locator(".source-labels button")).to_have_text(["<i>a dog</i>"])
    page.get_by_label("Text narrows the sound").check()
    expect(page.locator(".method-label")).to_have_text("Hear The Flow + prompt")
    expected = {"synchrony": False, "narrow": True, "intermediate_map": "appearance", "source": None}
    assert expected.items() <= export_summary(page)["settings"].items()


def test_the_weakest_of_many_sources_share_a_track_and_are_selected_from_a_menu(page, tmp_path):
    upload_files(page, write_concept_video(tmp_path / "medley.mp4", *CONCEPTS, seconds=3))
    expect(page.locator(".time-display")).to_contain_text("/ 0:18.0")
    wait_for_status(page, "Heard")
    expect(page.locator(".source-names > *")).to_have_count(5)
    menu = page.get_by_label("Show only another source")
    (label,) = menu.select_option(index=1)
    expect(page.locator(".show-all-sources")).to_have_text(f"Only {label}")
    upload_files(page, write_concept_video(tmp_path / "all.mp4", *CONCEPTS))
    expect(page.locator(".time-display")).to_contain_text("/ 0:06.0")
    expect(page.locator(".show-all-sources")).to_be_hidden()
