import json
import re
import socket
import socketserver
from contextlib import suppress
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import avdemo
from avdemo.ui.clients import LOCAL_CLIENT
from avdemo.ui.selection import ClipSelection
from avdemo.ui.sessions import PageContext, SessionStore
from tests.ui.browser_actions import download_export, open_page, open_tab, upload_files, wait_for_status
from tests.ui.concept_media import make_concept_video
from tests.ui.endpoint_actions import occupy_worker


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards to the test server, and can close its connections; Chromium's offline mode keeps them open."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_online = True
        self._upstream_port = upstream_port
        self._connections = []

    def finish_request(self, request, client_address):
        if not self.is_online:
            return
        with socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
            self._connections.append(request)
            Thread(target=forward_bytes, args=(upstream, request), daemon=True).start()
            forward_bytes(request, upstream)

    def close_connections(self):
        self.is_online = False
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def forward_bytes(source, destination):
    with suppress(OSError):
        while chunk := source.recv(65536):
            destination.sendall(chunk)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(server_url):
    with Proxy(urlsplit(server_url).port) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.close_connections()
        proxy.shutdown()


def open_stored_session(store, number):
    return store.get_or_create(PageContext(session_id=f"{number:032x}"), LOCAL_CLIENT)


def test_the_store_evicts_a_session_without_a_selection_first():
    store = SessionStore(capacity=2, max_idle_seconds=3600)
    session_with_selection = open_stored_session(store, 1)
    session_with_selection.set_selection(ClipSelection(Path("clip.mp4")))
    empty_session = open_stored_session(store, 2)
    open_stored_session(store, 3)
    assert open_stored_session(store, 1) is session_with_selection
    assert open_stored_session(store, 2) is not empty_session


def test_a_session_expires_only_after_the_idle_time():
    now = 0
    store = SessionStore(capacity=2, max_idle_seconds=100, clock=lambda: now)
    session = open_stored_session(store, 1)
    now = 100
    assert open_stored_session(store, 1) is session
    now = 201
    assert open_stored_session(store, 1) is not session


def test_a_session_survives_a_reload_and_is_not_shared_with_a_duplicated_tab(page, tmp_path):
    page.get_by_label("Prompt").fill("a dog")
    upload_files(page, make_concept_video(tmp_path / "upload.mp4", "dog", 4))
    expect(page.locator(".time-display")).to_have_text("0:00.0 / 0:04.0")
    page.get_by_label("LVS (no flow)").check()
    page.get_by_label("In", exact=True).fill("1")
    page.get_by_role("button", name="Export").click()
    wait_for_status(page, "The export is below")
    page.set_viewport_size({"width": 390, "height": 700})
    page.locator("#tasks .overflow-menu > button").click()
    page.locator("#tasks .overflow-dropdown").get_by_text("360°").click()
    expect(page.locator("#sphere-player .status.error")).to_contain_text("upload.mp4")

    page.reload()
    expect(page.locator("#sphere-player .status.error")).to_be_visible()
    expect(page.locator("#clip-card .name")).to_have_text("upload.mp4")
    expect(page.get_by_label("In", exact=True)).to_have_value("1")
    open_tab(page, "Locate")
    wait_for_status(page, "The export is below")
    expect(page.get_by_label("Prompt")).to_have_value("a dog")
    expect(page.get_by_label("LVS (no flow)")).to_be_checked()
    assert avdemo.load(download_export(page, "overlay.mp4")).duration == pytest.approx(3, abs=0.1)

    with page.expect_popup() as popup:
        page.evaluate("open(location.href)")  # copies sessionStorage
    expect(popup.value.locator("#clip-card .name")).to_have_text("dog-and-sheep.mp4")


def test_a_waiting_job_and_its_export_survive_a_disconnection(browser, proxy, server_url, tmp_path):
    with browser.new_page() as page:
        page.goto(proxy.url)
        wait_for_status(page, re.compile(r"\w"))
        with occupy_worker(server_url):
            upload_files(page, make_concept_video(tmp_path / "upload.mp4", "dog", 2))
            expect(page.locator(".status.busy")).to_contain_text("Waiting for")
            page.get_by_role("button", name="Export").click()
            expect(page.locator(".downloads")).to_contain_text("The export starts when this job has finished")
            proxy.close_connections()
            expect(page.get_by_text("Connection to the server was lost")).to_be_visible()
        with page.expect_event("load"):
            proxy.is_online = True
        expect(page.locator("#clip-card .name")).to_have_text("upload.mp4")
        wait_for_status(page, "The export is below")
        assert avdemo.load(download_export(page, "overlay.mp4")).duration == pytest.approx(2, abs=0.1)


def test_a_lost_session_asks_for_the_file_and_accepts_it(browser, server_url, tmp_path):
    with open_page(browser, server_url, lost_selection_name="upload.mp4") as page:
        wait_for_status(page, "no longer has upload.mp4")
        expect(page.locator("#clip-card")).to_contain_text("drop or choose it again")
        upload_files(page, make_concept_video(tmp_path / "upload.mp4", "dog", 2))
        wait_for_status(page, "in view: dog.")
        stored_context = json.loads(page.evaluate("avdemoSession.serialize()"))
        assert stored_context["selection_name"] == "upload.mp4"
