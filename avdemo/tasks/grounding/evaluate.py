"""`avdemo evaluate grounding`: every method and the baselines, on real queries and on joined clips."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.base import concatenate_features
from avdemo.features.events import segment_events
from avdemo.features.keyframes import load_keyframes
from avdemo.features.shot_detection import load_shots
from avdemo.features.shots import detect_cuts
from avdemo.features.sparse_video import SparseVideoExtractor
from avdemo.media import Clip, load
from avdemo.media.borders import crop_borders
from avdemo.models.uboco import EventEncoder
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.grounding.captioned_videos import find_caption_directory
from avdemo.tasks.grounding.evaluate_captions import evaluate_captions
from avdemo.tasks.grounding.joined_video import render_joined_video
from avdemo.tasks.grounding.model import MODEL_CLASSES, GroundingModel, Method
from avdemo.tasks.grounding.moment import Span
from avdemo.tasks.grounding.pipeline import find_moments
from avdemo.tasks.grounding.proposals import VideoIndex
from avdemo.tasks.grounding.visual_search import encode_query
from avdemo.training.manifest import MANIFEST_NAME
from avdemo.training.moment_dataset import (
    MomentDataset,
    MomentQuery,
    join_spans,
    sample_excerpt,
    select_validation_videos,
)
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.training.temporal_metrics import (
    compute_boundary_f1,
    compute_mean_average_precision,
    compute_recall_at_1,
)
from avdemo.weights import WeightsSource

CLIPS_PER_SEQUENCE = 8
USES_PER_CLIP = 3
LONG_METHOD_NAME = "any, all other sequences joined"
DISSOLVE_SECONDS = {"cuts": 0.0, "dissolves": 1.0}  # by subset
BOUNDARY_TOLERANCE_SECONDS = 0.5
BASELINE_SPANS = {"whole video": (0, 1), "middle half": (0.25, 0.75)}  # in fractions of the video
RETRIEVAL_METRICS: dict[Metric, Callable[..., float]] = {
    Metric.r1_at_0_5: partial(compute_recall_at_1, iou_threshold=0.5),
    Metric.r1_at_0_7: partial(compute_recall_at_1, iou_threshold=0.7),
    Metric.map: compute_mean_average_precision,
}


def evaluate_grounding(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """`data_directory` has moments/ and captioned/ with their manifests, or itself has queries and videos.

    The sections are "actions", on real queries, "scenes" and "boundaries", on joined clips, and
    "qvhighlights". A section is omitted if there is no data for it.
    """
    runtime = resolve_runtime(runtime)
    caption_directory = find_caption_directory([data_directory])
    create_evaluator = partial(_Evaluator, runtime, weights, projection)
    actions, captions = _read_queries(data_directory, split)
    can_join = len(captions) > CLIPS_PER_SEQUENCE  # an absent query needs one further video
    if not (actions or can_join or caption_directory):
        raise InputError(
            f'{data_directory} has no query with a video and "split": "{split}"; see docs/moments.md.'
        )
    sections = []
    if actions:
        evaluator = create_evaluator()
        for query in tqdm(actions, "Real queries", disable=None):
            evaluator.add_query(load(str(query.video_path)), query.text, query.windows)
        results = evaluator.compute_retrieval_results()
        sections.append(ReportSection(key="actions", title="Actions in real videos", results=results))
    if can_join:
        scene_results = []
        boundary_results = []
        for subset, dissolve_seconds in DISSOLVE_SECONDS.items():
            evaluator = create_evaluator(subset)
            _evaluate_joined_videos(evaluator, captions, dissolve_seconds)
            scene_results += evaluator.compute_retrieval_results()
            boundary_results += evaluator.compute_boundary_results()
        sections.append(ReportSection(key="scenes", title="Scenes in joined clips", results=scene_results))
        sections.append(
            ReportSection(key="boundaries", title="Boundaries of joined clips", results=boundary_results)
        )
    if caption_directory:
        models: dict[Method, GroundingModel | None] = {
            method: runtime.load_model(model_class, select_weights(weights, method))
            for method, model_class in MODEL_CLASSES.items()
        }
        sections.append(evaluate_captions(caption_directory, split, models | {Method.events: None}, runtime))
    return EvaluationReport(task="grounding", split=split, sections=sections)


class _Evaluator:
    """Collects each method's and baseline's predictions on one subset, with the ground truth."""

    def __init__(
        self, runtime: Runtime, weights: WeightsSource, projection: WeightsSource, subset: str = ""
    ) -> None:
        self._runtime = runtime
        self._weights = weights
        self._projection = projection
        self._subset = subset
        self._predicted_spans = defaultdict[str, list[list[Span]]](list)
        self._expected_spans: list[np.ndarray] = []
        self._is_rejected = defaultdict[str, list[bool]](list)  # of each absent query
        self._is_rejected_when_long: list[bool] = []
        self._predicted_boundaries = defaultdict[str, list[list[float]]](list)
        self._expected_boundaries: list[np.ndarray] = []

    def add_query(self, clip: Clip, text: str, windows: np.ndarray) -> None:
        self._expected_spans.append(windows)
        for name, spans in self._predict_spans(clip, text).items():
            self._predicted_spans[name].append(spans)

    def add_absent_query(self, clip: Clip, text: str) -> None:
        for name, spans in self._predict_spans(clip, text).items():
            self._is_rejected[name].append(not spans)

    def add_long_absent_queries(self, clips: Sequence[Clip], texts: Sequence[str]) -> None:
        """Search the keyframes of all the `clips`, end to end. Every method has the same regions."""
        runtime = self._runtime
        videos = [load_keyframes(runtime.features, clip) for clip in clips]
        keyframes, _ = join_spans(videos, [(clip.start, clip.end) for clip in clips])
        index = VideoIndex.from_keyframes(keyframes, runtime.load_model(EventEncoder))
        for text in texts:
            query = encode_query(runtime.load_prompt_encoder(), text)
            regions = index.compute_similarity(query.text_embedding, query.concept).propose_regions()
            self._is_rejected_when_long.append(not regions)

    def add_boundaries(self, clip: Clip, boundaries: np.ndarray) -> None:
        store = self._runtime.features
        keyframes = load_keyframes(store, clip)
        frames = concatenate_features(list(store.iter_chunks(SparseVideoExtractor(), crop_borders(clip))))
        encoder = self._runtime.load_model(
            EventEncoder, select_weights(self._weights, EventEncoder.model_type)
        )
        shots = load_shots(store, clip, self._runtime.load_shot_detector())
        predictions = {
            EventEncoder.model_type: segment_events(keyframes, encoder, shots=shots).edges[1:-1],
            "every cut": frames.times[detect_cuts(frames.times, frames.frame_differences)].tolist(),
            "even eighths": np.linspace(0, clip.end, CLIPS_PER_SEQUENCE + 1)[1:-1].tolist(),
            "middle half": [fraction * clip.end for fraction in BASELINE_SPANS["middle half"]],
        }
        self._expected_boundaries.append(boundaries)
        for name, times in predictions.items():
            self._predicted_boundaries[name].append(times)

    def compute_retrieval_results(self) -> list[MetricResult]:
        results = []
        for metric, compute_metric in RETRIEVAL_METRICS.items():
            values = {
                name: compute_metric(spans, self._expected_spans)
                for name, spans in self._predicted_spans.items()
            }
            results += self._build_results(metric, values, len(self._expected_spans), "middle half")
        if self._is_rejected:
            values = {name: float(np.mean(flags)) for name, flags in self._is_rejected.items()}
            sample_size = len(self._is_rejected["middle half"])
            results += self._build_results(Metric.specificity, values, sample_size, "middle half")
        if self._is_rejected_when_long:
            values = {LONG_METHOD_NAME: float(np.mean(self._is_rejected_when_long)), "middle half": 0.0}
            results += self._build_results(
                Metric.specificity, values, len(self._is_rejected_when_long), "middle half"
            )
        return results

    def compute_boundary_results(self) -> list[MetricResult]:
        values = {
            name: compute_boundary_f1(times, self._expected_boundaries, BOUNDARY_TOLERANCE_SECONDS)
            for name, times in self._predicted_boundaries.items()
        }
        sample_size = sum(map(len, self._expected_boundaries))
        return self._build_results(Metric.boundary_f1, values, sample_size, "every cut")

    def _predict_spans(self, clip: Clip, text: str) -> dict[str, list[Span]]:
        predictions = {}
        for method in Method:
            result = find_moments(
                clip,
                text,
                method=method,
                weights=select_weights(self._weights, method),
                projection=self._projection,
                runtime=self._runtime,
            )
            predictions[str(method)] = [(moment.start, moment.end) for moment in result.moments]
        for name, (start_fraction, end_fraction) in BASELINE_SPANS.items():
            predictions[name] = [(start_fraction * clip.end, end_fraction * clip.end)]
        return predictions

    def _build_results(
        self, metric: Metric, values: Mapping[str, float], sample_size: int, baseline_name: str
    ) -> list[MetricResult]:
        baseline = Baseline(name=baseline_name, value=values[baseline_name])
        return [
            MetricResult(
                metric=metric,
                value=value,
                sample_size=sample_size,
                baseline=baseline,
                method=name,
                subset=self._subset,
            )
            for name, value in values.items()
            if name != baseline_name
        ]


def select_weights(weights: WeightsSource, model_type: str) -> WeightsSource:
    """Return `weights`, or None for the default ones if it is a local path without this model's file."""
    if weights is None or model_type == Method.events:
        return None
    path = Path(weights).expanduser()
    if path.is_dir():
        return path if (path / f"{model_type}.safetensors").exists() else None
    return weights if not path.exists() or path.stem == model_type else None


def _read_queries(data_directory: Path, split: str) -> tuple[list[MomentQuery], list[MomentQuery]]:
    """Return the split's action queries, and one caption for each of its captioned videos."""
    subdirectories = [data_directory / "moments", data_directory / "captioned"]
    directories = [directory for directory in subdirectories if (directory / MANIFEST_NAME).exists()]
    actions = []
    caption_by_video: dict[Path | None, MomentQuery] = {}
    for directory in directories or [data_directory]:
        dataset = MomentDataset.from_sources([directory])
        queries = [query for query in dataset.queries if query.video_path and query.split == split]
        if not queries and split == "val":
            validation_paths = select_validation_videos(dataset.video_splits)
            queries = [query for query in dataset.queries if query.video_path in validation_paths]
        actions += [query for query in queries if not query.is_caption]
        if directory.name != "moments":
            caption_by_video |= {query.video_path: query for query in queries if query.is_caption}
    return actions, list(caption_by_video.values())


def _evaluate_joined_videos(
    evaluator: _Evaluator, captions: Sequence[MomentQuery], dissolve_seconds: float
) -> None:
    """Query each sequence with its own captions, and with as many captions of other videos."""
    rng = np.random.default_rng(0)
    usable_count = len(captions) // CLIPS_PER_SEQUENCE * CLIPS_PER_SEQUENCE
    permutations = [rng.permutation(len(captions))[:usable_count] for _ in range(USES_PER_CLIP)]
    sequences = np.reshape(permutations, (-1, CLIPS_PER_SEQUENCE))
    joined_clips = []
    with tempfile.TemporaryDirectory() as directory:
        for number, caption_indices in enumerate(tqdm(sequences, "Joined clips", disable=None)):
            clips = [load(str(captions[index].video_path)) for index in caption_indices]
            excerpts = [load(clip.path, None, *sample_excerpt(clip.duration, rng)) for clip in clips]
            path = Path(directory) / f"{number}.mp4"
            edges = render_joined_video(path, excerpts, dissolve_seconds)
            joined_clip = load(path)
            joined_clips.append(joined_clip)
            evaluator.add_boundaries(joined_clip, edges[1:-1])
            for position, index in enumerate(caption_indices):
                evaluator.add_query(joined_clip, captions[index].text, edges[None, position : position + 2])
            absent_indices = np.setdiff1d(np.arange(len(captions)), caption_indices)
            for index in rng.choice(absent_indices, CLIPS_PER_SEQUENCE):
                evaluator.add_absent_query(joined_clip, captions[index].text)
        for numbers in np.arange(len(sequences)).reshape(USES_PER_CLIP, -1):  # each uses every video once
            for number in numbers if len(numbers) > 1 else ():
                other_clips = [joined_clips[other] for other in numbers if other != number]
                evaluator.add_long_absent_queries(
                    other_clips, [captions[index].text for index in sequences[number]]
                )
