"""Timings of each task through the page in Chromium, from the upload to the finished result."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import psutil
from playwright.sync_api import Page, Response, sync_playwright

from avdemo.bench.fixtures import EXAMPLES, create_uncached_copy
from avdemo.bench.measurement import measure_command, measure_seconds, start_server
from avdemo.core.tables import TableRow
from avdemo.errors import AvdemoError
from avdemo.media import find_media
from avdemo.registry import BENCHMARKS

TAB_LABELS = {"localize": "Locate", "sphere": "360°", "explore": "Curiosity"}  # otherwise the task's name
ACTION_TIMEOUT_MILLISECONDS = 3_600_000
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.2
IDLE_WAIT_MILLISECONDS = 2000
# A job can end before its first view is sent, so the status need never be busy. Right after another job,
# an unchanged status is ignored, since Gradio resends that job's last view.
DETECT_FINISHED_JOB_SCRIPT = """(status, followsJob) => {
  const initialText = status.textContent;
  const job = { hasStarted: !followsJob, isFinished: false };
  window.benchmarkJob = job;
  new MutationObserver(() => {
    const isBusy = status.classList.contains("busy");
    job.hasStarted ||= isBusy || status.textContent !== initialText;
    job.isFinished ||= job.hasStarted && !isBusy && status.querySelector("p").textContent !== "";
  }).observe(status, { childList: true, subtree: true });
}"""


def measure_startup() -> list[TableRow]:
    with tempfile.TemporaryDirectory() as directory_name, _open_browser_page() as page:
        directory = Path(directory_name)
        help_seconds = min(measure_command("--help", cache_directory=directory).seconds for _ in range(3))
        arguments = ["localize", EXAMPLES / "dog-and-sheep.mp4", "--no-overlay", "-o", directory / "out"]
        measure_command(*arguments, cache_directory=directory)  # caches the first example's features
        start_time = time.perf_counter()
        with start_server(directory, AVDEMO_CACHE=directory) as server:
            page.goto(server.url)
            page.locator(".status.busy").wait_for()
            interactive_seconds = time.perf_counter() - start_time
            page.locator(".status:not(.busy)").wait_for()
            result_seconds = time.perf_counter() - start_time
    return [
        {
            "--help (s)": help_seconds,
            "Launch to a usable page (s)": interactive_seconds,
            "To the warmed example (s)": result_seconds,
        }
    ]


def measure_tabs(cases: list[tuple[str, Path]]) -> Iterator[TableRow]:
    """Yield a row for each task name and input. A task without a tab has none."""
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(Path(directory), AVDEMO_CACHE=f"{directory}/cache") as server,
        _open_browser_page() as page,
    ):
        page.goto(server.url)
        page.locator(".status.busy").wait_for()
        _run_job(page, lambda: _upload_files(page, [EXAMPLES / "cow.jpg", EXAMPLES / "cow.ogg"]))
        for task_name, path in cases:
            tab = page.get_by_role("tab", name=TAB_LABELS.get(task_name, task_name.title()))
            if not tab.count():
                continue
            tab.click()
            _wait_until_idle(page)
            files = [create_uncached_copy(file, Path(directory)) for file in _list_files(path)]
            with _sample_memory(server.pid) as memory_samples:
                timings = _measure_tab(page, task_name, files)
            yield {"Task": task_name, "Clip": path.name, **timings, "Peak (GB)": max(memory_samples) / 1e9}
            _select_small_example(page)  # so that the next tab opens quickly


def _measure_tab(page: Page, task_name: str, files: list[Path]) -> TableRow:
    options = BENCHMARKS[task_name].options
    text = options.get("query") or options.get("prompt")
    heatmap_times: list[float] = []

    def run_analysis() -> None:
        if task_name == "explore":
            _run_job(page, page.get_by_role("button", name="New game").click)
            return
        _run_job(page, lambda: _upload_files(page, files))
        if text:
            page.locator(".text-input input:visible").fill(text)
            _run_job(page, lambda: page.keyboard.press("Enter"), follows_job=True)
        error_status = page.locator(".status.error:visible")
        if error_status.count():
            raise AvdemoError(error_status.inner_text())

    def record_response(response: Response) -> None:
        if ".bin" in response.url:
            heatmap_times.append(time.perf_counter())

    page.on("response", record_response)
    start_time = time.perf_counter()
    timings: TableRow = {"Cold (s)": measure_seconds(run_analysis)}
    _select_small_example(page)  # uploading the selected file again would start no job
    _wait_until_idle(page)
    timings["Warm (s)"] = measure_seconds(run_analysis)
    page.remove_listener("response", record_response)
    if task_name == "localize":
        timings["First heatmap (s)"] = heatmap_times[0] - start_time
    return timings


def _run_job(page: Page, trigger: Callable[[], object], *, follows_job: bool = False) -> None:
    """Call `trigger`, and wait until a job of the visible tab has finished."""
    page.locator(".status:visible").evaluate(DETECT_FINISHED_JOB_SCRIPT, follows_job)
    trigger()
    page.wait_for_function("window.benchmarkJob.isFinished")


def _select_small_example(page: Page) -> None:
    page.get_by_role("button", name="Photo + sound").click()
    page.locator("#clip-card").get_by_text("sound from cow.ogg").wait_for()


def _wait_until_idle(page: Page) -> None:
    page.wait_for_timeout(IDLE_WAIT_MILLISECONDS)
    page.locator(".status:not(.busy):visible p:not(:empty)").wait_for()


def _upload_files(page: Page, files: list[Path]) -> None:
    page.locator("#dropzone input").set_input_files(files)


def _list_files(path: Path) -> list[Path]:
    if path.is_dir():
        return find_media(path)
    return [path] if path.exists() else []  # a game's name is not a file


@contextmanager
def _open_browser_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(
            executable_path=executable_path, args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(ACTION_TIMEOUT_MILLISECONDS)
        yield page


@contextmanager
def _sample_memory(pid: int) -> Iterator[list[int]]:
    """Yield a list to which the process's resident size in bytes is appended until the block ends."""
    process = psutil.Process(pid)
    samples = [process.memory_info().rss]
    stop_event = Event()

    def collect_samples() -> None:
        while not stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
            samples.append(process.memory_info().rss)

    Thread(target=collect_samples).start()
    try:
        yield samples
    finally:
        stop_event.set()
