"""Timings of each task through the library and through the command line.

Modules that import torch are imported on use: the process that only starts subprocesses must stay small,
since Linux counts its memory in their peaks.
"""

import copy
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import avdemo
from avdemo.bench.fixtures import EXAMPLES, write_cached_clip_set
from avdemo.bench.measurement import get_peak_gigabytes, measure_command, measure_seconds
from avdemo.core.tables import TableRow
from avdemo.media import Clip, load
from avdemo.registry import BENCHMARKS, TASKS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

COLD_RUN_COUNT = 3
MAX_REPEATED_SECONDS = 10  # a slower cold run is not repeated
WARM_UP_SECONDS = 2
FURTHER_QUERIES = ("a man rides a horse", "a tree on a hill", "a cartoon animal", "a red car")
AUDIO_QUERY = "birds sing"
EXPLORE_FRAME_COUNT = 16 * 16_384  # the shortest run that uses all 16 environments


@dataclass
class BenchmarkCase:
    """One task's measurements. `runtime` is replaced whenever they need an empty feature cache."""

    task_name: str
    runtime: "Runtime"
    directory: Path  # temporary

    def clear_cache(self) -> None:
        self.runtime = _copy_with_empty_cache(self.runtime, self.directory)

    def run_task(self, inputs: Any, **overrides: Any) -> Any:
        """Call the task function with the options of its BenchmarkSpec."""
        task = TASKS[self.task_name]
        options = task.parse_options(BENCHMARKS[self.task_name].options).run.to_keywords()
        return task.import_function()(inputs, **options | overrides, runtime=self.runtime)

    def measure_cold_run(self, path: Path, run: Callable[[Clip], object] | None = None) -> float:
        """Return the median seconds with the models loaded and an empty cache, which is then left filled."""
        run = run or self.run_task
        precision = self.runtime.encoders.image.precision
        print(f"Timing {path.name} on {self.runtime.devices.device} in {precision}", file=sys.stderr)
        self.clear_cache()
        run(load(EXAMPLES / f"{BENCHMARKS[self.task_name].example}.mp4", end=WARM_UP_SECONDS))
        durations = []
        for _ in range(COLD_RUN_COUNT):
            self.clear_cache()
            durations.append(measure_seconds(lambda: run(load(path))))
            if durations[0] > MAX_REPEATED_SECONDS:
                break
        return float(np.median(durations))

    def measure_cached_run(self, clip: Clip) -> tuple[Any, float]:
        """Return the result and the seconds, which include whatever `describe` computes lazily."""
        start_time = time.perf_counter()
        result = self.run_task(clip)
        result.describe()
        return result, time.perf_counter() - start_time

    def measure_export(self, result: Any, **save_options: Any) -> float:
        return measure_seconds(partial(result.save, self.directory / "export", **save_options))


def measure_task(task_name: str, case_input: Path | int, runtime: "Runtime | None" = None) -> TableRow:
    """Time a task in the library, on a file or on a clip set of `case_input` clips."""
    from avdemo.bench import reference_models
    from avdemo.runtime import resolve_runtime

    with tempfile.TemporaryDirectory() as directory:
        case = BenchmarkCase(task_name, resolve_runtime(runtime), Path(directory))
        measure = CUSTOM_MEASUREMENTS.get(task_name, _measure_clip_task)
        row = measure(case, case_input)
    row["Peak (GB)"] = get_peak_gigabytes()  # before the reference network raises it
    measure_reference = reference_models.REFERENCE_MEASUREMENTS.get(task_name)
    if measure_reference and isinstance(case_input, Path):
        reference_seconds = measure_reference(load(case_input), case.runtime.devices.device)
        row["Reference (s)"] = reference_seconds
        row["Times faster"] = reference_seconds / float(row["Cold (s)"])
    return row


def measure_task_command(task_name: str, path: Path) -> TableRow:
    """Time a task's command twice, including start-up, loading the models and saving."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [task_name, path, *format_benchmark_flags(task_name), "--again", "-o", f"{directory}/out"]
        cold_usage = measure_command(*arguments, cache_directory=Path(directory, "cache"))
        warm_usage = measure_command(*arguments, cache_directory=Path(directory, "cache"))
    return {
        "Task": task_name,
        "Clip": path.name,
        "Cold (s)": cold_usage.seconds,
        "Warm (s)": warm_usage.seconds,
        "Peak (GB)": cold_usage.peak_gigabytes,
    }


def format_benchmark_flags(task_name: str) -> list[str]:
    """Return the command-line flags of the task's benchmark case."""
    benchmark = BENCHMARKS[task_name]
    flags = {option.name: option.flags[-1] for option in TASKS[task_name].list_options()}
    option_flags = [f"{flags[name]}={value}" for name, value in benchmark.options.items()]
    return [*option_flags, *benchmark.command_flags]


def measure_feature_sharing(path: Path, runtime: "Runtime | None" = None) -> list[TableRow]:
    """Run the tasks in turn on one clip, and count the encoder inputs of each."""
    from avdemo.runtime import resolve_runtime

    functions: dict[str, Callable[..., object]] = {
        "localize": avdemo.localize,
        "match": avdemo.check_match,
        "moments": partial(avdemo.find_moments, query=AUDIO_QUERY),
        "foley": avdemo.generate_sound,
        "emotion": avdemo.read_emotion,
    }
    runtime = copy.copy(resolve_runtime(runtime))
    image_encoder: Any = _RecordingEncoder(runtime.encoders.image)
    audio_encoder: Any = _RecordingEncoder(runtime.encoders.audio)
    runtime.encoders = replace(runtime.encoders, image=image_encoder, audio=audio_encoder)
    earlier_hashes: set[int] = set()
    rows: list[TableRow] = []
    with tempfile.TemporaryDirectory() as directory:
        runtime = _copy_with_empty_cache(runtime, Path(directory))
        for function in functions.values():
            function(load(EXAMPLES / "talker.mp4", end=1), runtime=runtime)  # loads the models
        for name, function in functions.items():
            image_encoder.input_hashes.clear()
            audio_encoder.input_hashes.clear()
            seconds = measure_seconds(partial(function, load(path), runtime=runtime))
            input_hashes = image_encoder.input_hashes + audio_encoder.input_hashes
            rows.append(
                {
                    "Task": name,
                    "Time (s)": seconds,
                    "Images": image_encoder.input_hashes.total(),
                    "Audio windows": audio_encoder.input_hashes.total(),
                    "Already encoded": len(earlier_hashes & input_hashes.keys()),
                }
            )
            earlier_hashes.update(input_hashes)
    return rows


class _RecordingEncoder:
    """Wraps an image or audio encoder, and counts its inputs by hash."""

    def __init__(self, encoder: Any) -> None:
        self.input_hashes = Counter[int]()
        self._encoder = encoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def encode_images(self, images: np.ndarray, *arguments: Any, **keywords: Any) -> Any:
        self.input_hashes.update(hash(image.tobytes()) for image in images)
        return self._encoder.encode_images(images, *arguments, **keywords)

    def encode_windows(self, waveforms: np.ndarray) -> np.ndarray:
        self.input_hashes.update(hash(waveform.tobytes()) for waveform in waveforms)
        return self._encoder.encode_windows(waveforms)

    def encode_blocks(self, waveforms: np.ndarray, block_count: int) -> np.ndarray:
        self.input_hashes.update(hash((waveform.tobytes(), block_count)) for waveform in waveforms)
        return self._encoder.encode_blocks(waveforms, block_count)


def _copy_with_empty_cache(runtime: "Runtime", parent_directory: Path) -> "Runtime":
    """A shallow copy shares the loaded weights, which a new Runtime would read again while it is timed."""
    from avdemo.features.store import FeatureStore

    runtime = copy.copy(runtime)
    runtime.settings = replace(runtime.settings, cache_directory=Path(tempfile.mkdtemp(dir=parent_directory)))
    runtime.features = FeatureStore(runtime.settings, runtime.encoders, runtime.devices)
    return runtime


def _build_clip_row(clip: Clip, cold_seconds: float) -> TableRow:
    return {"Clip": clip.name, "Length (s)": round(clip.duration), "Cold (s)": cold_seconds}


def _measure_clip_task(case: BenchmarkCase, path: Path, **save_overrides: Any) -> TableRow:
    """The measurement of any task that has no entry in CUSTOM_MEASUREMENTS."""
    cold_seconds = case.measure_cold_run(path)
    clip = load(path)
    result, cached_seconds = case.measure_cached_run(clip)
    save_options = TASKS[case.task_name].parse_options(BENCHMARKS[case.task_name].options).save.to_keywords()
    return _build_clip_row(clip, cold_seconds) | {
        "Cached (s)": cached_seconds,
        "Export (s)": case.measure_export(result, **save_options | save_overrides),
    }


def _measure_moments(case: BenchmarkCase, path: Path) -> TableRow:
    cold_seconds = case.measure_cold_run(path)
    clip = load(path)

    def measure_query(query: str) -> float:
        return measure_seconds(partial(case.run_task, clip, query=query))

    return _build_clip_row(clip, cold_seconds) | {
        "Further query (s)": max(map(measure_query, FURTHER_QUERIES)),
        "First audio query (s)": measure_query(AUDIO_QUERY),
        "Events (s)": measure_seconds(partial(avdemo.split_events, clip, runtime=case.runtime)),
    }


def _measure_foley(case: BenchmarkCase, path: Path) -> TableRow:
    def synthesize_track(engine: str, clip: Clip) -> None:
        # With a prompt the whole clip gets audio, and with footsteps its motion is analyzed too.
        for _ in case.run_task(clip, engine=engine).blocks():
            pass

    library_seconds = case.measure_cold_run(path, partial(synthesize_track, "library"))
    im2wav_seconds = case.measure_cold_run(path, partial(synthesize_track, "im2wav"))
    clip = load(path)
    return _build_clip_row(clip, im2wav_seconds) | {
        "Further take (s)": measure_seconds(partial(synthesize_track, "im2wav", clip)),
        "Library (s)": library_seconds,
        "Library, further take (s)": measure_seconds(partial(synthesize_track, "library", clip)),
        "Export (s)": case.measure_export(case.run_task(clip, engine="library")),
    }


def _measure_emotion(case: BenchmarkCase, path: Path) -> TableRow:
    row = _measure_clip_task(case, path)
    result = case.run_task(load(path))
    erased_indices = range(len(result.segments) // 2)
    return row | {"Erasing (s)": measure_seconds(lambda: result.erase(erased_indices).describe())}


def _measure_clustering(case: BenchmarkCase, clip_count: int) -> TableRow:
    case.clear_cache()
    clip_directory = case.directory / "clips"
    embedding_seconds = write_cached_clip_set(clip_directory, clip_count, case.runtime.features)
    start_time = time.perf_counter()
    result = case.run_task(clip_directory)
    cached_seconds = time.perf_counter() - start_time
    return {
        "Clips": clip_count,
        "Embedding a new clip (s)": embedding_seconds,
        "Cluster, cached (s)": cached_seconds,
        "Map (s)": measure_seconds(lambda: result.tiles),
        "Export (s)": case.measure_export(result),
    }


def _measure_exploration(case: BenchmarkCase, game: Path) -> TableRow:
    print(f"Timing {game.name} on {case.runtime.devices.local_device}", file=sys.stderr)
    update_times: list[float] = []
    result = avdemo.explore(
        game.name,
        frames=EXPLORE_FRAME_COUNT,
        progress=lambda fraction: update_times.append(time.perf_counter()),
        runtime=case.runtime,
    )
    timed_frame_count = EXPLORE_FRAME_COUNT * (1 - 1 / len(update_times))  # from the first update on
    episode = result.play()
    return {
        "Game": game.name,
        "Frames a second": round(timed_frame_count / (update_times[-1] - update_times[0])),
        "Episode length (s)": episode.duration,
        "Playing (s)": measure_seconds(result.play),
        "Export (s)": case.measure_export(episode),
    }


CUSTOM_MEASUREMENTS: dict[str, Callable[[BenchmarkCase, Any], TableRow]] = {
    "moments": _measure_moments,
    "foley": _measure_foley,
    "emotion": _measure_emotion,
    "match": partial(_measure_clip_task, offset=0.5),  # so that the export has something to correct
    "sphere": partial(_measure_clip_task, rotation=90),
    "cluster": _measure_clustering,
    "explore": _measure_exploration,
}
