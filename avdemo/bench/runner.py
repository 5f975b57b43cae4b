"""Selects the benchmark cases, and runs each by each route."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avdemo.batch.digest import get_settings
from avdemo.bench.api import measure_feature_sharing, measure_task, measure_task_command
from avdemo.bench.fixtures import SPHERICAL_EXAMPLE, get_benchmark_video, write_clip_set
from avdemo.bench.measurement import require_bench_extra, run_in_subprocess
from avdemo.core.tables import TableRow
from avdemo.core.task_spec import InputMode
from avdemo.errors import InputError
from avdemo.registry import BENCHMARKS, TASKS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

CACHED_CLIP_COUNTS = {"short": 200, "long": 2000}  # a clip set's size in the library
UNCACHED_CLIP_COUNT = 12  # a clip set's size for the command and the page

type CaptionedTable = tuple[str, list[TableRow]]


def run_benchmarks(
    task_names: Sequence[str] | None,
    routes: Sequence[str],
    sizes: Sequence[str],
    clips: Sequence[Path],
    runtime: "Runtime | None" = None,
) -> Iterator[CaptionedTable]:
    """Yield a table for each measurement.

    Args:
        task_names: None selects every task that can use `clips`, and adds the measurements across tasks.
        routes: Any of "api", "command" and "page".
        sizes: The sizes of the generated videos and clip sets.
        clips: Files to use instead of generated videos.
        runtime: What the "api" route runs on, in this process. By default each case has a new process.
    """
    is_full_run = task_names is None
    task_names = task_names or [name for name in BENCHMARKS if not clips or _accepts_flat_video(name)]
    cache_directory = get_settings(runtime).cache_directory
    with tempfile.TemporaryDirectory() as directory:
        inputs_by_task = {
            name: _list_inputs(name, sizes, clips, cache_directory, Path(directory)) for name in task_names
        }
        cases = [(name, path) for name, paths in inputs_by_task.items() for path in paths]
        if "api" in routes:
            yield from _measure_library(inputs_by_task, sizes, runtime)
        if "api" in routes and is_full_run:
            rows = _call_isolated(measure_feature_sharing, inputs_by_task["localize"][0], runtime=runtime)
            yield "One task after another on a clip", rows
        if "command" in routes:
            yield "The command line", [measure_task_command(name, path) for name, path in cases]
        tab_cases = [(name, path) for name, path in cases if BENCHMARKS[name].has_tab]
        if "page" in routes and tab_cases:
            yield from _measure_page(tab_cases, is_full_run)


def _accepts_flat_video(task_name: str) -> bool:
    return (
        TASKS[task_name].input_mode is InputMode.CLIP and BENCHMARKS[task_name].example != SPHERICAL_EXAMPLE
    )


def _list_inputs(
    task_name: str, sizes: Sequence[str], clips: Sequence[Path], cache_directory: Path, work_directory: Path
) -> list[Path]:
    benchmark = BENCHMARKS[task_name]
    if TASKS[task_name].input_mode is InputMode.CLIP_SET:
        clip_directory = work_directory / f"{UNCACHED_CLIP_COUNT} clips"
        write_clip_set(clip_directory, UNCACHED_CLIP_COUNT)
        return [clip_directory]
    if benchmark.argument:
        return [Path(benchmark.argument)]
    return [*clips] or [
        run_in_subprocess(get_benchmark_video, benchmark.example, size, cache_directory) for size in sizes
    ]


def _measure_library(
    inputs_by_task: dict[str, list[Path]], sizes: Sequence[str], runtime: "Runtime | None"
) -> Iterator[CaptionedTable]:
    for name, paths in inputs_by_task.items():
        inputs: Sequence[Path | int] = paths
        if TASKS[name].input_mode is InputMode.CLIP_SET:
            inputs = [CACHED_CLIP_COUNTS[size] for size in sizes if size in CACHED_CLIP_COUNTS]
        if inputs:
            rows = [_call_isolated(measure_task, name, case, runtime=runtime) for case in inputs]
            yield f"{name}, in the library", rows


def _call_isolated[R](function: Callable[..., R], *arguments: Any, runtime: "Runtime | None") -> R:
    """Use a new process, unless a runtime is given, which cannot be pickled."""
    return function(*arguments, runtime) if runtime else run_in_subprocess(function, *arguments)


def _measure_page(cases: list[tuple[str, Path]], is_full_run: bool) -> Iterator[CaptionedTable]:
    try:
        require_bench_extra()
    except InputError as error:
        print(error, file=sys.stderr)
        return
    from avdemo.bench.browser import measure_startup, measure_tabs

    yield "The page", list(measure_tabs(cases))
    if is_full_run:
        yield "Starting", measure_startup()
