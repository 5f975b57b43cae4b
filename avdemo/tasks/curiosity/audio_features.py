"""The spectrum of a step's audio, and online clustering of spectra into distinct sounds."""

import numpy as np
from scipy.fft import rfft

from avdemo.tasks.curiosity.environment import SAMPLE_RATE, SAMPLES_PER_STEP

# The first FFT bin of each band. The spacing is logarithmic, so that low notes stay separate.
BAND_START_BINS = np.unique(np.geomspace(1, SAMPLES_PER_STEP // 2, 112, endpoint=False).round().astype(int))
BAND_COUNT = len(BAND_START_BINS)
SAME_SOUND_COSINE = 0.8
SILENCE_INDEX = -1


def compute_spectra(audio: np.ndarray) -> np.ndarray:
    """Map (..., SAMPLES_PER_STEP) uint8 to (..., BAND_COUNT) magnitudes, exactly 0 for a constant signal."""
    waveforms = audio.astype(np.float32) - audio[..., :1]
    return np.maximum.reduceat(np.abs(rfft(waveforms, norm="ortho")), BAND_START_BINS, axis=-1)


class SoundCodebook:
    """Leader clustering of spectra, independent of their gain. Indices are in order of first occurrence."""

    def __init__(self) -> None:
        self.prototypes = np.zeros((0, BAND_COUNT), np.float32)  # unit rows

    def __len__(self) -> int:
        return len(self.prototypes)

    def assign_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return the index of each of (N, BAND_COUNT) spectra, or SILENCE_INDEX, adding any new sounds."""
        indices = np.full(len(spectra), SILENCE_INDEX)
        is_audible = spectra.any(1)
        unit_spectra = spectra[is_audible] / np.linalg.norm(spectra[is_audible], axis=1, keepdims=True)
        max_cosines = _compute_cosines(unit_spectra, self.prototypes).max(1, initial=0)
        novel_spectra = unit_spectra[max_cosines < SAME_SOUND_COSINE]
        while len(novel_spectra):
            prototype = novel_spectra[:1]
            self.prototypes = np.concatenate([self.prototypes, prototype])
            novel_spectra = novel_spectra[
                _compute_cosines(novel_spectra, prototype)[:, 0] < SAME_SOUND_COSINE
            ]
        if len(unit_spectra):
            indices[is_audible] = _compute_cosines(unit_spectra, self.prototypes).argmax(1)
        return indices

    def get_peak_frequency(self, index: int) -> int:
        """Return the frequency of the sound's strongest band, in hertz."""
        return int(BAND_START_BINS[self.prototypes[index].argmax()] * SAMPLE_RATE / SAMPLES_PER_STEP)


def _compute_cosines(spectra: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    # `@` would start the BLAS thread pool, which then competes with torch's.
    return np.einsum("ib,jb->ij", spectra, prototypes)
