"""Audio-motion synchrony: the cue that separates two sources of the same class.

Two small networks map each region's motion, and the audio's band levels, to signals that are trained to
correlate when video and audio are in sync. The evidence is their local correlation.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.core.signal import smoothstep
from avdemo.features.audio import LEVEL_BAND_COUNT, AudioFeatures
from avdemo.features.dense_video import VideoFeatures
from avdemo.features.sync_signals import (
    STEP_RATE,
    compute_level_signals,
    compute_motion_signals,
    compute_step_times,
    detrend_signals,
    find_nearest_frames,
)
from avdemo.models.layers import build_temporal_convolution

REGION_SIDE = 2  # cells
CHANNEL_COUNT = 4
TREND_SIGMA_STEPS = 8  # slower changes are removed
WINDOW_DECAY_SECONDS = 1.5
WINDOW_RADIUS_SECONDS = 3.2  # within a chunk's neighbours, or maps would jump between chunks
MAX_LAG_STEPS = 4  # of tolerated audio offset
LAG_PENALTY = 0.015  # for each step
LAG_LOGIT_SCALE = 30.0
TOP_REGION_COUNT = 8  # whose mean correlation scores a lag
# Added to the signals' energy, so that the noise of a static region does not correlate by chance.
MOTION_ENERGY_FLOOR = 0.03
AUDIO_ENERGY_FLOOR = 0.003
OBJECT_HEAT_RANGE = (0.35, 0.65)  # over which a region becomes part of an object
# Correlation that is lost for each region that it spreads over, inside an object and additionally outside.
INSIDE_SPREAD_COST = 0.004
OUTSIDE_SPREAD_COST = 0.08
SPREAD_ITERATIONS = 24
SUPPRESSION_RATE = 6.0  # an object's heat falls by exp(-SUPPRESSION_RATE * its deficit in correlation)


class SynchronyModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.motion_encoder = nn.Sequential(
            build_temporal_convolution(7, 16, 5), nn.GELU(), build_temporal_convolution(16, CHANNEL_COUNT, 5)
        )
        self.audio_encoder = nn.Sequential(
            build_temporal_convolution(LEVEL_BAND_COUNT, 16, 9, 2),
            nn.GELU(),
            build_temporal_convolution(16, CHANNEL_COUNT, 5),
        )

    def encode_motion(self, signals: Tensor) -> Tensor:
        """Map `compute_region_signals` to (regions, CHANNEL_COUNT, steps)."""
        signals = signals.asinh()
        acceleration = torch.hypot(*signals[:, :2].diff(prepend=signals[:, :2, :1]).split(1, dim=1))
        # Horizontal direction carries no information. Vertical direction does, since objects fall and strike.
        inputs = torch.cat([signals[:, :1].abs(), signals[:, 1:], acceleration], 1)
        return detrend_signals(self.motion_encoder(inputs), TREND_SIGMA_STEPS)

    def encode_audio(self, levels: Tensor) -> Tensor:
        """Map `compute_level_signals` to (CHANNEL_COUNT, steps)."""
        return detrend_signals(self.audio_encoder(detrend_signals(levels, STEP_RATE)), TREND_SIGMA_STEPS)

    def forward(self, motion: Tensor, levels: Tensor, windows: Tensor) -> Tensor:
        """Return (regions, N) correlations from -1 to 1, within each of (steps, N) windows that sum to 1.

        Webcams and editors leave the audio slightly early or late, so each window weights the lags by fit.
        """
        audio = F.pad(self.encode_audio(levels), (MAX_LAG_STEPS, MAX_LAG_STEPS))
        lagged_audio = audio.unfold(1, len(windows), 1).transpose(0, 1)
        correlations = correlate_signals(self.encode_motion(motion), lagged_audio, windows)
        penalties = LAG_PENALTY * torch.arange(-MAX_LAG_STEPS, MAX_LAG_STEPS + 1).abs()[:, None]
        lag_scores = correlations.topk(TOP_REGION_COUNT, dim=1).values.mean(1) - penalties
        return (correlations * (LAG_LOGIT_SCALE * lag_scores).softmax(0)[:, None]).sum(0)


def compute_region_signals(video: VideoFeatures, times: np.ndarray) -> Tensor:
    """Return (regions, 6, steps): `compute_motion_signals`, pooled over REGION_SIDE cells a side."""
    pooled = F.avg_pool2d(compute_motion_signals(video, times), REGION_SIDE)
    return pooled.flatten(2).permute(2, 1, 0).contiguous()


def correlate_signals(motion: Tensor, audio: Tensor, windows: Tensor) -> Tensor:
    """Return (lags, regions, N) for (regions, C, steps) `motion` and (lags, C, steps) `audio`."""
    covariance = torch.einsum("rcs,lcs->lrs", motion, audio) @ windows
    motion_energy = motion.square().sum(1) @ windows + MOTION_ENERGY_FLOOR
    audio_energy = audio.square().sum(1, keepdim=True) @ windows + AUDIO_ENERGY_FLOOR
    return covariance / (motion_energy * audio_energy).sqrt()


def compute_sync_maps(
    video: VideoFeatures, frames: slice | np.ndarray, audio: AudioFeatures, model: SynchronyModel
) -> np.ndarray:
    """Return (T, H / REGION_SIDE, W / REGION_SIDE): the best correlation near each region, in its shot."""
    step_times = compute_step_times(video)
    shot_indices = np.cumsum(video.is_cut)
    is_same_shot = shot_indices[find_nearest_frames(video, step_times), None] == shot_indices[frames]
    distance = np.abs(step_times[:, None] - video.times[frames])
    decay = np.exp(-distance / WINDOW_DECAY_SECONDS) - np.exp(-WINDOW_RADIUS_SECONDS / WINDOW_DECAY_SECONDS)
    windows = decay.clip(0) * is_same_shot
    window_sums = windows.sum(0).clip(1e-9)
    correlations = model(
        compute_region_signals(video, step_times),
        compute_level_signals(audio, step_times),
        torch.tensor(windows / window_sums).float(),
    )
    # A short shot has few events, any of which may coincide by chance.
    reliability = torch.tensor(window_sums / STEP_RATE).float().clamp(max=1).sqrt()
    rows, columns = video.flow.shape[1:3]
    maps = (correlations.clamp(min=0) * reliability).T.reshape(
        -1, rows // REGION_SIDE, columns // REGION_SIDE
    )
    return F.max_pool2d(maps, 3, 1, 1).numpy()


def suppress_unsynchronized(heatmap: np.ndarray, sync_map: np.ndarray) -> np.ndarray:
    """Attenuate the objects of an (H, W) heatmap whose correlation is below that of the best object.

    A mouth or a hand represents the whole body, so its correlation spreads through hot regions and not across
    cold ones. A single object is unchanged.
    """
    coarse_heatmap = cv2.resize(heatmap, sync_map.shape[::-1], interpolation=cv2.INTER_AREA)
    objectness = smoothstep(coarse_heatmap, *OBJECT_HEAT_RANGE)
    spread_cost = INSIDE_SPREAD_COST + OUTSIDE_SPREAD_COST * (1 - objectness)
    correlation = sync_map * objectness
    for _ in range(SPREAD_ITERATIONS):
        correlation = np.maximum(
            correlation, cv2.dilate(correlation, np.ones((3, 3), np.uint8)) - spread_cost
        )
    gain = cv2.GaussianBlur(np.exp(SUPPRESSION_RATE * (correlation - correlation.max())), (0, 0), 1)
    suppressed = heatmap * cv2.resize(gain, heatmap.shape[::-1])
    return suppressed * (heatmap.max() / max(suppressed.max(), 1e-9))
