"""The route guard around a minimal Gradio app, called in process."""

import asyncio
import re
from dataclasses import replace

import gradio as gr
import pytest
from gradio.routes import App
from starlette.middleware import Middleware

from avdemo.ui import routes
from avdemo.ui.clients import ClientId, is_connected
from avdemo.ui.limits import SPACE_LIMITS
from avdemo.ui.routes import RouteGuardMiddleware, UploadParser, is_route_allowed

LIMITS = replace(
    SPACE_LIMITS,
    max_upload_request_bytes=10_000,
    session_storage_bytes=15_000,
    storage_fraction_per_address=0.6,
    max_streams_per_address=2,
)
MULTIPART_HEADERS = {"content-type": "multipart/form-data; boundary=b"}
FILE_HEADER = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.mp4"\r\n\r\n'
FIELD_HEADER = b'--b\r\nContent-Disposition: form-data; name="note"\r\n\r\n'
FIRST_ADDRESS = "1.2.3.4"  # values of X-Forwarded-For; nothing connects to them
SECOND_ADDRESS = "5.6.7.8"
TRAILER = b"\r\n--b--\r\n"
END_MESSAGE = {"type": "http.request", "body": b""}
DISCONNECT_MESSAGE = {"type": "http.disconnect"}


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setattr(gr.route_utils, "GradioMultiPartParser", UploadParser)
    with gr.Blocks(analytics_enabled=False) as blocks:
        gr.File()
    blocks.max_file_size = None
    return App.create_app(blocks, app_kwargs={"middleware": [Middleware(RouteGuardMiddleware, LIMITS)]})


async def send_request(app, method, path, chunks=(), last_message=END_MESSAGE, headers=MULTIPART_HEADERS):
    """Return the response's status. With no `last_message`, the body stalls after the chunks."""
    request_messages = asyncio.Queue()
    for chunk in chunks:
        request_messages.put_nowait({"type": "http.request", "body": chunk, "more_body": True})
    if last_message:
        request_messages.put_nowait(last_message)
    response_messages = asyncio.Queue()
    path, _, query = path.partition("?")
    scope = {
        "type": "http",
        "method": method,
        "path": path,
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
    await app(scope, request_messages.get, response_messages.put)
    return response_messages.get_nowait()["status"]


def send_post(app, route, *arguments, **keywords):
    return asyncio.run(send_request(app, "POST", f"/gradio_api/{route}", *arguments, **keywords))


def list_files(directory):
    return [path.name for path in directory.rglob("*") if path.is_file()]


def test_only_the_expected_post_routes_of_gradio_are_open(app):
    paths = [path for path, methods in app.openapi()["paths"].items() if "post" in methods]
    open_routes = {
        path.removeprefix("/gradio_api/").rstrip("/")
        for path in paths
        if is_route_allowed("POST", re.sub(r"{.*?}", "x", path))
    }
    assert open_routes == {
        "upload",
        "queue/join",
        "cancel",
        "reset",
        "run/{api_name}",
        "call/{api_name}",
        "call/v2/{api_name}",
    }


@pytest.mark.parametrize("route", ["process_recording", "component_server", "component_server/", "stream/1"])
def test_an_unused_route_is_closed(app, route):
    assert send_post(app, route, [FILE_HEADER, b"video", TRAILER]) == 404


@pytest.mark.parametrize("route", ["deep_link", "dev/reload", "proxy=x", "file=https://x", "vibe-code"])
def test_an_unused_get_route_is_not_allowed(route):
    assert not is_route_allowed("GET", f"/gradio_api/{route}")


def test_a_complete_upload_is_stored(app, tmp_path):
    assert send_post(app, "upload", [FILE_HEADER, b"video", TRAILER]) == 200
    assert list_files(tmp_path) == ["a.mp4"]


@pytest.mark.parametrize(
    ("chunks", "last_message", "expected_status"),
    [
        pytest.param([FILE_HEADER, b"video"], DISCONNECT_MESSAGE, 400, id="interrupted"),
        pytest.param([FILE_HEADER, b"video"], None, 408, id="stalled"),
        pytest.param([FILE_HEADER, bytes(6000), bytes(6000), TRAILER], END_MESSAGE, 413, id="too large"),
        pytest.param([FIELD_HEADER, b"text", TRAILER], END_MESSAGE, 400, id="not a file"),
    ],
)
def test_a_failed_upload_leaves_no_file(app, tmp_path, monkeypatch, chunks, last_message, expected_status):
    monkeypatch.setattr(routes, "BODY_IDLE_TIMEOUT_SECONDS", 0.01)
    assert send_post(app, "upload", chunks, last_message) == expected_status
    assert list_files(tmp_path) == []


def test_a_declared_length_over_the_limit_is_refused_before_the_body_arrives(app):
    assert (
        send_post(app, "upload", last_message=None, headers=MULTIPART_HEADERS | {"content-length": "10001"})
        == 413
    )


def test_concurrent_uploads_are_bounded_together(app):
    async def upload_twice():
        chunks = [FILE_HEADER, bytes(9000)]
        uploads = [
            asyncio.create_task(send_request(app, "POST", routes.UPLOAD_PATH, chunks, None)) for _ in range(2)
        ]
        return await next(asyncio.as_completed(uploads))

    assert asyncio.run(upload_twice()) == 503


@pytest.mark.parametrize("route", ["queue/join", "cancel", "run/predict", "call/localize"])
def test_a_json_body_over_the_limit_is_refused(app, route):
    assert send_post(app, route, [b" " * 1_000_000] * 2, headers={"content-type": "application/json"}) == 413


@pytest.mark.parametrize(
    "route", ["queue/data?session_hash=session", "heartbeat/session", "call/localize/event"]
)
def test_a_client_is_connected_only_while_a_stream_is_open(route):
    client = ClientId("address", "session", "event")

    async def report_connection(scope, receive, send):
        await send({"status": is_connected(client)})

    app = RouteGuardMiddleware(report_connection, LIMITS)
    assert asyncio.run(send_request(app, "GET", f"/gradio_api/{route}")) is True
    assert not is_connected(client)


@pytest.mark.parametrize("route", ["queue/data?session_hash=session", "heartbeat/session", "upload_progress"])
def test_open_streams_are_limited_for_each_address(route):
    async def stream_until_disconnect(scope, receive, send):
        await send({"status": 200})
        await receive()

    app = RouteGuardMiddleware(stream_until_disconnect, LIMITS)

    def open_stream(address, last_message=DISCONNECT_MESSAGE):
        return send_request(
            app, "GET", f"/gradio_api/{route}", (), last_message, {"x-forwarded-for": address}
        )

    async def check_statuses():
        streams = [asyncio.create_task(open_stream(FIRST_ADDRESS, None)) for _ in range(2)]
        await asyncio.sleep(0)
        assert await open_stream(FIRST_ADDRESS) == 429
        assert await open_stream(SECOND_ADDRESS) == 200
        streams[0].cancel()
        await asyncio.sleep(0)
        assert await open_stream(FIRST_ADDRESS) == 200

    asyncio.run(check_statuses())


def upload_file(app, address, name):
    """Upload a small file. Two of them fit in an address's quota."""
    chunks = [FILE_HEADER.replace(b"a.mp4", name.encode()), name.encode(), TRAILER]
    assert send_post(app, "upload", chunks, headers=MULTIPART_HEADERS | {"x-forwarded-for": address}) == 200


def test_an_address_over_its_quota_evicts_only_its_oldest_uploads(app, tmp_path):
    upload_file(app, SECOND_ADDRESS, "other.mp4")
    for index in range(4):
        upload_file(app, FIRST_ADDRESS, f"{index}.mp4")
    assert sorted(list_files(tmp_path)) == ["2.mp4", "3.mp4", "other.mp4"]


def test_the_quota_keeps_a_file_that_another_address_also_uploaded(app, tmp_path):
    upload_file(app, SECOND_ADDRESS, "0.mp4")
    for index in range(3):
        upload_file(app, FIRST_ADDRESS, f"{index}.mp4")
    assert "0.mp4" in list_files(tmp_path)
