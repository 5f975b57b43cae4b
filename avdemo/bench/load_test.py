"""Concurrent clients of the endpoints of a server on loopback, which has a Space's limits."""

import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import psutil
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

from avdemo.bench.fixtures import EXAMPLES, create_uncached_copy
from avdemo.bench.measurement import SERVER_LOG_NAME, ServerProcess, measure_seconds, start_server
from avdemo.core.tables import TableRow
from avdemo.errors import AvdemoError
from avdemo.media import compute_content_id, load, write_video

CLIENT_COUNT = 8
REQUEST_COUNT = 200
REQUESTS_PER_USAGE_SAMPLE = 25
DAMAGED_FILE_PROBABILITY = 0.1
CANCELLATION_PROBABILITY = 0.1
NEW_FILE_PROBABILITY = 0.6
ENDPOINT_NAMES = ("localize", "localize", "moments", "events", "foley", "emotion", "match", "matrix")
SPANS_BY_ANIMAL = {"dog": (0, 2), "sheep": (3.2, 5.2)}  # the seconds of the example in which it is audible
CLIP_NAME = "clip.mp4"  # of every upload, which is the case most likely to mix up clients' files
# The storage limits are far below a Space's, so that REQUEST_COUNT requests reach them.
SERVER_VARIABLES = {"SPACE_ID": "bench", "AVDEMO_CACHE_GB": 0.02, "AVDEMO_VISITS_GB": 0.03}


class LoadTest:
    def __init__(self, server: ServerProcess, directory: Path) -> None:
        self.outcome_counts = Counter[str]({"Correct": 0, "Refused": 0, "Cancelled": 0, "Wrong file": 0})
        self.latencies: list[float] = []
        self.usage_rows: list[TableRow] = []
        self._server = server
        self._directory = directory
        self._lock = Lock()
        for animal, (start, end) in SPANS_BY_ANIMAL.items():
            span = load(EXAMPLES / "dog-and-sheep.mp4", start=start, end=end)
            write_video(directory / animal / CLIP_NAME, span, size=(640, 240))
        self._damaged_path = directory / "damaged" / CLIP_NAME
        self._damaged_path.parent.mkdir()
        self._damaged_path.write_bytes((directory / "dog" / CLIP_NAME).read_bytes()[:600])

    def run_client(self, seed: int) -> None:
        rng = random.Random(seed)
        animal = list(SPANS_BY_ANIMAL)[seed % len(SPANS_BY_ANIMAL)]
        source_path = self._directory / animal / CLIP_NAME
        client = Client(
            self._server.url,
            verbose=False,
            analytics_enabled=False,
            download_files=self._directory / str(seed),
        )
        clip_path = create_uncached_copy(source_path, self._directory)
        for _ in range(REQUEST_COUNT // CLIENT_COUNT):
            if rng.random() < NEW_FILE_PROBABILITY:
                clip_path = create_uncached_copy(source_path, self._directory)
            self._send_request(client, clip_path, animal, rng)

    def _send_request(self, client: Client, clip_path: Path, animal: str, rng: random.Random) -> None:
        random_value = rng.random()
        is_damaged = random_value < DAMAGED_FILE_PROBABILITY
        endpoint_name = rng.choice(ENDPOINT_NAMES)
        upload = handle_file(self._damaged_path if is_damaged else clip_path)
        arguments: list[Any] = [[upload] if endpoint_name == "matrix" else upload]
        if endpoint_name == "moments":
            arguments.append(f"a {animal}")
        start_time = time.perf_counter()
        job = client.submit(*arguments, api_name=f"/{endpoint_name}")
        if random_value > 1 - CANCELLATION_PROBABILITY:
            time.sleep(0.3 + rng.random())
            job.cancel()
            self._record_outcome("Cancelled")
            return
        try:
            summary, file_paths = job.result()
        except AppError as error:
            self._record_outcome("Refused" if is_damaged and CLIP_NAME in str(error) else f"Failed: {error}")
            return
        is_correct = not is_damaged and _is_result_of(summary, file_paths, clip_path, animal)
        self._record_outcome("Correct" if is_correct else "Wrong file", time.perf_counter() - start_time)

    def _record_outcome(self, outcome: str, latency: float | None = None) -> None:
        with self._lock:
            self.outcome_counts[outcome] += 1
            if latency is not None:
                self.latencies.append(latency)
            if self.outcome_counts.total() % REQUESTS_PER_USAGE_SAMPLE == 0:
                self.usage_rows.append(self._measure_usage())

    def _measure_usage(self) -> TableRow:
        disk_bytes = 0
        for path in (self._directory / "cache").rglob("*"):
            with suppress(OSError):  # the server may have evicted it
                disk_bytes += path.stat().st_size
        return {
            "Requests": self.outcome_counts.total(),
            "Memory (GB)": psutil.Process(self._server.pid).memory_info().rss / 1e9,
            "Disk (MB)": round(disk_bytes / 1e6),
        }


def run_load_test() -> list[list[TableRow]]:
    """Return a table of outcomes and latencies, and one of the server's memory and disk usage."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with (
            start_server(directory, AVDEMO_CACHE=directory / "cache", **SERVER_VARIABLES) as server,
            ThreadPoolExecutor(CLIENT_COUNT) as pool,
        ):
            load_test = LoadTest(server, directory)
            total_seconds = measure_seconds(lambda: list(pool.map(load_test.run_client, range(CLIENT_COUNT))))
        log = (directory / SERVER_LOG_NAME).read_text()
    if "Traceback" in log:
        raise AvdemoError(f"The server logged an exception: {log}")
    summary_row: TableRow = {
        **load_test.outcome_counts,
        "Total (s)": total_seconds,
        "Median latency (s)": float(np.median(load_test.latencies)),
        "95th percentile (s)": float(np.quantile(load_test.latencies, 0.95)),
    }
    return [[summary_row], load_test.usage_rows]


def _is_result_of(summary: dict[str, Any], file_paths: list[str], clip_path: Path, animal: str) -> bool:
    """Whether both the response and the downloaded result.json describe the uploaded file."""
    source = summary.get("source") or summary["sources"][0]
    sound_spans = summary.get("heard")
    if sound_spans and animal not in sound_spans[0]["label"]:
        return False
    return source["id"] == compute_content_id(clip_path) and source["id"] in Path(file_paths[-1]).read_text()
