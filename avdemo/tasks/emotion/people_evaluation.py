"""Scores `Emotion.people` on two labelled videos side by side, with the audio of one of them."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.media import Frame, fit, load, write_video
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.dataset import LabeledItem
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.pipeline import read_emotion
from avdemo.tasks.emotion.result import Emotion
from avdemo.training.report import Baseline, Metric, MetricResult
from avdemo.weights import WeightsSource

MAX_PAIR_COUNT = 16
MAX_VIDEO_SIDE_PIXELS = 640
ROLES = ("heard", "not heard")  # of the left and the right person


def evaluate_people(
    runtime: Runtime, weights: WeightsSource, items: list[LabeledItem]
) -> Iterator[MetricResult]:
    """The baseline gives both people the label of the whole clip. A person who is not found is an error."""
    outcomes = []
    for pair in tqdm(_sample_pairs(items), "Reading pairs", disable=None, leave=False):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "pair.mp4"
            _write_pair(path, *pair)
            result = read_emotion(load(path), senses=pair[0].modalities, weights=weights, runtime=runtime)
        for side, item in enumerate(pair):
            expected_label = LABELS[item.target.argmax()]
            outcomes.append((_get_side_label(result, side) == expected_label, result.label == expected_label))
    for side, role in enumerate(ROLES if outcomes else []):
        accuracy, baseline_accuracy = np.mean(outcomes[side :: len(ROLES)], 0)
        yield MetricResult(
            metric=Metric.accuracy,
            value=accuracy,
            sample_size=len(outcomes) // len(ROLES),
            baseline=Baseline(name="the clip's label", value=baseline_accuracy),
            subset=role,
        )


def _sample_pairs(items: list[LabeledItem]) -> list[tuple[LabeledItem, LabeledItem]]:
    """A pair is of one collection, and differs in speaker and label. A speaker has several labels."""
    rng = np.random.default_rng(0)
    group_labels = {(item.collection, item.group, item.label_index) for item in items}
    label_counts = Counter((collection, group) for collection, group, _ in group_labels)
    videos = [item for item in items if label_counts[item.collection, item.group] > 1 and item.is_video]
    pairs = []
    for index in rng.permutation(len(videos))[:MAX_PAIR_COUNT]:
        left = videos[index]
        candidates = [
            item
            for item in videos
            if item.collection == left.collection
            and item.group != left.group
            and item.label_index != left.label_index
        ]
        if candidates:
            pairs.append((left, candidates[rng.integers(len(candidates))]))
    return pairs


def _write_pair(path: Path, left_item: LabeledItem, right_item: LabeledItem) -> None:
    left_clip = load(left_item.path)
    right_clip = load(right_item.path)
    left_clip = replace(left_clip, end=min(left_clip.end, right_clip.end))
    width, height = (side // 2 * 2 for side in fit(left_clip.width, left_clip.height, MAX_VIDEO_SIDE_PIXELS))

    def draw_pair(frame: Frame) -> np.ndarray:
        times = np.array([frame.time])
        return np.hstack(
            [next(clip.require_frames().pixels(times, (width, height))) for clip in (left_clip, right_clip)]
        )

    write_video(path, left_clip, size=(2 * width, height), draw=draw_pair, fast=True)


def _get_side_label(result: Emotion, side: int) -> str | None:
    """Return the label of the person who is seen longest in the left half (0) or the right half (1)."""
    people = [person for person in result.people if (sum(person.segments[0].faces[0][::2]) > 1) == side]
    return max(people, key=lambda person: len(person.segments)).label if people else None
