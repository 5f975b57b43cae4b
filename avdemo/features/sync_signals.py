"""Motion and loudness as signals on a common clock, for the models that correlate them."""

import numpy as np
import torch
import torch.nn.functional as F

from avdemo.features.audio import AudioFeatures
from avdemo.features.dense_video import VideoFeatures
from avdemo.features.optical_flow import subtract_camera_flow

STEP_RATE = 25  # steps a second, whatever the video's frame rate
LEVEL_RANGE_DB = 50.0  # below the peak; quieter levels are clamped


def compute_step_times(video: VideoFeatures) -> np.ndarray:
    return np.arange(round(video.times[0] * STEP_RATE), round(video.times[-1] * STEP_RATE) + 1) / STEP_RATE


def find_nearest_frames(video: VideoFeatures, times: np.ndarray) -> np.ndarray:
    return np.interp(times, video.times, np.arange(len(video.times))).round().astype(int)


def compute_motion_signals(video: VideoFeatures, times: np.ndarray) -> torch.Tensor:
    """Return (steps, 6, H, W): flow right and down, speed, residual, and absolute and signed brightening."""
    frames_per_step = 1 / (STEP_RATE * np.diff(video.times).mean()) if len(video.times) > 1 else 1.0
    object_flow = subtract_camera_flow(video.flow.astype(np.float32), video.camera)
    right, down = (torch.from_numpy(object_flow) * 10 * frames_per_step).unbind(-1)
    gray = torch.from_numpy(video.color).float() @ torch.full((3,), 1 / 6)
    brightening = gray.diff(dim=0, prepend=gray[:1]) * torch.from_numpy(~video.is_cut)[:, None, None]
    residual = torch.from_numpy(video.residual).float() / 2
    signals = torch.stack(
        [right, down, torch.hypot(right, down), residual, brightening.abs(), brightening], 1
    )
    return signals[find_nearest_frames(video, times)]


def compute_level_signals(audio: AudioFeatures, times: np.ndarray) -> torch.Tensor:
    """Return (LEVEL_BAND_COUNT, 2 * steps) levels in bels."""
    quarter_steps = (times[:, None] + np.arange(4) / (4 * STEP_RATE)).ravel()
    levels = np.stack([np.interp(quarter_steps, audio.level_times, band) for band in audio.levels.T])
    power = 10 ** (np.maximum(levels, levels.max() - LEVEL_RANGE_DB) / 10)
    return F.avg_pool1d(torch.from_numpy(power), 2).log10().float()


def detrend_signals(signals: torch.Tensor, sigma_steps: float) -> torch.Tensor:
    """Subtract a Gaussian moving average along the last axis."""
    indices = torch.arange(signals.shape[-1], device=signals.device)
    distances = (indices[:, None] - indices) / sigma_steps
    weights = (-distances.square() / 2).exp() * (distances.abs() < 4)  # denormal weights are very slow
    return signals - signals @ (weights / weights.sum(0))
