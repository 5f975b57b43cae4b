"""Sound class probabilities and audibility at given times."""

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from avdemo.core.signal import smoothstep
from avdemo.features.audio import LEVEL_RATE, AudioFeatures
from avdemo.models.sound_model import SPEECH_CLASS, SoundModel

SILENCE_THRESHOLD_DBFS = -68.0
AUDIBLE_THRESHOLD_DBFS = -56.0
PAUSE_RANGE_DB = (
    -38.0,
    -26.0,
)  # relative to the local peak: a pause below the first, active above the second
LOCAL_PEAK_SECONDS = 4.0
# Audibility starts early and is held, so that it does not flicker between syllables or beats.
LOOKAHEAD_SECONDS = 0.1
HOLD_SECONDS = 0.4
FADE_SECONDS = 0.2


def predict_sound_classes(audio: AudioFeatures, classifier: SoundModel, times: np.ndarray) -> torch.Tensor:
    """Return (T, K) temporally smoothed class probabilities at `times`."""
    projected = classifier.project_embeddings(torch.from_numpy(audio.embeddings))
    smoothed = (compute_smoothing_weights(audio, projected, classifier) @ projected).numpy()
    interpolated = np.stack([np.interp(times, audio.window_times, column) for column in smoothed.T], 1)
    return classifier.predict_probabilities(torch.from_numpy(interpolated).float())


def predict_speech_probability(audio: AudioFeatures, classifier: SoundModel, times: np.ndarray) -> np.ndarray:
    """Return the (T,) probability that speech is heard within about a second of each of `times`."""
    probabilities = classifier.detect_classes(
        classifier.project_embeddings(torch.from_numpy(audio.embeddings))
    )
    speech = probabilities[:, classifier.class_names.index(SPEECH_CLASS)].numpy()
    return np.interp(times, audio.window_times, speech) * compute_audibility(audio, times)


def compute_smoothing_weights(
    audio: AudioFeatures, projected: torch.Tensor, classifier: SoundModel
) -> torch.Tensor:
    """Return (N, N) weights whose rows sum to 1. They favour windows that are near, loud and similar."""
    mean_power = uniform_filter1d(_compute_total_power(audio), LEVEL_RATE)
    window_power = np.interp(audio.window_times, audio.level_times, mean_power)
    distance = np.abs(audio.window_times[:, None] - audio.window_times) / classifier.config.smoothing_seconds
    proximity = torch.from_numpy(np.exp(-distance) * np.sqrt(window_power.clip(1e-12))).float()
    weights = proximity * (classifier.config.smoothing_affinity_scale * projected @ projected.T).exp()
    return weights / weights.sum(1, keepdim=True)


def compute_audibility(audio: AudioFeatures, times: np.ndarray) -> np.ndarray:
    """Return (T,) values at `times`: 0 in silence and in pauses, and 1 while a sound is active."""
    level = 10 * np.log10(uniform_filter1d(_compute_total_power(audio), 3).clip(1e-12))
    local_peak = maximum_filter1d(level, round(LOCAL_PEAK_SECONDS * LEVEL_RATE) + 1)
    activity = smoothstep(level, SILENCE_THRESHOLD_DBFS, AUDIBLE_THRESHOLD_DBFS)
    activity *= smoothstep(level - local_peak, *PAUSE_RANGE_DB)
    lookahead = round(LOOKAHEAD_SECONDS * LEVEL_RATE)
    hold = round(HOLD_SECONDS * LEVEL_RATE)
    dilated = maximum_filter1d(activity, lookahead + hold + 1, origin=(hold - lookahead) // 2)
    faded = uniform_filter1d(dilated, round(FADE_SECONDS * LEVEL_RATE))
    return np.interp(times, audio.level_times, faded).round(4).clip(0, 1)


def _compute_total_power(audio: AudioFeatures) -> np.ndarray:
    return (10 ** (audio.levels.astype(np.float64) / 10)).sum(1)
