"""A clip's features in analysis windows of 12 s, so that memory does not grow with its length."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from avdemo.features.audio import AudioFeatures
from avdemo.features.base import concatenate_features, split_frame_times
from avdemo.features.context_windows import iter_context_windows
from avdemo.features.dense_video import CHUNK_SECONDS, VideoFeatures
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.tasks.matching.model import CorrespondenceConfig
from avdemo.tasks.matching.transitions import detect_transitions

CHUNKS_PER_WINDOW = 3
ANALYSIS_WINDOW_SECONDS = CHUNKS_PER_WINDOW * CHUNK_SECONDS


class AnalysisWindow(NamedTuple):
    video: VideoFeatures
    audio: AudioFeatures  # with one chunk of context on each side, where the clip has one
    transitions: np.ndarray  # (E, 2) with the same context


def count_windows(clip: Clip) -> int:
    """A single remaining chunk joins the last window, since alone it overlaps too little at most lags."""
    chunk_count = len(split_frame_times(clip, CHUNK_SECONDS))
    return max(1, (chunk_count + CHUNKS_PER_WINDOW - 2) // CHUNKS_PER_WINDOW)


def iter_windows(store: FeatureStore, clip: Clip, config: CorrespondenceConfig) -> Iterator[AnalysisWindow]:
    window_count = count_windows(clip)
    contexts = iter_context_windows(store, clip, CHUNKS_PER_WINDOW)
    for index, context in enumerate(contexts):
        chunks = context.center_chunks
        if index == window_count - 1:
            # A remaining chunk is already the right context of `context.audio` and `context.video`.
            chunks = chunks + [chunk for remainder in contexts for chunk in remainder.center_chunks]
        assert context.audio
        transitions = detect_transitions(context.video, config.dissolve_cosine)
        yield AnalysisWindow(concatenate_features(chunks), context.audio, transitions)
