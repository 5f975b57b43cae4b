"""What the keyframes say about each candidate: whether it is in view, and whose object it is on."""

from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from avdemo.core.signal import smoothstep
from avdemo.features.dense_video import VideoFeatures
from avdemo.tasks.localization.config import LocalizerConfig

CUE_SIGMA_SECONDS = 1.0  # of the averaging of cues within a shot
SOURCE_REGION_RANGE = (0.4, 0.8)  # of a map's range, over which a patch becomes part of the source
REGION_SYNC_THRESHOLD = 0.25  # correlation that a region reaches by chance
NO_SYNC_CUES = {"lacks_sync": 1, "region_sync": 0, "frame_sync": 0}
PEAK_LOGIT_SCALE = 6.0  # from a map that is 0 at its mean and 1 at its maximum, to the weights of its peak


def measure_overlaps(cosines: Tensor) -> np.ndarray:
    """Return (J, S, S) for (J, S, P) `cosines`: the second source's map at the first one's peak.

    It is 0 where that map has its mean, and 1 where it is as high as at its own peak.
    """
    maps = cosines - cosines.mean(2, keepdim=True)
    maps /= maps.amax(2, keepdim=True).clamp(min=1e-6)
    values = (PEAK_LOGIT_SCALE * maps).softmax(2) @ maps.mT
    return (values / values.diagonal(dim1=1, dim2=2)[:, None].clamp(min=1e-6)).numpy()


def measure_sync_cues(
    sync_maps: np.ndarray | None, cosines: Tensor, sync_gates: np.ndarray, config: LocalizerConfig
) -> Mapping[str, np.ndarray | int]:
    """Return the correlation above chance within each source's (J, S, h, w) `cosines`, and anywhere."""
    if sync_maps is None:
        return NO_SYNC_CUES
    lowest = cosines.amin((2, 3), keepdim=True)
    fractions = (cosines - lowest) / (cosines.amax((2, 3), keepdim=True) - lowest).clamp(min=1e-6)
    regions = smoothstep(F.interpolate(fractions, sync_maps.shape[1:]).numpy(), *SOURCE_REGION_RANGE)
    region_peaks = (regions * sync_maps[:, None]).max((2, 3))
    frame_excess = (sync_maps.max((1, 2))[:, None] - config.sync_presence_threshold).clip(0)
    return {
        "lacks_sync": 0,
        "region_sync": (region_peaks - REGION_SYNC_THRESHOLD).clip(0),
        "frame_sync": config.sync_presence_weight * frame_excess * sync_gates,
    }


def compute_cue_smoothing(video: VideoFeatures, masses: np.ndarray) -> np.ndarray:
    """Return (J, J, S) weights over nearby keyframes of the same shot, by the sources' (J, S) `masses`."""
    times = video.times[video.is_keyframe]
    shot_indices = np.cumsum(video.is_cut)[video.is_keyframe]
    proximity = np.exp(-(((times[:, None] - times) / CUE_SIGMA_SECONDS) ** 2) / 2)
    weights = (proximity * (shot_indices[:, None] == shot_indices))[..., None] * masses
    return weights / weights.sum(1, keepdims=True)
