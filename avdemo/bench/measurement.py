"""Timers, peak memory, and the subprocesses that are measured."""

import multiprocessing
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from avdemo.errors import AvdemoError, InputError

AVDEMO_COMMAND = [sys.executable, "-u", "-m", "avdemo"]
GIGABYTES_PER_MAXRSS_UNIT = (1 if sys.platform == "darwin" else 1024) / 1e9
SERVER_START_TIMEOUT_SECONDS = 600  # the server may have to download the models
SERVER_LOG_NAME = "log"


class ServerProcess(NamedTuple):
    url: str
    pid: int


class CommandUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * GIGABYTES_PER_MAXRSS_UNIT


def run_in_subprocess[R](function: Callable[..., R], *arguments: Any) -> R:
    """Call the function in a new process, so that its peak memory is independent of other measurements."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_command(*arguments: object, cache_directory: Path) -> CommandUsage:
    """Run `avdemo` with the arguments in a subprocess."""
    command = [*AVDEMO_COMMAND, *map(str, arguments)]
    environment = os.environ | {"AVDEMO_CACHE": str(cache_directory)}
    start_time = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        exit_code = os.waitstatus_to_exitcode(wait_status)
        raise AvdemoError(f"avdemo {arguments[0]} exited with status {exit_code}, so it was not timed.")
    return CommandUsage(time.perf_counter() - start_time, usage.ru_maxrss * GIGABYTES_PER_MAXRSS_UNIT)


@contextmanager
def start_server(directory: Path, **variables: object) -> Iterator[ServerProcess]:
    """Run `avdemo serve` in `directory` with these environment variables. It logs to SERVER_LOG_NAME."""
    command = [*AVDEMO_COMMAND, "serve", "--no-browser"]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    log_path = directory / SERVER_LOG_NAME
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            command, env=environment, cwd=directory, stdout=log_file, stderr=log_file, process_group=0
        ) as process,
    ):
        try:
            yield ServerProcess(_wait_for_url(process, log_path), process.pid)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def require_bench_extra() -> None:
    if not (find_spec("playwright") and find_spec("psutil")):
        raise InputError("Timing the page needs the bench extra and Chromium; run pip install '.[bench]'.")


def _wait_for_url(process: subprocess.Popen[bytes], log_path: Path) -> str:
    deadline = time.monotonic() + SERVER_START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        url_match = re.search(r"http://127\.0\.0\.1:\d+", log_path.read_text())
        if url_match:
            return url_match[0]
        time.sleep(0.05)
    raise AvdemoError(f"The server did not start: {log_path.read_text()}")
