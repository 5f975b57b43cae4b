"""Launches the page, and runs the server's background threads."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

import gradio as gr
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from avdemo.errors import DISK_FULL_MESSAGE, ModelError, is_disk_full
from avdemo.runtime import DEFAULT_HUB_MODELS, Runtime, resolve_runtime
from avdemo.ui import session_files, zero_gpu
from avdemo.ui.app import TAB_BUILDERS, THEME, build_app
from avdemo.ui.examples import EXAMPLES_DIRECTORY, download_examples, list_examples
from avdemo.ui.job_queue import JOB_QUEUE, QueueFullError
from avdemo.ui.limits import LIMITS
from avdemo.ui.player import read_browser_file
from avdemo.ui.routes import RequestBodyError, RouteGuardMiddleware, UploadParser, format_body_error
from avdemo.ui.sessions import MAX_SESSION_COUNT

EVICTION_INTERVAL_SECONDS = 20
PRELOAD_DELAY_SECONDS = 5  # so that the page loads first; a warmed example needs no encoder
MAX_PENDING_EVENTS = 500  # in Gradio's queue; jobs wait in JOB_QUEUE


def serve(
    port: int | None = None,
    open_browser: bool = True,
    clips: Sequence[Path] = (),
    model: Callable[..., Any] | None = None,
    runtime: Runtime | None = None,
    tab_names: Sequence[str] = tuple(TAB_BUILDERS),
) -> None:
    """Serve the page until interrupted. The last four parameters are those of `build_app`.

    Without `runtime`, it downloads the default encoders first, and runs them on ZeroGPU if the Space has it.
    """
    runtime = runtime or _create_default_runtime()
    Thread(target=download_examples, daemon=True).start()
    _configure_gradio()
    page, _ = build_app(clips, model, runtime, tab_names)
    allowed_paths = [
        EXAMPLES_DIRECTORY,
        *(example.selection.path for example in list_examples(include_missing=True)),
        session_files.get_preview_directory(),
        *clips,
    ]
    page.queue(max_size=MAX_PENDING_EVENTS, default_concurrency_limit=4, api_open=False).launch(
        server_port=port,
        inbrowser=open_browser,
        prevent_thread_lock=True,
        theme=THEME,
        css=read_browser_file("page.css") + read_browser_file("presenter.css"),
        allowed_paths=[str(path) for path in allowed_paths],
        max_file_size=LIMITS.max_upload_bytes,
        max_threads=2 * LIMITS.max_queued_jobs + 16,
        state_session_capacity=MAX_SESSION_COUNT,
        app_kwargs={
            "exception_handlers": {OSError: _format_disk_error, RequestBodyError: format_body_error},
            "middleware": [Middleware(RouteGuardMiddleware, LIMITS)],
        },
        ssr_mode=False,
        run_history=False,
        enable_monitoring=False,
        footer_links=["api", "settings"],
    )
    Thread(target=_preload_encoders, args=(runtime,), daemon=True).start()
    Thread(target=_evict_periodically, daemon=True).start()
    try:
        page.block_thread()
    finally:
        JOB_QUEUE.cancel_all()


def _create_default_runtime() -> Runtime:
    try:
        for hub_model in DEFAULT_HUB_MODELS:
            hub_model.download_files()
    except ModelError as error:  # each job retries the download, and reports its failure
        print(f"avdemo: {error}", file=sys.stderr)
    return zero_gpu.create_runtime() if zero_gpu.is_available() else resolve_runtime()


def _configure_gradio() -> None:
    # The default directory is shared with other apps, whose files the server must neither serve nor evict.
    os.environ["GRADIO_TEMP_DIR"] = str(session_files.get_session_directory())
    # Gradio downloads any input that is given as a URL, of any size, and has no setting to disable that.
    gr.processing_utils.async_ssrf_protected_download = _refuse_url
    gr.route_utils.GradioMultiPartParser = UploadParser  # type: ignore[misc]


def _preload_encoders(runtime: Runtime) -> None:
    """Each step is a separate job, so that a user's job can run between two of them."""
    time.sleep(PRELOAD_DELAY_SECONDS)
    steps = runtime.encoders.image.load, runtime.encoders.audio.load, partial(_preload_text_models, runtime)
    for step in steps:
        with suppress(QueueFullError):  # a job that needs the encoder loads it, and reports any failure
            wait([JOB_QUEUE.submit(step).future])


def _preload_text_models(runtime: Runtime) -> None:
    """Run a text through the text encoders and the class matcher, so that the first query is fast."""
    runtime.encoders.encode_visual_prompts(["a dog"])
    class_names = runtime.load_sound_model().class_names
    runtime.load_prompt_encoder().get_class_matcher(class_names).match_classifier_classes("a dog barks")


def _evict_periodically() -> NoReturn:
    while True:
        session_files.evict_expired_files()
        time.sleep(EVICTION_INTERVAL_SECONDS)


async def _refuse_url(url: str, cache_dir: str) -> str:
    raise gr.Error("URLs are not opened; send the file itself.", print_exception=False)


def _format_disk_error(request: Request, error: OSError) -> PlainTextResponse:
    if not is_disk_full(error):
        raise error
    return PlainTextResponse(DISK_FULL_MESSAGE, HTTPStatus.INSUFFICIENT_STORAGE)
