"""Directories of unlabeled videos as stored examples, for the self-supervised trainers."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import Clip, MediaType, load
from avdemo.training.dataset import (
    DatasetItem,
    DatasetSplits,
    Example,
    SortedGroupSplit,
    read_example,
    require_split_sizes,
    split_by_group,
)

SPLIT_POLICY = SortedGroupSplit(divisor=7)

logger = logging.getLogger(__name__)
_read_cached_example = lru_cache(maxsize=512)(read_example)


class VideoExamples(NamedTuple):
    clip: Clip
    example_paths: list[Path]


def load_video_dataset(
    items: Sequence[DatasetItem], build_examples: Callable[[Clip], Iterable[Path]], requirement: str
) -> DatasetSplits[VideoExamples]:
    """Build each video's examples and split the videos. Unusable files are logged and skipped.

    `requirement` says what a video needs for `build_examples` to yield anything, such as "2 s of audio".
    Videos are grouped by content, so that a copy under another name is not a second video.
    """
    videos: dict[str, VideoExamples] = {}
    usable_items: dict[str, DatasetItem] = {}
    exclusions = []
    for item in tqdm(items, "Building examples", disable=None):
        if item.split == "test":
            exclusions.append(f'{item.path.name} has the split "test".')
            continue
        try:
            clip = load(item.path)
            if clip.media_type is not MediaType.video:
                exclusions.append(f"{item.path.name} is not a video.")
                continue
            video = _build_video(clip, build_examples, requirement)
        except InputError as error:
            logger.warning("Skipped: %s", error)
            exclusions.append(str(error))
            continue
        if duplicate := usable_items.get(clip.visual_id):
            exclusions.append(f"{item.path.name} is a duplicate of {duplicate.path.name}.")
        if not duplicate or duplicate.split != "val":
            usable_items[clip.visual_id] = replace(item, group=clip.visual_id)
            videos[clip.visual_id] = video
    # Batches are sampled by index, so the order is part of a seeded run: "val" first, then by content.
    ordered_items = sorted(usable_items.values(), key=lambda item: (item.split != "val", item.group))
    train, validation = split_by_group(ordered_items, SPLIT_POLICY)
    require_split_sizes(len(train), len(validation), exclusions)
    return DatasetSplits([videos[item.group] for item in train], [videos[item.group] for item in validation])


def _build_video(
    clip: Clip, build_examples: Callable[[Clip], Iterable[Path]], requirement: str
) -> VideoExamples:
    clip.require_audio()
    example_paths = list(build_examples(clip))
    if not example_paths:
        raise InputError(
            f"{clip.name} ({clip.duration:.1f} s) is too short or too quiet: training needs {requirement}."
        )
    return VideoExamples(clip, example_paths)


def list_example_names(*video_sets: list[VideoExamples]) -> list[list[str]]:
    """The file names of each set's examples, for use as a `data_fingerprint`."""
    return [[path.name for video in videos for path in video.example_paths] for videos in video_sets]


def sample_batch(videos: list[VideoExamples], batch_size: int, rng: np.random.Generator) -> list[Example]:
    """One example each from distinct videos, since two examples of one video are not a negative pair."""
    indices = rng.choice(len(videos), min(batch_size, len(videos)), replace=False)
    path_lists = [videos[index].example_paths for index in indices]
    return [_read_cached_example(paths[rng.integers(len(paths))]) for paths in path_lists]
