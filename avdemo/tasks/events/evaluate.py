"""`avdemo evaluate events`: shots and chapters of sequences that are edited from single-shot videos."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from avdemo.features.base import concatenate_features
from avdemo.features.events import segment_events
from avdemo.features.keyframes import load_keyframes
from avdemo.features.shot_detection import Transition, detect_shots, load_shots
from avdemo.features.shots import detect_cuts
from avdemo.features.sparse_video import iter_frame_signals
from avdemo.media import Clip, load
from avdemo.media.borders import crop_borders
from avdemo.media.synthetic import write_frames
from avdemo.models.shot_model import ShotDetector
from avdemo.models.uboco import EventEncoder
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.events.editing import (
    Edit,
    KnownTransition,
    Style,
    list_single_shot_videos,
    plan_edit,
    plan_scenes,
    read_source,
    render_edit,
)
from avdemo.tasks.events.weights import load_event_models
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.training.temporal_metrics import compute_boundary_f1
from avdemo.weights import WeightsSource

SEQUENCE_COUNT = 3  # of each condition
SEQUENCE_SECONDS = 40.0
SHOT_FRAME_SIZE = (192, 108)
SHOT_TOLERANCE_SECONDS = 0.1  # outside a transition
SCENE_SEQUENCE_COUNT = 5  # of each condition
SCENES_PER_SEQUENCE = 5
SCENE_FRAME_SIZE = (384, 216)
CHAPTER_TOLERANCE_SECONDS = 0.5
MAX_CACHED_PIXELS = 1_000_000  # in one frame of each decoded source together; about 750 MB in all
BASELINE_NAME = "evenly spaced"  # with the true number of boundaries
OVERALL_SUBSET = "all"

type BoundaryDetector = Callable[[Path], Sequence[float]]
"""Maps a video file to the times of its transitions."""


class Condition(NamedTuple):
    style: Style = Style()
    rates: Sequence[int] = (24, 25, 30)
    dropped_fraction: float = 0.0  # of the frames, which makes the rate variable


SHOT_CONDITIONS = {
    "plain": Condition(),
    "flashes": Condition(Style(flash_rate=0.5)),
    "fast motion": Condition(Style(speed=2, camera_frequency=0.7)),
    "wide pans": Condition(Style(camera_frequency=0.25, camera_zoom=2.5)),
    "dark": Condition(Style(gain=0.25)),
    "black and white": Condition(Style(is_greyscale=True)),
    "low frame rate": Condition(rates=(3, 5, 8)),
    "variable frame rate": Condition(dropped_fraction=0.5),
}
SCENE_CONDITIONS = {
    "color": Condition(rates=(10,)),
    "dark, black and white": Condition(Style(gain=0.5, is_greyscale=True), (10,)),
}


def evaluate_events(
    data_directory: Path, split: str = "test", weights: WeightsSource = None, runtime: Runtime | None = None
) -> EvaluationReport:
    """The manifests in `data_directory` list videos of one shot each."""
    runtime = resolve_runtime(runtime)
    paths = list_single_shot_videos([data_directory], split)
    encoder, detector = load_event_models(runtime, weights)
    sections = [*evaluate_shots(paths, detector), _evaluate_chapters(paths, runtime, encoder, detector)]
    return EvaluationReport(task="events", split=split, sections=sections)


def evaluate_shots(
    paths: Sequence[Path],
    detector: ShotDetector,
    other_detectors: Mapping[str, BoundaryDetector] | None = None,
) -> list[ReportSection]:
    """Return the F1 by condition, and the recall and the accuracy of the type by type of transition."""
    tallies = defaultdict[str, defaultdict[str, _Tally]](lambda: defaultdict(_Tally))  # by subset and method
    is_type_correct = []
    expected_types = []
    plan = partial(plan_edit, len(paths), SEQUENCE_SECONDS)
    for subset, clip, expected in _iter_videos(paths, SHOT_CONDITIONS, SEQUENCE_COUNT, plan, SHOT_FRAME_SIZE):
        signals = concatenate_features(list(iter_frame_signals(crop_borders(clip))))
        shots = detect_shots(signals, detector, clip.start, clip.end)[1:]
        predictions = {
            detector.model_type: [shot.start for shot in shots],
            "difference peaks": signals.times[detect_cuts(signals.times, signals.frame_differences)].tolist(),
            **{name: detect(clip.path) for name, detect in (other_detectors or {}).items()},
            BASELINE_NAME: _space_evenly(clip, len(expected)),
        }
        for name, times in predictions.items():
            matches = match_transitions(times, expected)
            for key in subset, OVERALL_SUBSET:
                tallies[key][name].add_counts(len(matches), len(times), len(expected))
            for index, known in enumerate(expected):
                tallies[known.transition][name].add_counts(index in matches, 0, 1)
        for index, shot_index in match_transitions(predictions[detector.model_type], expected).items():
            expected_types.append(expected[index].transition)
            is_type_correct.append(shots[shot_index].transition is expected[index].transition)
    f1_results = [
        result
        for subset in (OVERALL_SUBSET, *SHOT_CONDITIONS)
        for result in _report_tallies(Metric.f1, tallies[subset], subset)
    ]
    type_results = [
        result
        for transition in Transition
        for result in _report_tallies(Metric.recall, tallies[transition], str(transition))
    ]
    if expected_types:
        cut_fraction = expected_types.count(Transition.cut) / len(expected_types)
        type_results.append(
            MetricResult(
                metric=Metric.accuracy,
                value=float(np.mean(is_type_correct)),
                sample_size=len(expected_types),
                baseline=Baseline(name="always a cut", value=cut_fraction),
                method=detector.model_type,
                subset="type of a detected transition",
            )
        )
    return [
        ReportSection(key="shots", title="Shot transitions", results=f1_results),
        ReportSection(key="transitions", title="Shot transitions by type", results=type_results),
    ]


def match_transitions(times: Sequence[float], expected: Sequence[KnownTransition]) -> dict[int, int]:
    """Map the index of each detected transition to that of its time. A time matches at most one."""
    matches: dict[int, int] = {}
    for index, (start, end, _) in enumerate(expected):
        for time_index, time in enumerate(times):
            is_near = start - SHOT_TOLERANCE_SECONDS <= time <= end + SHOT_TOLERANCE_SECONDS
            if is_near and time_index not in matches.values():
                matches[index] = time_index
                break
    return matches


@dataclass
class _Tally:
    match_count: int = 0
    predicted_count: int = 0
    expected_count: int = 0

    def add_counts(self, match_count: int, predicted_count: int, expected_count: int) -> None:
        self.match_count += match_count
        self.predicted_count += predicted_count
        self.expected_count += expected_count

    def compute_metric(self, metric: Metric) -> float:
        if metric is Metric.recall:
            return self.match_count / self.expected_count
        return 2 * self.match_count / max(self.predicted_count + self.expected_count, 1)


def _report_tallies(metric: Metric, tallies: Mapping[str, _Tally], subset: str) -> list[MetricResult]:
    values = {name: tally.compute_metric(metric) for name, tally in tallies.items()}
    return _build_results(metric, values, tallies[BASELINE_NAME].expected_count, subset) if values else []


def _build_results(
    metric: Metric, values: Mapping[str, float], sample_size: int, subset: str
) -> list[MetricResult]:
    baseline = Baseline(name=BASELINE_NAME, value=values[BASELINE_NAME])
    return [
        MetricResult(
            metric=metric, value=value, sample_size=sample_size, baseline=baseline, method=name, subset=subset
        )
        for name, value in values.items()
        if name != BASELINE_NAME
    ]


def _evaluate_chapters(
    paths: Sequence[Path], runtime: Runtime, encoder: EventEncoder, detector: ShotDetector
) -> ReportSection:
    results = []
    plan = partial(plan_scenes, len(paths), SCENES_PER_SEQUENCE)
    for subset, condition in SCENE_CONDITIONS.items():
        predicted = defaultdict[str, list[list[float]]](list)
        expected = []
        for _, clip, transitions in _iter_videos(
            paths, {subset: condition}, SCENE_SEQUENCE_COUNT, plan, SCENE_FRAME_SIZE
        ):
            keyframes = load_keyframes(runtime.features, clip, motion_crops=False)
            shots = load_shots(runtime.features, clip, detector)
            expected.append([known.start for known in transitions])
            predicted["chapters"].append(segment_events(keyframes, encoder, shots=shots).edges[1:-1])
            predicted["UBoCo alone"].append(segment_events(keyframes, encoder).edges[1:-1])
            predicted["every shot"].append([shot.start for shot in shots[1:]])
            predicted[BASELINE_NAME].append(_space_evenly(clip, len(transitions)))
        values = {
            name: compute_boundary_f1(times, expected, CHAPTER_TOLERANCE_SECONDS)
            for name, times in predicted.items()
        }
        results += _build_results(Metric.boundary_f1, values, sum(map(len, expected)), subset)
    return ReportSection(key="chapters", title="Scenes of several shots", results=results)


def _space_evenly(clip: Clip, count: int) -> list[float]:
    return np.linspace(clip.start, clip.end, count + 2)[1:-1].tolist()


def _iter_videos(
    paths: Sequence[Path],
    conditions: Mapping[str, Condition],
    count: int,
    plan: Callable[[np.random.Generator], Edit],
    size: tuple[int, int],
) -> Iterator[tuple[str, Clip, list[KnownTransition]]]:
    """Yield `count` temporary videos of each condition, with its name and their transitions."""
    get_source = lru_cache(MAX_CACHED_PIXELS // (size[0] * size[1]))(
        lambda index: read_source(paths[index], size)
    )
    names = [name for name in conditions for _ in range(count)]
    with tempfile.TemporaryDirectory() as directory:
        for number, name in enumerate(tqdm(names, "Edited videos", disable=None)):
            rng = np.random.default_rng(number)
            style, rates, dropped_fraction = conditions[name]
            edit = plan(rng)
            rate = rates[number % len(rates)]
            ticks = np.arange(round(edit.duration * rate))
            ticks = ticks[(rng.random(len(ticks)) >= dropped_fraction) | (ticks == 0)]
            times = ticks / rate
            path = Path(directory) / f"{number}.mp4"
            frames = render_edit(edit, get_source, times, size, style, rng)
            write_frames(path, frames, ticks.tolist(), rate, size)
            # A transition shows from the first frame after it.
            frame_edges = np.append(times, edit.duration)
            transitions = []
            for start, end, transition in edit.transitions:
                start, end = frame_edges[times.searchsorted([start, end])].tolist()
                transitions.append(KnownTransition(start, end, transition))
            yield name, load(path), transitions
