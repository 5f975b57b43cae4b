"""Lag scores without learned filters: the correlation of each region's speed with loudness.

Alone they are about as accurate as the sync model on unseen clips, and their errors differ from its errors.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from avdemo.tasks.matching.sync_model import MotionRegions

SPEED_CHANNEL = 2  # of `MotionRegions.motion`
LOUDNESS_EXPONENT = 0.25  # of a band's power
SMOOTHING_STEPS = 1
DETREND_STEPS = 5
DEVIATION_FLOOR = 0.1  # relative to that of all regions; it keeps a static region's noise small
ENERGY_FLOOR = 3.0  # in steps of unit variance
SOURCE_LOGIT_WEIGHT = 0.6


class SpeedCorrelation(NamedTuple):
    speeds: Tensor  # (R, steps)
    loudness: Tensor  # (audio steps,)
    region_logits: Tensor  # (R,)

    @classmethod
    def from_signals(cls, regions: MotionRegions, levels: Tensor, audio_weights: Tensor) -> Self:
        """The arguments are those of `SyncModel.encode_signals`."""
        power = F.avg_pool1d(10 ** (levels - levels.max()), 2)
        return cls(
            _standardize_signals(regions.motion[:, SPEED_CHANNEL]),
            _standardize_signals((power**LOUDNESS_EXPONENT).sum(0)) * audio_weights,
            SOURCE_LOGIT_WEIGHT * regions.attributes[:, -1],
        )

    def score_positions(self, padding: tuple[int, int], pair_weights: Tensor) -> Tensor:
        """Return (positions,) logits. The arguments are those of `SyncModel.score_signals`."""
        loudness = pair_weights * F.pad(self.loudness, padding).unfold(0, self.speeds.shape[1], 1)
        z_scores = self.speeds @ loudness.T / (loudness.square().sum(1) + ENERGY_FLOOR).sqrt()
        return (z_scores + self.region_logits[:, None]).logsumexp(0)


def _standardize_signals(signals: Tensor) -> Tensor:
    smoothed = gaussian_filter1d(signals.numpy(), SMOOTHING_STEPS)
    detrended = smoothed - gaussian_filter1d(smoothed, DETREND_STEPS)
    deviations = np.std(detrended, -1, keepdims=True) + DEVIATION_FLOOR * detrended.std() + 1e-6
    return torch.from_numpy(detrended / deviations).float()
