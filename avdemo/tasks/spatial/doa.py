"""Direction-of-arrival estimation from a histogram of intensity vectors.

A first-order beam is too wide to separate two sources. But one source dominates most time-frequency bins, and
there the intensity vector points at it. So each bin is added to a histogram over directions.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from avdemo.core.vectors import normalize_vectors
from avdemo.models.base import SAMPLE_RATE
from avdemo.tasks.spatial.geometry import (
    build_direction_grid,
    compute_angular_distance,
    compute_spherical_kernel,
    find_cell_indices,
)

MAP_RATE = 10  # steps a second; each has one energy map
GRID_COLUMNS = 72
CELL_DIRECTIONS = build_direction_grid(GRID_COLUMNS).reshape(-1, 3)
CELL_COUNT = len(CELL_DIRECTIONS)
STEP_SAMPLES = SAMPLE_RATE // MAP_RATE
HOP_LENGTH = 320
FFT_SIZE = 640
STEPS_PER_BATCH = 40
MIN_FREQUENCY_BIN = 2  # 50 Hz
MIDRANGE_BINS = slice(12, 120)  # about 300 to 3000 Hz, where microphones are most accurate
SMOOTHING_BIN_COUNT = 5  # adjacent frequency bins whose intensity is averaged
MEAN_SHIFT_ITERATIONS = 5
PEAK_NEIGHBORHOOD_WEIGHT = 0.3  # a peak is the maximum of the cells with a higher kernel weight
# These were chosen on scenes of training and validation clips.
DIRECTNESS_EXPONENT = 10  # a bin's weight is (1 - diffuseness) to this power
KERNEL_SIGMA_DEGREES = 8.0
MIN_SEPARATION_DEGREES = 25.0  # closer peaks are one source
MIN_PEAK_TO_MAX_RATIO = 0.08
MIN_PEAK_TO_MEDIAN_RATIO = 6.0


class DoaHistogram(NamedTuple):
    """The statistics of T steps of a sound field."""

    energy: np.ndarray  # (T, CELL_COUNT) mean square of the direct sound
    # (CELL_COUNT, 3) sums of the bins' directions, weighted by amplitude so that quiet sources are found.
    resultants: np.ndarray
    covariance: np.ndarray  # (4, 4) summed over the samples
    channel_power: np.ndarray  # (4,) in MIDRANGE_BINS


def iter_histograms(blocks: Iterable[np.ndarray]) -> Iterator[DoaHistogram]:
    """Yield a histogram for each batch of steps of AmbiX at SAMPLE_RATE. The last step is zero-padded."""
    margin = (FFT_SIZE - HOP_LENGTH) // 2
    batch_samples = STEPS_PER_BATCH * STEP_SAMPLES
    buffer = np.zeros((4, margin), np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block], 1)
        while buffer.shape[1] >= batch_samples + 2 * margin:
            yield _compute_histogram(buffer[:, : batch_samples + 2 * margin])
            buffer = buffer[:, batch_samples:]
    padding = count_steps(buffer.shape[1] - margin) * STEP_SAMPLES + 2 * margin - buffer.shape[1]
    yield _compute_histogram(np.pad(buffer, ((0, 0), (0, padding))))


def count_steps(sample_count: int) -> int:
    return max(-(-sample_count // STEP_SAMPLES), 1)


def smooth_on_sphere(values: np.ndarray) -> np.ndarray:
    """Convolve (..., CELL_COUNT) values with a kernel of KERNEL_SIGMA_DEGREES."""
    return values.astype(np.float32) @ _get_smoothing_kernel()


def find_source_directions(
    resultants: np.ndarray, max_count: int, min_separation_degrees: float = MIN_SEPARATION_DEGREES
) -> np.ndarray:
    """Return (N, 3) histogram peaks, strongest first, refined to sub-cell accuracy by mean shift."""
    density = smooth_on_sphere(np.linalg.norm(resultants, axis=1))
    threshold = max(
        MIN_PEAK_TO_MAX_RATIO * density.max(), MIN_PEAK_TO_MEDIAN_RATIO * np.median(density), 1e-9
    )
    mean_directions = normalize_vectors(resultants)
    peaks: list[np.ndarray] = []
    for cell in sorted(np.flatnonzero(density > threshold), key=lambda cell: -density[cell]):
        if len(peaks) == max_count:
            break
        is_neighbor = _get_smoothing_kernel()[cell] > PEAK_NEIGHBORHOOD_WEIGHT
        if density[cell] < density[is_neighbor].max():
            continue
        peak = CELL_DIRECTIONS[cell]
        for _ in range(MEAN_SHIFT_ITERATIONS):
            weights = compute_spherical_kernel(peak, mean_directions, KERNEL_SIGMA_DEGREES)
            peak = normalize_vectors(weights @ resultants)
        if all(compute_angular_distance(peak, other) >= min_separation_degrees for other in peaks):
            peaks.append(peak)
    return np.reshape(peaks, (-1, 3))


def _compute_histogram(samples: np.ndarray) -> DoaHistogram:
    window = torch.hann_window(FFT_SIZE)
    stft = torch.stft(
        torch.from_numpy(samples), FFT_SIZE, HOP_LENGTH, window=window, center=False, return_complex=True
    )
    # With this scale, the powers of a step's bins sum to its mean square.
    scale = np.float32((3 * FFT_SIZE**2 / 16 * STEP_SAMPLES / HOP_LENGTH) ** 0.5)
    spectra = stft[:, MIN_FREQUENCY_BIN:].numpy() / scale
    channel_power = spectra.real**2 + spectra.imag**2
    intensity = np.moveaxis((spectra[0].conj() * spectra[[3, 1, 2]]).real, 0, -1)
    intensity = uniform_filter1d(intensity, SMOOTHING_BIN_COUNT, 0)
    power = uniform_filter1d(channel_power.sum(0) / 2, SMOOTHING_BIN_COUNT, 0).clip(0)
    weights = (np.linalg.norm(intensity, axis=-1) / power.clip(1e-15)).clip(0, 1) ** DIRECTNESS_EXPONENT

    directions = normalize_vectors(intensity)
    cells = find_cell_indices(directions, GRID_COLUMNS)
    steps = np.arange(power.shape[1]) * HOP_LENGTH // STEP_SAMPLES
    energy = np.bincount(
        (steps * CELL_COUNT + cells).ravel(), (weights * power).ravel(), (steps[-1] + 1) * CELL_COUNT
    )
    amplitudes = weights * power**0.5
    resultant_components = [
        np.bincount(cells.ravel(), (amplitudes * component).ravel(), CELL_COUNT)
        for component in np.moveaxis(directions, -1, 0)
    ]
    return DoaHistogram(
        energy=energy.reshape(-1, CELL_COUNT).astype(np.float32),
        resultants=np.stack(resultant_components, 1),
        covariance=(samples @ samples.T).astype(np.float64),
        channel_power=channel_power[:, MIDRANGE_BINS].sum((1, 2), np.float64),
    )


@cache
def _get_smoothing_kernel() -> np.ndarray:
    return compute_spherical_kernel(CELL_DIRECTIONS, CELL_DIRECTIONS, KERNEL_SIGMA_DEGREES).astype(np.float32)
