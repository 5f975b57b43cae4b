"""The shot detector: dilated convolutions over distances between frames, which classify each frame."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import torch
from torch import nn

from avdemo.models.pretrained import ModelConfig, PretrainedModel

LAGS = (1, 2, 3, 4, 6, 9, 14, 22, 34, 52)  # frames between two compared frames
CAMERA_LAGS = (2, 4, 9)  # at which camera motion is fitted
FEATURE_COUNT = 7 + 5 * len(LAGS) + len(CAMERA_LAGS)
LAYOUT_SHAPE = (4, 8, 3)  # rows, columns and channels of a color layout
LEVEL_FLOOR = 0.2  # grey levels, added before a logarithm; smaller differences are rounding noise
MIN_COSINE_DISTANCE = 1e-3


class FrameClass(IntEnum):
    none = 0
    cut = 1  # the first frame after it
    dissolve = 2
    fade = 3


@dataclass(frozen=True, kw_only=True)
class ShotDetectorConfig(ModelConfig):
    channel_count: int = 48
    dilations: list[int] = field(default_factory=lambda: [1, 2, 4, 8, 16, 1])
    cut_threshold: float = 0.5
    # A fade or dissolve is a run of frames above the first probability, with one above the second.
    gradual_thresholds: list[float] = field(default_factory=lambda: [0.3, 0.9])


class ShotDetector(PretrainedModel[ShotDetectorConfig]):
    """It reads no encoder's output, so its weights fit every encoder."""

    model_type = "shot-detector"
    config_type = ShotDetectorConfig

    def __init__(self, config: ShotDetectorConfig) -> None:
        super().__init__(config)
        width = config.channel_count
        self.feature_mean = nn.Buffer(torch.zeros(FEATURE_COUNT))
        self.feature_deviation = nn.Buffer(torch.ones(FEATURE_COUNT))
        self.stem = nn.Sequential(
            nn.Conv1d(FEATURE_COUNT, 2 * width, 1), nn.ReLU(), nn.Conv1d(2 * width, width, 1)
        )
        self.blocks = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation) for dilation in config.dilations
        )
        self.head = nn.Conv1d(width, len(FrameClass), 1)

    @property
    def context_frames(self) -> int:
        """The number of frames on each side on which a frame's output depends."""
        return max(LAGS) // 2 + sum(self.config.dilations)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map (B, T, FEATURE_COUNT) features to (B, len(FrameClass), T) logits."""
        hidden = self.stem(((features - self.feature_mean) / self.feature_deviation).transpose(1, 2))
        for block in self.blocks:
            hidden = hidden + block(hidden).relu()
        return self.head(hidden)

    @torch.no_grad()
    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Map (T, FEATURE_COUNT) features to (T, len(FrameClass)) probabilities."""
        return self(torch.from_numpy(features)[None])[0].softmax(0).T.numpy()


def compute_transition_features(
    color_layout: np.ndarray, frame_differences: np.ndarray, motion: np.ndarray, rate: float
) -> np.ndarray:
    """Return (T, FEATURE_COUNT) logarithms of distances, in which a change of exposure is only an offset.

    The arrays are those of `FrameSignals`, at `rate` frames a second.
    """
    levels = color_layout.astype(np.float32)
    frame_count = len(levels)
    channels = np.ascontiguousarray(levels.reshape(frame_count, -1, 3).transpose(0, 2, 1))
    centered = (channels - channels.mean(2, keepdims=True)).reshape(frame_count, -1)
    norms = np.linalg.norm(centered, axis=1)
    directions = centered / (norms[:, None] + 1)
    sorted_levels = np.sort(channels).reshape(frame_count, -1)  # like a histogram, it ignores motion
    saturation = np.abs(channels - channels.mean(1, keepdims=True)).mean((1, 2))
    contrast = norms / np.sqrt(levels.shape[1])
    magnitudes = [frame_differences, motion, levels.mean(1), levels.max(1), contrast, saturation]
    magnitudes.append(np.full(frame_count, rate))
    cosine_distances = []
    camera_fractions = []
    indices = np.arange(frame_count)
    for lag in LAGS:
        before = (indices - (lag + 1) // 2).clip(min=0)
        after = (indices + lag // 2).clip(max=frame_count - 1)
        differences = np.abs(levels[after] - levels[before])
        quartile_index = levels.shape[1] // 4
        magnitudes += [
            differences.mean(1),
            np.partition(differences, quartile_index)[:, quartile_index],  # small if the change is local
            np.abs(sorted_levels[after] - sorted_levels[before]).mean(1),
            np.abs(levels - (levels[before] + levels[after]) / 2).mean(1),  # small within a dissolve
        ]
        cosine_distances.append(np.square(directions[after] - directions[before]).sum(1) / 2)
        if lag in CAMERA_LAGS:
            camera_fractions.append(_fit_camera_motion(levels[before], levels[after]))
    floored = [np.stack(magnitudes, 1) + LEVEL_FLOOR, np.stack(cosine_distances, 1) + MIN_COSINE_DISTANCE]
    return np.hstack([np.log(np.hstack(floored)), np.stack(camera_fractions, 1)], dtype=np.float32)


def _fit_camera_motion(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the (T,) fraction of the change that a pan and a zoom explain, by Lucas and Kanade's method.

    At this resolution a pan is as smooth as a dissolve, but only a pan's change follows the image gradient.
    """
    row_gradients, column_gradients = np.gradient((before + after).reshape(-1, *LAYOUT_SHAPE), axis=(1, 2))
    rows, columns = (np.arange(count, dtype=np.float32) - (count - 1) / 2 for count in LAYOUT_SHAPE[:2])
    zoom_gradients = row_gradients * rows[:, None, None] + column_gradients * columns[:, None]
    basis = np.stack([row_gradients, column_gradients, zoom_gradients], 1).reshape(len(before), 3, -1)
    change = (after - before)[..., None]
    projections = basis @ change
    gram = basis @ basis.transpose(0, 2, 1) + before.shape[1] * np.eye(3)  # regularized for a flat frame
    explained = (projections * np.linalg.solve(gram, projections)).sum((1, 2))
    return explained / (np.square(change).sum((1, 2)) + 1)
