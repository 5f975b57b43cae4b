"""Masks that keep shot transitions from counting as synchronization events.

A narrator who starts one second into each slide is in sync, and one shot's motion does not cause the next
shot's audio. Unmasked, either gives a wrong offset whose confidence grows with the video's length.
"""

import numpy as np

from avdemo.core.signal import smoothstep
from avdemo.features.dense_video import VideoFeatures

TRANSITION_TAPER_SECONDS = 0.25, 0.5  # distances from a transition between which a weight rises from 0 to 1


def detect_transitions(video: VideoFeatures, dissolve_cosine: float) -> np.ndarray:
    """Return the (E, 2) start and end times of each cut and dissolve."""
    embeddings = video.keyframe_embeddings.astype(np.float32)
    keyframe_times = video.times[video.is_keyframe]
    is_cut = video.is_cut[video.is_keyframe][1:]
    is_dissolve = (embeddings[1:] * embeddings[:-1]).sum(1) < dissolve_cosine
    starts = np.where(is_cut, keyframe_times[1:], keyframe_times[:-1])
    return np.column_stack([starts, keyframe_times[1:]])[is_cut | is_dissolve]


def compute_pair_weights(transitions: np.ndarray, times: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return (lags, times) weights from 0 to 1 for pairing motion at a time with audio at time + lag."""
    starts, ends = transitions.T
    distances = np.maximum(starts - times[:, None], times[:, None] - ends).min(1, initial=np.inf)
    is_same_shot = ends.searchsorted(times + lags[:, None]) == ends.searchsorted(times)
    return (smoothstep(distances, *TRANSITION_TAPER_SECONDS) * is_same_shot).astype(np.float32)
