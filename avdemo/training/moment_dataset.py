"""Queries in QVHighlights' JSON Lines format, their videos, and sequences joined from those videos."""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.errors import InputError
from avdemo.features.keyframes import KeyframeSequence, load_keyframes
from avdemo.features.store import FeatureStore
from avdemo.media import MediaType, load
from avdemo.training.dataset import (
    DatasetItem,
    FileNameHashSplit,
    require_split_sizes,
    scan_dataset,
    split_by_group,
)
from avdemo.training.manifest import SPLIT_PRECEDENCE, ManifestRow, Split, read_manifest

MIN_CAPTION_COVERAGE = 0.8  # the fraction of a video from which a query is its caption
VALIDATION_DIVISOR = 5  # one in this many unmarked videos is used for validation
EXCERPT_FPS = 12  # excerpts start and end on this grid, so that they can be rendered
MIN_EXCERPT_SECONDS = 5
MAX_EXCERPT_SECONDS = 60.0  # in a joined sequence

type VideoKeyframes = dict[Path, KeyframeSequence]


@dataclass(frozen=True, eq=False)
class MomentQuery:
    text: str
    windows: np.ndarray  # (n, 2) seconds
    duration: float  # of the video
    video_path: Path | None  # without a video, a query still gives the position and length of such moments
    split: Split

    @property
    def is_caption(self) -> bool:
        return bool(np.diff(self.windows).sum() >= MIN_CAPTION_COVERAGE * self.duration)


@dataclass(frozen=True)
class MomentDataset:
    queries: list[MomentQuery]
    video_splits: dict[Path, Split]  # of every video, with or without queries

    @classmethod
    def from_sources(cls, sources: Sequence[Path]) -> Self:
        """Each source is a JSON Lines file, or a directory of videos, of such files or of both."""
        directories = [source for source in sources if source.is_dir()]
        manifest_paths = dict.fromkeys(
            path.resolve()
            for source in sources
            for path in (sorted(source.rglob("*.jsonl")) if source in directories else [source])
        )
        video_splits: dict[Path, Split] = {item.path.resolve(): "train" for item in scan_dataset(directories)}
        paths_by_name = defaultdict[str, list[Path]](list)
        for path in video_splits:
            for name in {path.stem, path.name}:
                paths_by_name[name].append(path)
        queries = []
        for row in (row for path in manifest_paths for row in read_manifest(path)):
            video_path = _find_video_path(row, paths_by_name)
            if row.has_value("query") or row.has_value("relevant_windows"):
                text = textwrap.shorten(row.get_text("query"), MAX_TEXT_LENGTH, placeholder="")
                queries.append(MomentQuery(text, *_parse_windows(row), video_path, row.split))
            elif video_path not in video_splits:
                continue
            elif row.label:
                caption = row.label.replace("_", " ")
                queries.append(MomentQuery(caption, np.array([[0.0, 1.0]]), 1.0, video_path, row.split))
            if video_path:
                previous_split = video_splits.get(video_path, "train")
                video_splits[video_path] = max(previous_split, row.split, key=SPLIT_PRECEDENCE.index)
        return cls(queries, video_splits)

    def extract_keyframes(self, store: FeatureStore) -> tuple[VideoKeyframes, VideoKeyframes]:
        """Return the training videos and the validation videos. Test videos are never opened."""
        action_paths = {query.video_path for query in self.queries if not query.is_caption}
        videos = {}
        exclusions = []
        for path, split in tqdm(self.video_splits.items(), "Extracting features", disable=None):
            if split == "test":
                exclusions.append(f'{path.name} has the split "test".')
                continue
            try:
                clip = load(path)
                if clip.media_type is not MediaType.video:
                    exclusions.append(f"{path.name} is not a video.")
                    continue
                keyframes = load_keyframes(
                    store, clip, motion_crops=path in action_paths and clip.duration <= MAX_EXCERPT_SECONDS
                )
            except InputError as error:
                tqdm.write(f"Skipped: {error}", sys.stderr)
                exclusions.append(str(error))
            else:
                videos[path] = replace(keyframes, thumbnails=np.empty(0, bytes))  # unused, and large
        validation_paths = select_validation_videos({path: self.video_splits[path] for path in videos})
        train_videos = {path: video for path, video in videos.items() if path not in validation_paths}
        validation_videos = {path: video for path, video in videos.items() if path in validation_paths}
        require_split_sizes(len(train_videos), len(validation_videos), exclusions)
        return train_videos, validation_videos


def select_validation_videos(video_splits: Mapping[Path, Split]) -> set[Path]:
    """Return the videos marked "val", and a fraction of those marked "train" by a hash of the file name."""
    items = [DatasetItem(path, path.parent, path.name, split) for path, split in video_splits.items()]
    return {item.path for item in split_by_group(items, FileNameHashSplit(VALIDATION_DIVISOR)).validation}


def sample_excerpt(duration: float, rng: np.random.Generator) -> tuple[float, float]:
    """Return the start and end of a random part of a clip, from MIN_EXCERPT_SECONDS long to the whole."""
    frame_count = int(duration * EXCERPT_FPS)
    length = int(rng.integers(min(MIN_EXCERPT_SECONDS * EXCERPT_FPS, frame_count), frame_count + 1))
    start_frame = int(rng.integers(frame_count - length + 1))
    return start_frame / EXCERPT_FPS, (start_frame + length) / EXCERPT_FPS


def join_excerpts(
    videos: Sequence[KeyframeSequence], rng: np.random.Generator
) -> tuple[KeyframeSequence, np.ndarray]:
    """Concatenate the features of a random excerpt of each video. Also return their (n + 1,) edges."""
    spans = []
    for video in videos:
        excess_seconds = max(video.duration - MAX_EXCERPT_SECONDS, 0)
        span = sample_excerpt(video.duration - excess_seconds, rng)
        start, end = np.add(span, video.edges[0] + rng.uniform(0, excess_seconds))
        spans.append((start, max(end, start + 0.1)))
    return join_spans(videos, spans)


def join_spans(
    videos: Sequence[KeyframeSequence], spans: Sequence[tuple[float, float]]
) -> tuple[KeyframeSequence, np.ndarray]:
    """Concatenate the features of one span of each video. Also return their (n + 1,) edges."""
    excerpts = []
    excerpt_edges = [0.0]
    for video, (start, end) in zip(videos, spans, strict=True):
        excerpts.append(_cut_excerpt(video, start, end, excerpt_edges[-1]))
        excerpt_edges.append(float(excerpts[-1].edges[-1]))
    arrays = {
        field.name: np.concatenate([getattr(excerpt, field.name) for excerpt in excerpts])
        for field in fields(KeyframeSequence)
    }
    arrays["edges"] = np.concatenate([[0.0], *(excerpt.edges[1:] for excerpt in excerpts)])
    return KeyframeSequence(**arrays), np.array(excerpt_edges)


def _cut_excerpt(video: KeyframeSequence, start: float, end: float, new_start: float) -> KeyframeSequence:
    """Shift `start` to `end` so that it begins at `new_start`. Like a long video, it has no motion crops."""
    first_index, last_index = video.find_segments(np.array([start, end - 1e-6]))
    is_in_excerpt = (start <= video.motion_times) & (video.motion_times < end)
    return KeyframeSequence(
        edges=np.r_[start, video.edges[first_index + 1 : last_index + 1], end] + new_start - start,
        embeddings=video.embeddings[first_index : last_index + 1],
        thumbnails=video.thumbnails[:0],
        crop_times=video.crop_times[:0],
        crop_embeddings=video.crop_embeddings[:0],
        motion_times=video.motion_times[is_in_excerpt] + new_start - start,
        motion=video.motion[is_in_excerpt],
    )


def _find_video_path(row: ManifestRow, paths_by_name: Mapping[str, list[Path]]) -> Path | None:
    if row.file:
        return row.get_path().resolve()
    paths = paths_by_name.get(row.get_text("vid", ""), [])
    if len(paths) > 1:
        raise row.make_error(f'may mean {paths[0]} or {paths[1]}; remove one, or add a "file"')
    return paths[0] if paths else None


def _parse_windows(row: ManifestRow) -> tuple[np.ndarray, float]:
    """Return the row's windows, clipped to its duration, and that duration."""
    duration = row.get_number("duration")
    try:
        windows = [
            (float(start), min(float(end), duration)) for start, end in row.extra_fields["relevant_windows"]
        ]
    except (KeyError, TypeError, ValueError):
        windows = []
    if not (windows and all(0 <= start < end for start, end in windows)):
        raise row.make_error('needs "relevant_windows" as [[start, end]], in seconds within its "duration"')
    return np.array(windows), duration
