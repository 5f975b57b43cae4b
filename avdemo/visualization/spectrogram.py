"""A spectrogram image, computed incrementally from a stream of any length."""

import math

import cv2
import numpy as np
from scipy import fft

IMAGE_WIDTH = 1600
IMAGE_HEIGHT = 192
WINDOW_SAMPLES = 2048
MAX_HOP_SAMPLES = 2 * WINDOW_SAMPLES  # a column of a long track is the maximum of several windows
MIN_FREQUENCY_HZ = 60.0
MAX_FREQUENCY_HZ = 16_000.0
MEL_BREAK_HZ = 500  # the frequency axis is linear below it and logarithmic above it
# The color scale is the same for every track.
MIN_LEVEL_DBFS = -88.0
MAX_LEVEL_DBFS = -24.0


class Spectrogram:
    """Accumulates `sample_count` samples at `sample_rate` Hz into an image of fixed size."""

    def __init__(self, sample_count: int, sample_rate: int, first_index: int = 0) -> None:
        """The first block starts at the sample `first_index`."""
        windows_per_column = math.ceil(max(sample_count, 1) / (IMAGE_WIDTH * MAX_HOP_SAMPLES))
        window_count = IMAGE_WIDTH * windows_per_column
        window_centers = (np.arange(window_count) + 0.5) * sample_count / window_count
        self._window_ends = (window_centers + WINDOW_SAMPLES // 2).astype(int)
        self._window_columns = np.arange(window_count) // windows_per_column
        min_mel = np.log1p(MIN_FREQUENCY_HZ / MEL_BREAK_HZ)
        max_mel = np.log1p(MAX_FREQUENCY_HZ / MEL_BREAK_HZ)
        row_frequencies = MEL_BREAK_HZ * np.expm1(np.linspace(min_mel, max_mel, IMAGE_HEIGHT, endpoint=False))
        self._row_start_bins = (row_frequencies * WINDOW_SAMPLES / sample_rate).round().astype(int)
        self._bin_count = round(MAX_FREQUENCY_HZ * WINDOW_SAMPLES / sample_rate)
        self._peaks = np.zeros((IMAGE_WIDTH, IMAGE_HEIGHT), np.float32)
        self._buffer = np.zeros(WINDOW_SAMPLES, np.float32)
        self._position = first_index

    def add_block(self, block: np.ndarray) -> np.ndarray:
        """Accumulate the next (channels, n) samples, and return them unchanged."""
        samples = np.concatenate([self._buffer, block.mean(0)])
        block_end = self._position + block.shape[1]
        completed_windows = slice(*self._window_ends.searchsorted([self._position, block_end], "right"))
        window_offsets = self._window_ends[completed_windows] - self._position
        windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW_SAMPLES)[window_offsets]
        if len(windows):
            spectra = fft.rfft(windows * np.hanning(WINDOW_SAMPLES).astype(np.float32))
            amplitudes = np.abs(spectra[:, : self._bin_count]) * 4 / WINDOW_SAMPLES
            row_amplitudes = np.maximum.reduceat(amplitudes, self._row_start_bins, axis=1)
            np.maximum.at(self._peaks, self._window_columns[completed_windows], row_amplitudes)
        self._buffer = samples[-WINDOW_SAMPLES:]
        self._position = block_end
        return block

    def render_image(self) -> np.ndarray:
        """Return RGB pixels, with time running right and frequency up, on a mel scale."""
        self.add_block(np.zeros((1, WINDOW_SAMPLES), np.float32))  # completes the last windows
        decibels = 20 * np.log10(self._peaks.T[::-1].clip(1e-9))
        levels = np.interp(decibels, [MIN_LEVEL_DBFS, MAX_LEVEL_DBFS], [0, 255]).astype(np.uint8)
        return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
