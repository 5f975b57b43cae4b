"""Loudness measurement and onset detection, for mono audio at OUTPUT_SAMPLE_RATE."""

import numpy as np
import scipy
from scipy.ndimage import maximum_filter1d

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE

POWER_FRAME_RATE = 100  # frames a second
POWER_FRAME_SAMPLES = OUTPUT_SAMPLE_RATE // POWER_FRAME_RATE
GATING_BLOCK_FRAMES = 40  # 400 ms
# The K-weighting filter of ITU-R BS.1770 at 48 kHz, as second-order sections.
K_WEIGHTING_SOS = [
    [1.53512485958697, -2.69169618940638, 1.19839281085285, 1, -1.69065929318241, 0.73248077421585],
    [1, -2, 1, 1, -1.99004745483398, 0.99007225036621],
]
MAX_NORMALIZED_PEAK = 1.2  # the limiter reduces a peak up to this inaudibly
MIN_ONSET_RISE_DB = 9.0
ONSET_RANGE_DB = 15.0  # below the loudest frame
MIN_ONSET_GAP_SECONDS = 0.15


def convert_db_to_gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def compute_normalization_gain(target_lufs: float, measured_lufs: float, peak: float) -> float:
    """Return the gain to `target_lufs`, reduced if it would raise `peak` above MAX_NORMALIZED_PEAK."""
    return min(convert_db_to_gain(target_lufs - measured_lufs), MAX_NORMALIZED_PEAK / max(peak, 1e-9))


def compute_frame_power(samples: np.ndarray) -> np.ndarray:
    """Return the K-weighted mean square of each 10 ms frame."""
    padded_samples = np.pad(samples, (0, -len(samples) % POWER_FRAME_SAMPLES))
    weighted_samples = scipy.signal.sosfilt(K_WEIGHTING_SOS, padded_samples)
    return np.square(weighted_samples).reshape(-1, POWER_FRAME_SAMPLES).mean(1) + 1e-14


def measure_loudness(samples: np.ndarray) -> float:
    """Return the LUFS of playback on both channels, with a relative gate 10 dB below the mean."""
    kernel = np.full(GATING_BLOCK_FRAMES, 1 / GATING_BLOCK_FRAMES)
    block_power = np.convolve(compute_frame_power(samples), kernel, "valid")
    gated_power = block_power[block_power > block_power.mean() / 10].mean()
    return float(10 * np.log10(2 * gated_power) - 0.691)


def detect_onsets(samples: np.ndarray) -> np.ndarray:
    """Return the times in seconds at which the level rises abruptly."""
    level_db = 10 * np.log10(compute_frame_power(samples))
    padded_db = np.pad(level_db, (8, 0), constant_values=np.percentile(level_db, 10))
    previous_db = maximum_filter1d(padded_db, 5, origin=-2)[: len(level_db)]  # from 80 to 40 ms earlier
    is_attack = (level_db - previous_db >= MIN_ONSET_RISE_DB) & (level_db >= level_db.max() - ONSET_RANGE_DB)
    attack_db = np.pad(is_attack * (level_db - level_db.min()), 1)  # so that a peak may lie at either end
    peak_indices = (
        scipy.signal.find_peaks(attack_db, 1, distance=MIN_ONSET_GAP_SECONDS * POWER_FRAME_RATE)[0] - 1
    )
    attack_starts = np.maximum.accumulate(np.where(is_attack, 0, np.arange(len(level_db)) + 1))
    return np.unique(attack_starts[peak_indices]) / POWER_FRAME_RATE
