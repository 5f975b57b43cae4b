import pytest
from playwright.sync_api import expect

from tests.ui.browser_actions import (
    HAS_DRAWN_PIXELS,
    get_video_property,
    open_page,
    upload_files,
    wait_for_status,
    wait_for_video,
)
from tests.ui.concept_media import FPS, make_concept_video

pytestmark = pytest.mark.slow


def test_the_presenter_view_is_controlled_by_keys(browser, server_url, tmp_path):
    with open_page(browser, server_url, "/?present") as page:
        page.set_viewport_size({"width": 1280, "height": 720})
        press_key = page.keyboard.press
        expect(page.locator(".shortcuts")).to_be_visible()
        expect(page.locator("#clip-panel")).to_be_hidden()
        press_key("PageDown")
        expect(page.locator("#clip-card .name")).to_have_text("drums-and-guitar.mp4")
        upload_files(page, make_concept_video(tmp_path / "dog.mp4", "dog", 4))
        wait_for_status(page, "in view: dog.")
        assert page.locator(".status p").evaluate("line => parseFloat(getComputedStyle(line).fontSize)") > 16
        timeline_box = page.locator(".timeline").bounding_box()
        assert 600 < timeline_box["y"] + timeline_box["height"] <= 720

        for key in "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft":
            press_key(key)
        assert get_video_property(page, "currentTime") == pytest.approx(2 / FPS, abs=0.01)
        assert get_video_property(page, "paused")
        press_key("Space")
        wait_for_video(page, "!video.paused")
        press_key("Space")
        wait_for_video(page, "video.paused")

        press_key("f")
        page.wait_for_function("document.fullscreenElement")
        page.wait_for_function(HAS_DRAWN_PIXELS, arg=page.locator(".overlay").element_handle())
        for key in "hoa":
            press_key(key)
        assert not page.locator(".overlay").evaluate(HAS_DRAWN_PIXELS)

        press_key("2")
        wait_for_status(page, "Type what to find")
        assert get_video_property(page, "paused")
        press_key("/")
        page.keyboard.type("a dog howls")  # letters typed in a text box are not shortcuts
        press_key("Enter")
        wait_for_status(page, "“a dog howls”")
        page.wait_for_function("document.activeElement === document.body")
        press_key("Escape")
        expect(page.locator("#clip-panel")).to_be_visible()
