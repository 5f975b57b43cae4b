"""The downloaded examples, against a loopback server, and the gallery."""

import hashlib
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from avdemo.settings import ASSETS
from avdemo.ui import examples
from avdemo.ui.app import TAB_BUILDERS
from avdemo.ui.clients import LOCAL_CLIENT
from avdemo.ui.examples import EXAMPLE_RECORDS, EXAMPLES_DIRECTORY, download_examples, list_examples
from avdemo.ui.sessions import Session
from tests.ui.browser_actions import open_tab, wait_for_status


@pytest.fixture
def remote_path(tmp_path, monkeypatch):
    """The served file of the only downloaded example, which opens Locate."""
    path = shutil.copy(EXAMPLES_DIRECTORY / "talker.mp4", tmp_path / "remote.mp4")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        record = EXAMPLE_RECORDS[0] | {
            "file": "real.mp4",
            "url": f"http://127.0.0.1:{server.server_port}/remote.mp4",
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
            "opens": ["Locate"],
        }
        bundled_records = [record for record in EXAMPLE_RECORDS if "url" not in record]
        monkeypatch.setattr(examples, "EXAMPLE_RECORDS", [record, *bundled_records])
        monkeypatch.setenv("AVDEMO_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("AVDEMO_DOWNLOAD_EXAMPLES")
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield path
        server.shutdown()


def test_a_download_opens_the_tab_for_new_sessions_only(remote_path):
    earlier_session = Session(LOCAL_CLIENT)
    assert earlier_session.get_selection("Locate").name == "dog-and-sheep.mp4"
    (path,) = download_examples()
    assert path.read_bytes() == remote_path.read_bytes()
    assert list_examples()[0].selection.path == path
    assert Session(LOCAL_CLIENT).get_selection("Locate").path == path
    assert earlier_session.get_selection("Locate").name == "dog-and-sheep.mp4"


def test_an_example_is_downloaded_once_unless_it_is_damaged(remote_path, capsys):
    (path,) = download_examples()
    download_examples()
    assert capsys.readouterr().err.count("GET") == 1
    path.write_bytes(b"damaged")
    download_examples()
    assert path.read_bytes() == remote_path.read_bytes()


@pytest.mark.parametrize("fault", ["another hash", "not found", "turned off"])
def test_without_a_valid_download_the_bundled_example_is_used(remote_path, monkeypatch, fault):
    if fault == "another hash":
        remote_path.write_bytes(b"replaced")
    elif fault == "not found":
        remote_path.unlink()
    else:
        monkeypatch.setenv("AVDEMO_DOWNLOAD_EXAMPLES", "0")
    assert download_examples() == []
    assert Session(LOCAL_CLIENT).get_selection("Locate").name == "dog-and-sheep.mp4"


def test_records_name_existing_tabs_and_downloads_are_credited():
    credits_text = (ASSETS / "CREDITS.md").read_text(encoding="utf-8")
    for record in EXAMPLE_RECORDS:
        assert {*record.get("opens", ())} <= {*record["tabs"]} <= TAB_BUILDERS.keys()
        assert record.get("suggestions", {}).keys() <= TAB_BUILDERS.keys()
        assert "url" not in record or (record["credit"] and record["file"] in credits_text)


def test_the_gallery_follows_the_tab_and_a_suggestion_runs(page):
    sphere_button = page.locator("#examples button", has_text="Meadow")
    expect(sphere_button).to_be_hidden()
    page.get_by_text("Examples for other tabs").click()
    expect(sphere_button).to_be_visible()
    assert sphere_button.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    open_tab(page, "Moments")
    expect(page.locator("#examples button", has_text="Which twin?")).to_be_hidden()
    wait_for_status(page, "“a dog barks”")
    page.locator(".suggestions").get_by_role("button", name="a submarine").click()
    expect(page.get_by_label("Query")).to_have_value("a submarine")
    wait_for_status(page, "“a submarine”")
