"""The part of the sync model's bias that depends on the shape of an event, such as a very brief flash.

The constant part is `CorrespondenceConfig.lag_bias_seconds`.
"""

import numpy as np
import torch
import torch.nn.functional as F

from avdemo.tasks.matching.sync_model import MotionRegions
from avdemo.tasks.matching.windows import AnalysisWindow

BRIGHTNESS_CHANGE_CHANNEL = 4  # of `MotionRegions.motion`
LAG_ADJUSTMENTS_SECONDS = np.arange(-20, 21) / 100
DIFFERENCE_RADIUS_SECONDS = 0.025
TOP_REGION_COUNT = 5
MIN_CORRELATION = 0.8  # no training or validation clip reached it; flashes and clean impacts do


def estimate_residual_bias(
    window: AnalysisWindow, regions: MotionRegions, times: np.ndarray, weights: np.ndarray, lag: float
) -> float:
    """Return `lag` minus the nearby lag at which brightness and loudness clearly change together, or else 0.

    No learned filter is involved, so this has no learned bias. `weights` masks the steps at `times`.
    """
    loudness = (10 ** (window.audio.levels / 10)).sum(1) ** 0.25
    # A frame's brightness change occurred between the previous frame and that frame.
    change_times = times - np.diff(window.video.times).mean() / 2
    audio_times = change_times + lag + LAG_ADJUSTMENTS_SECONDS[:, None]
    loudness_before = np.interp(audio_times - DIFFERENCE_RADIUS_SECONDS, window.audio.level_times, loudness)
    loudness_after = np.interp(audio_times + DIFFERENCE_RADIUS_SECONDS, window.audio.level_times, loudness)
    loudness_changes = _standardize_rows(np.abs(loudness_after - loudness_before) * weights)
    brightness_changes = _standardize_rows(regions.motion[:, BRIGHTNESS_CHANGE_CHANNEL].numpy() * weights)
    correlations = (brightness_changes @ loudness_changes.T).topk(TOP_REGION_COUNT, dim=0).values.mean(0)
    if correlations.max() < MIN_CORRELATION:
        return 0.0
    return -float(LAG_ADJUSTMENTS_SECONDS[int(correlations.argmax())])


def _standardize_rows(signals: np.ndarray) -> torch.Tensor:
    return F.normalize(torch.from_numpy(signals - signals.mean(1, keepdims=True)).float(), dim=1)
