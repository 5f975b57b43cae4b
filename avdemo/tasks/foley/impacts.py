"""The times of strokes, footsteps and flashes in a video's motion."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from avdemo.ontology.classes import Timing
from avdemo.tasks.foley.motion_features import MotionFeatures

SIGNAL_RATE = 50  # samples a second, to which the frames' values are interpolated
MIN_IMPACT_GAP_SECONDS = 0.3
PEAK_WINDOW_SECONDS = 3.0  # within which a peak is compared with the largest
# A stroke's signal is band-passed and divided by its local RMS, so that small and large strokes are alike.
SMOOTHING_SECONDS = 0.07
BASELINE_SECONDS = 0.25
NORMALIZATION_SECONDS = 1.2
RESIDUAL_WEIGHT = 0.4  # a fast, blurred tool has no flow, but leaves a residual
MIN_STROKE_SCORE = 1.0
STROKE_DELAY_SECONDS = 0.085  # from the peak of speed to the impact
MIN_STROKE_SPEED = 0.008  # RMS over the frame, in frame widths a second; flow below it is noise
MIN_RELATIVE_SPEED = 0.15
SIDEWAYS_RATIO = 2.5  # of horizontal to vertical variation, from which a stroke is sideways
MIN_FLASH_CHANGE = 10.0  # grey levels a second
MIN_RELATIVE_FLASH = 0.4
MIN_DISTINCT_FLASH_CHANGE = 50.0  # from which a flash is evidence of a gun or an explosion
MIN_DISTINCT_FLASH_RATIO = 8.0  # to the median absolute change
STEP_INTERVAL_RANGE_SECONDS = (0.32, 0.8)  # from a run to a slow walk
TYPICAL_STEP_SECONDS = 0.53
STEP_INTERVAL_OCTAVES = 0.4  # the standard deviation of the interval's prior
STEP_REGULARITY = 60.0  # the cost of a step's squared log deviation from the interval


class Impacts(NamedTuple):
    times: np.ndarray  # (N,) on the clock of the motion's times
    strengths: np.ndarray  # (N,) from 0 to 1


NO_IMPACTS = Impacts(np.zeros(0), np.zeros(0))


def detect_impacts(motion: MotionFeatures, timing: Timing, is_gait: bool = False) -> Impacts:
    """With `is_gait`, the impacts are nearly periodic, as footsteps are."""
    if len(motion.times) < 2 or np.ptp(motion.times) < MIN_IMPACT_GAP_SECONDS:
        return NO_IMPACTS
    if timing is Timing.flash:
        return _detect_flash_impacts(motion)
    times = np.arange(motion.times[0], motion.times[-1], 1 / SIGNAL_RATE)
    speed = np.interp(times, motion.times, np.linalg.norm(motion.direction_speeds, axis=1))
    score = _compute_stroke_score(motion, times, timing)
    if is_gait:
        peaks = _track_steps(score)
        speed += np.interp(times, motion.times, motion.camera_speed)  # the camera may be the walker's
    else:
        peaks = scipy.signal.find_peaks(
            score, MIN_STROKE_SCORE, distance=MIN_IMPACT_GAP_SECONDS * SIGNAL_RATE
        )[0]
    peak_speeds = maximum_filter1d(speed, round(MIN_IMPACT_GAP_SECONDS * SIGNAL_RATE))[peaks]
    strengths = peak_speeds / (
        maximum_filter1d(speed, round(PEAK_WINDOW_SECONDS * SIGNAL_RATE))[peaks] + 1e-9
    )
    is_impact = (peak_speeds >= MIN_STROKE_SPEED) & (strengths >= MIN_RELATIVE_SPEED)
    return Impacts(times[peaks[is_impact]] + STROKE_DELAY_SECONDS, strengths[is_impact])


def detect_flashes(motion: MotionFeatures) -> np.ndarray:
    """Return whether each frame is much brighter than the previous one, and is followed by a darker one."""
    change = motion.brightness_change
    threshold = max(MIN_DISTINCT_FLASH_CHANGE, MIN_DISTINCT_FLASH_RATIO * float(np.median(np.abs(change))))
    next_fall = maximum_filter1d(-change, 5, origin=-2)
    return (change > threshold) & (next_fall > threshold / 2)


def _detect_flash_impacts(motion: MotionFeatures) -> Impacts:
    frame_rate = 1 / (motion.times[1] - motion.times[0])
    change = motion.brightness_change
    local_maxima = maximum_filter1d(change, round(PEAK_WINDOW_SECONDS * frame_rate))
    min_heights = np.maximum(MIN_RELATIVE_FLASH * local_maxima, MIN_FLASH_CHANGE)
    distance = max(1, MIN_IMPACT_GAP_SECONDS * frame_rate)
    peaks = scipy.signal.find_peaks(change, min_heights, distance=distance, prominence=min_heights / 2)[0]
    return Impacts(motion.times[peaks], change[peaks] / local_maxima[peaks])


def _compute_stroke_score(motion: MotionFeatures, times: np.ndarray, timing: Timing) -> np.ndarray:
    """Return a signal of unit RMS that peaks in each stroke, and not in the return."""
    down, up, right, left = motion.direction_speeds.T
    min_ratio = 1 if timing is Timing.swing else SIDEWAYS_RATIO
    forward, backward = down, up
    if (right - left).std() > min_ratio * (down - up).std():
        # A stroke is faster than its return.
        forward, backward = sorted([right, left], key=lambda speed: -np.percentile(speed, 95))

    def filter_signal(values: np.ndarray) -> np.ndarray:
        signal = np.interp(times, motion.times, np.sqrt(values))
        smoothed = gaussian_filter1d(signal, SMOOTHING_SECONDS * SIGNAL_RATE)
        return _normalize_locally(smoothed - gaussian_filter1d(signal, BASELINE_SECONDS * SIGNAL_RATE))

    return _normalize_locally(
        filter_signal(forward) - filter_signal(backward) + RESIDUAL_WEIGHT * filter_signal(motion.residual)
    )


def _normalize_locally(signal: np.ndarray) -> np.ndarray:
    return signal / np.sqrt(gaussian_filter1d(signal**2, NORMALIZATION_SECONDS * SIGNAL_RATE) + 1e-8)


def _track_steps(score: np.ndarray) -> np.ndarray:
    """Beat tracking: return the indices at a nearly constant interval with the highest sum of `score`."""
    lags = np.arange(*(round(seconds * SIGNAL_RATE) for seconds in STEP_INTERVAL_RANGE_SECONDS))
    padded_score = np.pad(score, (0, lags[-1]))
    correlations = np.array([score @ padded_score[lag : lag + len(score)] for lag in lags]) / len(score)
    prior = np.exp(-0.5 * (np.log2(lags / SIGNAL_RATE / TYPICAL_STEP_SECONDS) / STEP_INTERVAL_OCTAVES) ** 2)
    interval = lags[((correlations + 1) * prior).argmax()]
    gaps = np.arange(interval // 2, 2 * interval)
    gap_costs = STEP_REGULARITY * np.log(gaps / interval) ** 2
    totals = score.copy()
    previous_indices = np.full(len(score), -1)
    for index in range(interval, len(score)):
        candidates = totals[index - gaps[gaps <= index]] - gap_costs[gaps <= index]
        totals[index] += candidates.max()
        previous_indices[index] = index - gaps[candidates.argmax()]
    last_start = max(len(score) - interval, 0)
    steps = [last_start + int(totals[last_start:].argmax())]
    while previous_indices[steps[-1]] >= 0:
        steps.append(previous_indices[steps[-1]])
    return np.array(steps[::-1])
