"""Audio augmentation that gives clean recordings the acoustics of consumer video."""

import numpy as np
from scipy import fft, signal

from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES

REVERBERATION_SAMPLES = 2 * SAMPLE_RATE  # of zero padding, which holds the tail of an impulse response


def augment_waveform(recording: np.ndarray, background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One window of `recording` with random speed, microphone response, reverberation and noise."""
    if rng.random() < 0.7:
        recording = change_speed(recording, rng)
    window = apply_acoustics(sample_window(recording, rng), rng)
    window += sample_noise(WINDOW_SAMPLES, rng) * convert_to_gain(rng.uniform(-40, -10))
    if rng.random() < 0.4:
        background_window = _normalize_variance(sample_window(background, rng))
        window += background_window * convert_to_gain(rng.uniform(-25, -10))
    if rng.random() < 0.25:
        window = apply_limiter(window, rng)
    return window.astype(np.float32)


def change_speed(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample by a random factor from 0.85 to 1.15."""
    return signal.resample_poly(waveform, 20, int(rng.integers(17, 24)))


def apply_acoustics(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random microphone response and reverberation, and normalize to unit variance."""
    fft_size = fft.next_fast_len(len(waveform) + REVERBERATION_SAMPLES, real=True)
    spectrum = fft.rfft(waveform, fft_size) * _sample_microphone_response(fft_size, rng)
    if rng.random() < 0.6:
        spectrum *= fft.rfft(_sample_impulse_response(rng), fft_size)
    return _normalize_variance(fft.irfft(spectrum, fft_size)[: len(waveform)])


def apply_limiter(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clip softly, as a phone's limiter does."""
    return np.tanh(waveform / np.abs(waveform).max() * rng.uniform(1, 6))


def sample_window(recording: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A window sampled in proportion to its energy. A shorter `recording` is mixed in at random offsets."""
    max_start = len(recording) - WINDOW_SAMPLES
    if max_start >= 0:
        windows = [recording[start : start + WINDOW_SAMPLES] for start in rng.integers(0, max_start + 1, 6)]
        energy = np.array([np.square(window).sum() for window in windows], np.float64) + 1e-12
        return windows[rng.choice(len(windows), p=energy / energy.sum())]
    window = np.zeros(WINDOW_SAMPLES, np.float32)
    repeat_count = rng.integers(1, WINDOW_SAMPLES // max(len(recording), 6000) + 1)
    for start in rng.integers(0, -max_start + 1, repeat_count):
        window[start : start + len(recording)] += recording * rng.uniform(0.5, 1)
    return window


def _sample_microphone_response(fft_size: int, rng: np.random.Generator) -> np.ndarray:
    frequencies = fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    equalization_db = np.interp(np.log(frequencies + 50), np.linspace(4, 9, 7), rng.normal(0, 4, 7))
    low_cutoff = rng.uniform(20, 250)
    high_cutoff = rng.uniform(3000, 16000)
    high_pass_response = convert_to_gain(equalization_db) * frequencies / np.hypot(frequencies, low_cutoff)
    return high_pass_response / np.hypot(1, (frequencies / high_cutoff) ** 8)


def _sample_impulse_response(rng: np.random.Generator) -> np.ndarray:
    seconds = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    tail = rng.normal(size=SAMPLE_RATE) * convert_to_gain(-60 * seconds / rng.uniform(0.15, 1.0))
    response = _normalize_variance(tail) / SAMPLE_RATE**0.5 * convert_to_gain(rng.uniform(-15, 3))
    response[0] = 1
    return response


def sample_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Unit-variance noise with a random spectral slope."""
    frequencies = fft.rfftfreq(2 * sample_count, 1 / SAMPLE_RATE)
    white_spectrum = rng.normal(size=len(frequencies)) + 1j * rng.normal(size=len(frequencies))
    spectrum = white_spectrum / (frequencies + 60) ** rng.uniform(0.3, 1.4)
    return _normalize_variance(fft.irfft(spectrum)[:sample_count])


def convert_to_gain(decibels: float | np.ndarray) -> float | np.ndarray:
    return 10 ** (decibels / 20)


def _normalize_variance(samples: np.ndarray) -> np.ndarray:
    return samples / (samples.std() + 1e-9)
