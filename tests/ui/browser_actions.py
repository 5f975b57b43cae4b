"""User actions and checks, in whichever tab is open."""

import json
import re
import uuid
from contextlib import contextmanager

from playwright.sync_api import expect

TIMEOUT_MILLISECONDS = 120_000
HAS_DRAWN_PIXELS = (
    "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"
)


@contextmanager
def open_page(browser, server_url, query="", lost_selection_name=""):
    """Yield a new session. It must raise no JavaScript error, and request nothing from another host.

    With `lost_selection_name`, the page opens as after a server restart, and runs no example.
    """
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    errors = []
    request_urls = []

    def record_parse_error(message):
        if "not valid JSON" in message.text:  # Gradio catches and logs it
            errors.append(message.text)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", record_parse_error)
    page.on("request", lambda request: request_urls.append(request.url))
    if lost_selection_name:
        context_json = json.dumps({"session_id": uuid.uuid4().hex, "selection_name": lost_selection_name})
        page.add_init_script(f"sessionStorage.setItem('avdemo-session', {json.dumps(context_json)})")
    try:
        page.goto(server_url + query)
        wait_for_status(page, re.compile(r"\w"))
        yield page
    finally:
        page.close()
    assert errors == []
    assert [url for url in request_urls if not url.startswith((server_url, "data:", "blob:"))] == []


def open_tab(page, label):
    page.get_by_role("tab", name=label).click()


def select_example(page, title):
    """The button may be among the collapsed examples of other tabs."""
    page.locator("#examples button", has_text=title).dispatch_event("click")


def wait_for_status(page, text):
    """Wait until the tab's job has ended with a status that contains `text`."""
    expect(page.locator(".status:not(.busy):visible")).to_contain_text(text)


def upload_files(page, *paths):
    page.locator("#dropzone input").set_input_files(paths)


def get_video_property(page, name):
    return page.locator(".video-frame video:visible").evaluate(f"video => video.{name}")


def wait_for_video(page, condition):
    video = page.locator(".video-frame video:visible").element_handle()
    page.wait_for_function(f"video => {condition}", arg=video)


def download_export(page, name):
    with page.expect_download(timeout=TIMEOUT_MILLISECONDS) as download:
        page.locator(f"[id$='-files'] a[download='{name}']:visible").click(timeout=TIMEOUT_MILLISECONDS)
    return download.value.path()
