"""Scores the attention, erasing and the ablations, on emotional clips among neutral ones."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.media import load, write_video
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.evaluation_subsets import EvaluationSubset, score_file
from avdemo.tasks.emotion.label_evaluation import (
    build_accuracy_result,
    predict_probabilities,
)
from avdemo.tasks.emotion.labels import NEUTRAL_INDEX
from avdemo.tasks.emotion.model import Cten, EmotionModel, find_key_segments
from avdemo.tasks.emotion.segments import compute_segment_centers
from avdemo.training.report import Baseline, Metric, MetricResult

NEUTRAL_CLIP_COUNT = 3  # around each emotional clip
MAX_CONCATENATED_VIDEOS = 20  # of each subset, evenly spaced
CONCATENATED_SUBSET = "among neutral clips"


@dataclass(frozen=True)
class ConcatenatedSubset(EvaluationSubset):
    """Videos of one emotional clip among neutral clips of the same speaker."""

    emotional_masks: list[np.ndarray]  # for each video, whether each segment's centre is in that clip


def concatenate_videos(
    runtime: Runtime, model: EmotionModel, subsets: list[EvaluationSubset]
) -> ConcatenatedSubset:
    """Each video is encoded as a file and decoded again, so that its cuts are like those of an upload."""
    result = ConcatenatedSubset(CONCATENATED_SUBSET, [], [], [])
    for subset in subsets:
        rng = np.random.default_rng(0)
        video_items = [item for item in subset.items if item.is_video]
        neutral_items = [item for item in video_items if item.label_index == NEUTRAL_INDEX]
        groups = {item.group for item in neutral_items}
        emotional_items = [
            item for item in video_items if item.label_index != NEUTRAL_INDEX and item.group in groups
        ]
        step = max(1, math.ceil(len(emotional_items) / MAX_CONCATENATED_VIDEOS))
        for item in tqdm(emotional_items[::step], "Concatenating", disable=None, leave=False):
            candidates = [neutral_item for neutral_item in neutral_items if neutral_item.group == item.group]
            indices = rng.choice(
                len(candidates), NEUTRAL_CLIP_COUNT, replace=len(candidates) < NEUTRAL_CLIP_COUNT
            )
            clips = [load(candidates[index].path) for index in indices]
            emotional_index = int(rng.integers(NEUTRAL_CLIP_COUNT + 1))
            clips.insert(emotional_index, load(item.path))
            start = sum(clip.duration for clip in clips[:emotional_index])
            end = start + clips[emotional_index].duration
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory) / "concatenated.mp4"
                write_video(path, clips)
                scores = score_file(runtime, model, path, item.modalities)
            centers = compute_segment_centers(scores.features.edges)
            result.items.append(item)
            result.videos.append(scores.combined)
            result.emotional_masks.append((start <= centers) & (centers < end))
    return result


def evaluate_attention(network: Cten, subset: ConcatenatedSubset) -> Iterator[MetricResult]:
    if not subset.videos:
        return
    yield _build_pointing_result(network, subset, "cten")
    yield build_accuracy_result(subset, predict_probabilities(network, subset.videos), "cten")
    erased_videos = [
        video.keep_segments(
            ~find_key_segments(network.classify_video(video).attention, video.durations[None])[0]
        )
        for video in subset.videos
    ]
    yield build_accuracy_result(subset, predict_probabilities(network, erased_videos), "key segments erased")


def evaluate_ablations(
    model: EmotionModel, subsets: list[EvaluationSubset], concatenated_subset: ConcatenatedSubset
) -> Iterator[MetricResult]:
    if len(model.config.variants) == 1:
        return
    for network in map(model.get_network, model.config.variants):
        method = network.variant.name
        for subset in (*subsets, concatenated_subset):
            if subset.videos:
                yield build_accuracy_result(subset, predict_probabilities(network, subset.videos), method)
        if concatenated_subset.videos:
            yield _build_pointing_result(network, concatenated_subset, method)


def _build_pointing_result(network: Cten, subset: ConcatenatedSubset, method: str) -> MetricResult:
    """How often the segment of top attention is in the emotional clip. Tied segments count fractionally."""
    hit_rates = []
    for video, mask in zip(subset.videos, subset.emotional_masks, strict=True):
        attention = network.classify_video(video).attention[0].sum(-1).numpy()
        hit_rates.append(mask[attention == attention.max()].mean())
    chance_rate = float(np.mean([mask.mean() for mask in subset.emotional_masks]))
    return MetricResult(
        metric=Metric.pointing_accuracy,
        value=float(np.mean(hit_rates)),
        sample_size=len(hit_rates),
        baseline=Baseline(name="random segment", value=chance_rate),
        method=method,
        subset=subset.name,
    )
