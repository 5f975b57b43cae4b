"""Each speaker's offset, from a linear model, so that the lip-sync network trains on aligned pairs.

Web video is commonly off by several frames. Canonical correlation analysis (CCA) between simple mouth
signals and mel bands alternates with a search for each speaker's best lag.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from avdemo.models.lip_sync import MEL_STEPS_PER_FRAME

MAX_OFFSET_FRAMES = 8
ITERATION_COUNT = 3
COMPONENT_COUNT = 3
DETREND_FRAMES = 4
COVARIANCE_RIDGE = 0.01
DARKNESS_QUANTILES = 0.02, 0.1, 0.25, 0.5, 0.75, 0.95
MEL_RANGE_NATS = 11


class Take(NamedTuple):
    """One face in consecutive frames, with the audio of the same span."""

    speaker: str
    crops: torch.Tensor  # uint8 (T, MOUTH_CROP_SIZE, MOUTH_CROP_SIZE)
    log_mel: torch.Tensor  # (bands, T * MEL_STEPS_PER_FRAME)
    is_in_sync: bool = False  # known to have been recorded without an offset


def estimate_speaker_offsets(takes: Sequence[Take]) -> dict[str, float]:
    """Return the frames by which each speaker's audio is late.

    The median is 0 over the speakers that are known to be in sync, or over all if none is.
    """
    mouths = [_compute_mouth_signals(take.crops)[MAX_OFFSET_FRAMES:-MAX_OFFSET_FRAMES] for take in takes]
    # Each is (lags, bands, frames).
    audio = [
        np.lib.stride_tricks.sliding_window_view(_compute_band_signals(take.log_mel), len(signals), axis=0)
        for take, signals in zip(takes, mouths, strict=True)
    ]
    offsets = {take.speaker: 0.0 for take in takes}
    for _ in range(ITERATION_COUNT):
        aligned_audio = [
            windows[MAX_OFFSET_FRAMES + round(offsets[take.speaker])].T
            for take, windows in zip(takes, audio, strict=True)
        ]
        mapping = _fit_cca(np.concatenate(mouths), np.concatenate(aligned_audio))
        scores = defaultdict[str, list[np.ndarray]](list)
        for take, signals, windows in zip(takes, mouths, audio, strict=True):
            scores[take.speaker].append(np.einsum("tb,lbt->l", signals @ mapping, windows))
        offsets = {speaker: _locate_peak(np.sum(parts, 0)) for speaker, parts in scores.items()}
    anchor_speakers = {take.speaker for take in takes if take.is_in_sync} or offsets.keys()
    zero_offset = float(np.median([offsets[speaker] for speaker in anchor_speakers]))
    return {speaker: offset - zero_offset for speaker, offset in offsets.items()}


def _compute_mouth_signals(crops: torch.Tensor) -> np.ndarray:
    """Return a coarse image, darkness quantiles and the vertical displacement of five strips."""
    center = crops[:, 8:40, 8:40].float().numpy()
    half = (center + center[..., ::-1])[..., :16]  # the mouth is symmetric
    half /= half.std((1, 2)).mean() + 8
    coarse_image = half.reshape(-1, 8, 4, 4, 4).mean((2, 4)).reshape(len(half), -1)
    sorted_lips = np.sort(half[:, 8:24, 8:].reshape(len(half), -1))
    quantiles = sorted_lips[:, (np.array(DARKNESS_QUANTILES) * sorted_lips.shape[1]).astype(int)]
    # This is Lucas-Kanade flow in one dimension.
    strips = half[:, 1:, 6:]
    gradients = np.diff(strips + np.roll(strips, 1, 0), axis=1).reshape(len(half), 5, -1) / 2
    changes = np.diff(strips[:, 1:], axis=0, prepend=strips[:1, 1:]).reshape(len(half), 5, -1)
    flow = (gradients * changes).sum(2) / (np.square(gradients).sum(2) + 0.05)
    return _standardize_signals(np.column_stack([coarse_image, quantiles, 0.3 * flow.cumsum(0)]))


def _compute_band_signals(log_mel: torch.Tensor) -> np.ndarray:
    bands = log_mel.float().unflatten(0, (10, -1)).logsumexp(1).numpy()
    smoothed = gaussian_filter1d(bands.clip(bands.max() - MEL_RANGE_NATS), 1)
    return _standardize_signals(smoothed[:, ::MEL_STEPS_PER_FRAME].T)


def _standardize_signals(signals: np.ndarray) -> np.ndarray:
    detrended = signals - gaussian_filter1d(signals, DETREND_FRAMES, axis=0)
    return detrended / (detrended.std() + 1e-6)


def _fit_cca(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the matrix M for which x @ M @ y sums the products of the leading canonical components."""
    first_whitening, second_whitening = (
        np.linalg.inv(
            np.linalg.cholesky(rows.T @ rows / len(rows) + COVARIANCE_RIDGE * np.eye(rows.shape[1]))
        )
        for rows in (first, second)
    )
    covariance = first_whitening @ (first.T @ second / len(first)) @ second_whitening.T
    left, correlations, right = np.linalg.svd(covariance)
    truncated = (left[:, :COMPONENT_COUNT] * correlations[:COMPONENT_COUNT]) @ right[:COMPONENT_COUNT]
    return first_whitening.T @ truncated @ second_whitening


def _locate_peak(scores: np.ndarray) -> float:
    """Return the centroid of the upper part of the highest peak, in frames from the central lag."""
    lags = np.arange(-MAX_OFFSET_FRAMES, MAX_OFFSET_FRAMES + 1)
    is_near = np.abs(lags - lags[scores.argmax()]) <= 2
    return float(np.average(lags, weights=(scores - 0.3 * scores.max()).clip(1e-9) * is_near))
