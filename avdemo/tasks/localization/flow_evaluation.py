"""What the flow attention adds: composed videos of which one half is a frozen frame, with synchrony off."""

import copy
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from avdemo.features.dense_video import DenseVideoExtractor
from avdemo.media import Clip, load, write_video
from avdemo.media.borders import crop_borders, uncrop_maps
from avdemo.progress import ignore_progress
from avdemo.runtime import Runtime
from avdemo.tasks.localization.metrics import score_left_side
from avdemo.tasks.localization.model import Localizer, Method
from avdemo.tasks.localization.pipeline import LocalizationPipeline
from avdemo.tasks.localization.trials import FRAME_HEIGHT, compute_part_size
from avdemo.training.negatives import sample_negatives
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

FROZEN_COPY = "moving source, frozen copy"
MOVING_DISTRACTOR = "frozen source, moving distractor"
ZERO_FLOW = "hear-the-flow, flow zeroed"
MOTION_BASELINE = "highest speed"
MAX_TRIAL_SECONDS = 2.0


@dataclass(frozen=True)
class FlowTrial:
    subset: str
    clip: Clip
    split: float  # where the halves meet, as a fraction of the width
    is_source_left: bool

    def score_heatmap(self, heatmap: np.ndarray) -> float:
        """Return 1 if the maximum is in the source's half, 0.5 for a tie, and otherwise 0."""
        left_score = score_left_side(heatmap, self.split)
        return left_score if self.is_source_left else 1 - left_score


def score_flow_attention(
    clips: list[Clip], labels: list[str], weights: WeightsSource, projection: WeightsSource, runtime: Runtime
) -> ReportSection:
    """Score each clip beside its frozen copy, and frozen beside a moving clip whose label differs.

    Motion alone solves the first condition and fails the second, so only a method that uses both motion and
    the audio scores high in both.
    """
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as directory:
        for trial in tqdm(iter_flow_trials(clips, labels, Path(directory)), "Frozen halves", disable=None):
            for name, heatmap in _iter_heatmaps(trial.clip, weights, projection, runtime):
                scores[trial.subset][name].append(trial.score_heatmap(heatmap))
    results = [
        MetricResult(
            metric=Metric.accuracy,
            value=float(np.mean(samples)),
            sample_size=len(samples),
            baseline=Baseline(name=MOTION_BASELINE, value=float(np.mean(method_scores[MOTION_BASELINE]))),
            method=name,
            subset=subset,
        )
        for subset, method_scores in scores.items()
        for name, samples in method_scores.items()
        if name != MOTION_BASELINE
    ]
    return ReportSection(key="flow_attention", title="One half frozen, synchrony off", results=results)


def iter_flow_trials(clips: list[Clip], labels: list[str], directory: Path) -> Iterator[FlowTrial]:
    """Yield trials whose source alternates between the sides. Each one's file replaces the previous one's."""
    path = directory / "trial.mp4"
    for index, negative_indices in enumerate(sample_negatives(labels, 1)):
        source = clips[index]
        is_source_left = index % 2 == 0
        yield _write_trial(FROZEN_COPY, source, source, is_source_left, path)
        for negative_index in negative_indices:
            yield _write_trial(MOVING_DISTRACTOR, source, clips[negative_index], is_source_left, path)


def _write_trial(subset: str, source: Clip, moving: Clip, is_source_left: bool, path: Path) -> FlowTrial:
    """Write `moving` beside the middle frame of `source`, with the audio of `source`."""
    source = replace(source, end=min(MAX_TRIAL_SECONDS, source.end, moving.end))
    frozen_frame = next(source.frames(size=compute_part_size(source), start=source.end / 2)).pixels
    moving_size = compute_part_size(moving)
    frames = [frame.pixels for frame in moving.frames(source.fps, moving_size, end=source.end)]
    is_moving_left = is_source_left == (subset == FROZEN_COPY)
    remaining_frames = iter(frames)

    def draw_frame(_: object) -> np.ndarray:
        halves = [next(remaining_frames, frames[-1]), frozen_frame]
        return np.hstack(halves if is_moving_left else halves[::-1])

    width = moving_size[0] + frozen_frame.shape[1]
    write_video(path, source, size=(width, FRAME_HEIGHT), draw=draw_frame)
    left_width = moving_size[0] if is_moving_left else frozen_frame.shape[1]
    return FlowTrial(subset, load(path), left_width / width, is_source_left)


def _iter_heatmaps(
    clip: Clip, weights: WeightsSource, projection: WeightsSource, runtime: Runtime
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the mean heatmap of each method, of the ablation, and of the baseline."""
    pipelines: dict[str, LocalizationPipeline] = {
        method: LocalizationPipeline.from_arguments(
            runtime, clip, method=method, weights=weights, projection=projection, synchrony=False
        )
        for method in Method
    }
    flow_pipeline = pipelines[Method.hear_the_flow]
    pipelines[ZERO_FLOW] = replace(flow_pipeline, localizer=zero_flow_input(flow_pipeline.localizer))
    for name, pipeline in pipelines.items():
        heatmap = pipeline.run(ignore_progress).maps.mean(0)
        yield name, heatmap
    content = crop_borders(clip)
    flow = runtime.features.extract_chunk(DenseVideoExtractor(), content).flow.astype(np.float32)
    speed = np.linalg.norm(flow, axis=-1).mean(0, keepdims=True)
    yield MOTION_BASELINE, uncrop_maps(speed, content, heatmap.shape[::-1])[0]


def zero_flow_input(localizer: Localizer) -> Localizer:
    """Return a copy whose attention gets zero flow. The rest of the pipeline still warps along the flow."""
    ablated = copy.deepcopy(localizer)
    attention = ablated.similarity_head.attention
    assert attention is not None
    attention.register_forward_pre_hook(lambda _, inputs: (inputs[0], torch.zeros_like(inputs[1])))
    return ablated
