"""A video as a sequence of segments, each represented by one keyframe."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from avdemo.features.base import concatenate_features
from avdemo.features.sparse_video import (
    MotionCropExtractor,
    MotionCropFeatures,
    SparseVideoExtractor,
    SparseVideoFeatures,
)
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.media.borders import crop_borders
from avdemo.progress import Progress, ignore_progress

MOTION_RATE = 4  # values a second
MAX_DENSE_CROP_SECONDS = 5  # clip duration up to which there are two motion crops a second, instead of one


@dataclass(frozen=True, eq=False)
class KeyframeSequence:
    edges: np.ndarray  # (K + 1,) seconds on the source's clock, from the in point to the out point
    embeddings: np.ndarray  # (K, D) float32 unit vectors
    thumbnails: np.ndarray  # (K,) JPEG bytes
    crop_times: np.ndarray  # (C,) of the motion crops; may be empty
    crop_embeddings: np.ndarray  # (C, D)
    motion_times: np.ndarray  # (M,)
    motion: np.ndarray  # (M,) mean grey levels of change

    @classmethod
    def from_features(
        cls, features: SparseVideoFeatures, crops: MotionCropFeatures | None, start: float, end: float
    ) -> Self:
        crops = crops or MotionCropFeatures(features.keyframe_times[:0], features.keyframe_embeddings[:0])
        keyframe_indices = features.times.searchsorted(features.keyframe_times)
        transitions = [
            first + _find_transition(features.color_layout[first : last + 1])
            for first, last in pairwise(keyframe_indices)
        ]
        motion_bins = features.times * MOTION_RATE // 1
        _, bin_starts, bin_sizes = np.unique(motion_bins, return_index=True, return_counts=True)
        return cls(
            edges=np.r_[start, features.times[transitions], end],
            embeddings=features.keyframe_embeddings.astype(np.float32),
            thumbnails=features.thumbnails,
            crop_times=crops.times,
            crop_embeddings=crops.embeddings.astype(np.float32),
            motion_times=np.add.reduceat(features.times, bin_starts) / bin_sizes,
            motion=np.add.reduceat(features.motion, bin_starts) / bin_sizes,
        )

    @property
    def duration(self) -> float:
        return float(self.edges[-1] - self.edges[0])

    @property
    def centers(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def find_segments(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the segment that contains each time."""
        return self.edges[1:-1].searchsorted(times, "right")

    def get_thumbnail(self, start: float, end: float) -> bytes:
        """Return the JPEG of the segment at the middle of a span."""
        return bytes(self.thumbnails[self.find_segments(np.array((start + end) / 2))])


def get_crop_stride(duration: float) -> int:
    """Return the `stride` of the motion crops of a clip of `duration` seconds."""
    return 1 if duration <= MAX_DENSE_CROP_SECONDS else 2


def load_keyframes(
    store: FeatureStore, clip: Clip, motion_crops: bool = False, progress: Progress = ignore_progress
) -> KeyframeSequence:
    """Return a video's keyframes, without constant borders. A repeated call returns the memoized object.

    Motion crops take several times as long as the rest.
    """
    clip = crop_borders(clip)

    def build_sequence() -> KeyframeSequence:
        crops = None
        if motion_crops:  # first, since that pass also caches the keyframes
            extractor = MotionCropExtractor(get_crop_stride(clip.duration))
            crops = concatenate_features(list(store.iter_chunks(extractor, clip, progress)))
        chunks = store.iter_chunks(
            SparseVideoExtractor(), clip, ignore_progress if motion_crops else progress
        )
        return KeyframeSequence.from_features(concatenate_features(list(chunks)), crops, clip.start, clip.end)

    key = (KeyframeSequence, clip.visual_id, clip.start, clip.end, motion_crops)
    return store.memoize_value(key, build_sequence)


def _find_transition(color_layouts: np.ndarray) -> int:
    """Return the index from which frames are nearer to the last than to the first: a cut, or mid-dissolve."""
    levels = color_layouts.astype(np.int16)
    preference = np.abs(levels - levels[0]).sum(1) - np.abs(levels - levels[-1]).sum(1)
    return int(preference[:-1].cumsum().argmin()) + 1 if preference.any() else len(color_layouts) // 2
