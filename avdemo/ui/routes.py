"""The routes that the server answers, and the limits on their request bodies.

Gradio registers many routes that avdemo does not use, some of which write files or start processes outside
the job queue. Any route that is not listed here gets 404, including those of later Gradio versions.
"""

import asyncio
import json
import re
from collections import Counter
from contextlib import nullcontext, suppress
from http import HTTPStatus
from pathlib import Path

from gradio.route_utils import GradioMultiPartParser
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from avdemo.ui.clients import get_network_address, track_stream
from avdemo.ui.limits import Limits
from avdemo.ui.upload_quota import UploadQuota

BASE_JSON_BYTES = 1_000_000
JSON_BYTES_PER_FILE = 2000  # a request describes each of its files by path, URL and name
BODY_IDLE_TIMEOUT_SECONDS = 60.0
UPLOAD_PATH = "/gradio_api/upload"
EVENT_STREAM_PATH = "/gradio_api/queue/data"
UPLOAD_PROGRESS_PATH = "/gradio_api/upload_progress"

_STREAM_ROUTES = re.compile(r"/gradio_api/(heartbeat|call(/v2)?/[^/]+)/(?P<stream_key>[^/]+)")
_GET_ROUTES = re.compile(
    r"""
    /(config/?|theme\.css|favicon\.ico|robots\.txt|manifest\.json)?
    | /(assets|static|svelte)/.+
    | /gradio_api/(info/?|openapi\.json|app_id/?|startup-events|upload_progress|queue/data)
    | /gradio_api/file=(?!https?://).+
    """,
    re.VERBOSE | re.DOTALL,
)
# Gradio answers /run only for listeners with queue=False, such as Stop.
_POST_ROUTES = re.compile(r"/gradio_api/(upload|queue/join|cancel|reset/?|(run|call|call/v2)/[^/]+/?)")


class RequestBodyError(HTTPException):
    """A request body that is too large, stalled or interrupted."""


def format_body_error(request: Request, error: RequestBodyError) -> PlainTextResponse:
    """Return the error as plain text, which the page shows as it is."""
    return PlainTextResponse(error.detail, error.status_code, error.headers)


def is_route_allowed(method: str, path: str) -> bool:
    if method in ("GET", "HEAD"):
        return bool(_GET_ROUTES.fullmatch(path) or _STREAM_ROUTES.fullmatch(path))
    return method == "POST" and bool(_POST_ROUTES.fullmatch(path))


class RouteGuardMiddleware:
    """Closes unlisted routes, bounds bodies, uploads and streams, and tracks the open streams."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app = app
        self._limits = limits
        self._active_uploads: set[_BodyReader] = set()
        self._stream_counts_by_address = Counter[str]()
        self._upload_quota = UploadQuota(
            round(limits.storage_fraction_per_address * limits.session_storage_bytes)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif not is_route_allowed(scope["method"], scope["path"]):
            await PlainTextResponse("Not found.", HTTPStatus.NOT_FOUND)(scope, receive, send)
        elif scope["path"] == UPLOAD_PATH:
            await self._receive_upload(scope, receive, send)
        elif scope["method"] == "POST":
            max_bytes = BASE_JSON_BYTES + JSON_BYTES_PER_FILE * self._limits.max_file_count
            await self._app(scope, _BodyReader(scope, receive, max_bytes).receive, send)
        elif scope["path"] in (EVENT_STREAM_PATH, UPLOAD_PROGRESS_PATH) or _STREAM_ROUTES.fullmatch(
            scope["path"]
        ):
            await self._open_stream(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _get_address(self, scope: Scope) -> str:
        return get_network_address(Request(scope), self._limits.is_behind_proxy)

    async def _open_stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        address = self._get_address(scope)
        max_count = self._limits.max_streams_per_address
        if self._stream_counts_by_address[address] >= max_count:
            message = f"This network address already has {max_count} open streams, which is the limit."
            await PlainTextResponse(message, HTTPStatus.TOO_MANY_REQUESTS)(scope, receive, send)
            return
        stream_key = _get_stream_key(scope)
        self._stream_counts_by_address[address] += 1
        try:
            with track_stream(stream_key) if stream_key else nullcontext():
                await self._app(scope, receive, send)
        finally:
            self._stream_counts_by_address -= Counter([address])  # unlike `-= 1`, it removes a count of 0

    async def _receive_upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        storage_bytes = self._limits.session_storage_bytes
        reader = _BodyReader(scope, receive, min(self._limits.max_upload_request_bytes, storage_bytes))

        async def receive_within_storage() -> Message:
            message = await reader.receive()
            # Eviction cannot free the space of a file that is still open.
            if sum(upload.received_bytes for upload in self._active_uploads) > storage_bytes:
                raise RequestBodyError(
                    HTTPStatus.SERVICE_UNAVAILABLE,
                    f"The uploads in progress are over this server's limit of {storage_bytes:,} bytes; "
                    "try again in a minute.",
                )
            return message

        response_messages: list[Message] = []

        async def send_and_record(message: Message) -> None:
            response_messages.append(message)
            await send(message)

        self._active_uploads.add(reader)
        try:
            await self._app(scope, receive_within_storage, send_and_record)
        finally:
            self._active_uploads.remove(reader)
        start_message, *body_messages = response_messages
        if start_message["status"] == HTTPStatus.OK:
            stored_paths = json.loads(b"".join(message.get("body", b"") for message in body_messages))
            self._upload_quota.record_uploads(self._get_address(scope), [*map(Path, stored_paths)])


class UploadParser(GradioMultiPartParser):
    """Gradio's parser keeps the files of an interrupted upload, and holds non-file fields in memory."""

    async def parse(self) -> FormData:
        self.max_fields = 0
        try:
            return await super().parse()
        except BaseException:
            for file in self._files_to_close_on_error:
                with suppress(OSError):  # flushing fails again on a full disk
                    file.close()
                Path(file.name).unlink(missing_ok=True)
            raise


class _BodyReader:
    """An ASGI `receive` that raises RequestBodyError if the body is too large, stalls or is interrupted."""

    def __init__(self, scope: Scope, receive: Receive, max_bytes: int) -> None:
        self.received_bytes = 0
        self._receive = receive
        self._max_bytes = max_bytes
        self._declared_bytes = int(Request(scope).headers.get("content-length", 0))
        self._is_complete = False

    async def receive(self) -> Message:
        if self._is_complete:
            return await self._receive()
        self._check_size(self._declared_bytes)
        try:
            async with asyncio.timeout(BODY_IDLE_TIMEOUT_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise RequestBodyError(
                HTTPStatus.REQUEST_TIMEOUT,
                f"No data of the request body arrived for {BODY_IDLE_TIMEOUT_SECONDS:g} s.",
                {"Connection": "close"},
            ) from None
        if message["type"] == "http.disconnect":
            raise RequestBodyError(HTTPStatus.BAD_REQUEST, "The connection closed during the request body.")
        self.received_bytes += len(message.get("body", b""))
        self._check_size(self.received_bytes)
        self._is_complete = not message.get("more_body", False)
        return message

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise RequestBodyError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The request body is over this server's limit of {self._max_bytes:,} bytes.",
            )


def _get_stream_key(scope: Scope) -> str | None:
    """Return the session hash or event ID whose stream the request opens, if it has one."""
    if scope["path"] == EVENT_STREAM_PATH:
        return Request(scope).query_params.get("session_hash")
    match = _STREAM_ROUTES.fullmatch(scope["path"])
    return match["stream_key"] if match else None
