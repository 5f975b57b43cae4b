"""The attributes by which two sounds of one class differ, and their measurement."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from avdemo.models.base import SAMPLE_RATE

FFT_SIZE = 512
FRAME_RATE = 100
MIN_FREQUENCY_HZ = 60.0
LOUDNESS_EXPONENT = 0.3  # from power to perceived loudness
ACTIVE_POWER_RATIO = 0.1  # to the mean power; the level ignores quieter frames
ENVELOPE_SMOOTHING_FRAMES = 4


class Attributes(NamedTuple):
    """Measured, they are in octaves, dB, and octaves. Relative to a class, in standard deviations."""

    pitch: float = 0.0  # the centroid of the power over log frequency, which unpitched audio has too
    level: float = 0.0
    tempo: float = 0.0  # the logarithm of the rate at which the envelope rises
    brightness: float = 0.0  # like `pitch`, but of the loudness, in which weak high partials count

    @classmethod
    def from_array(cls, values: np.ndarray) -> Self:
        return cls(*values.tolist())


# The standard deviation of each measurement within a class, pooled over Im2Wav's training recordings.
WITHIN_CLASS_DEVIATIONS = Attributes(pitch=0.95, level=6.3, tempo=0.5, brightness=0.4)


def measure_attributes(samples: np.ndarray) -> Attributes:
    """Measure mono audio at SAMPLE_RATE."""
    spectrum = torch.stft(
        torch.from_numpy(samples).float(),
        FFT_SIZE,
        SAMPLE_RATE // FRAME_RATE,
        window=torch.hann_window(FFT_SIZE),
        pad_mode="constant",
        return_complex=True,
    )
    frequencies = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    is_audible = frequencies >= MIN_FREQUENCY_HZ
    octaves = np.log2(frequencies[is_audible])
    power = (spectrum.real.square() + spectrum.imag.square()).numpy()[is_audible] + 1e-20
    mean_spectrum = power.mean(1)
    frame_power = power.sum(0)
    active_power = frame_power[frame_power > ACTIVE_POWER_RATIO * frame_power.mean()].mean()
    envelope = uniform_filter1d(frame_power, ENVELOPE_SMOOTHING_FRAMES).clip(0) ** LOUDNESS_EXPONENT
    rise_rate = np.diff(envelope, prepend=0).clip(0).mean() * FRAME_RATE / envelope.max()
    return Attributes(
        pitch=float(np.average(octaves, weights=mean_spectrum)),
        level=float(10 * np.log10(active_power)),
        tempo=float(np.log2(rise_rate)),
        brightness=float(np.average(octaves, weights=mean_spectrum**LOUDNESS_EXPONENT)),
    )


def standardize_attributes(measurements: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return (N, 4) `measurements` relative to the mean of (M, 4) `reference`, in standard deviations."""
    return ((measurements - reference.mean(0)) / WITHIN_CLASS_DEVIATIONS).astype(np.float32)
