"""Search of the audio for the sound classes that a query names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from avdemo.core.signal import smoothstep
from avdemo.features.audio import LEVEL_RATE, WINDOW_HOP_SECONDS, AudioExtractor, AudioFeatures
from avdemo.features.audio_activity import AUDIBLE_THRESHOLD_DBFS, SILENCE_THRESHOLD_DBFS
from avdemo.features.audio_windows import AudioBlockExtractor, iter_audio_features
from avdemo.features.base import Arrays, FeatureKey, concatenate_features
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.models.base import WINDOW_SECONDS, EncoderRole
from avdemo.models.sound_model import SoundModel
from avdemo.progress import Progress, ignore_progress
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE, Modality, Moment, SearchResult, Span, rank_moments

FEATURE_VERSION = 1  # increment it when an `AudioIndex` changes
MAX_PAUSE_SECONDS = 1.0  # within one moment
TRIM_RANGE_DB = 25.0  # below a moment's peak level, at which its ends are trimmed
SMOOTHING_WINDOW_COUNT = 3  # a single window is often misclassified
INDEX_LEVEL_RATE = 20  # levels a second


@dataclass(frozen=True)
class AudioIndex:
    """The query-independent part of the search, for N windows and K classes: about 2 MB an hour."""

    window_times: np.ndarray  # (N,) seconds
    probabilities: np.ndarray  # (N, K)
    level_times: np.ndarray  # (L,) seconds
    levels: np.ndarray  # (L,) dBFS


def search_audio(
    store: FeatureStore,
    clip: Clip,
    class_names: Sequence[str],
    classifier: SoundModel,
    progress: Progress = ignore_progress,
) -> SearchResult:
    """Find every span with one of the classifier's classes in `class_names`. With none, decode no audio."""
    if not class_names:
        return SearchResult.create_empty()
    index = _load_audio_index(store, clip, classifier, progress)
    class_indices = [classifier.class_names.index(name) for name in class_names]
    probabilities = index.probabilities[:, class_indices].astype(np.float32)
    saliency = classifier.compute_union_probability(torch.from_numpy(probabilities)).numpy()
    moments = []
    for run in _find_matching_runs(saliency, classifier.config.release_probability):
        start, end = _trim_quiet_ends(index, index.window_times[run])
        score = float(saliency[run].max())
        class_name = class_names[probabilities[run].sum(0).argmax()]
        moments.append(Moment(max(start, clip.start), min(end, clip.end), score, Modality.sound, class_name))
    return SearchResult(rank_moments(moments), index.window_times.clip(clip.start, clip.end), saliency)


def _find_matching_runs(saliency: np.ndarray, release_probability: float) -> list[slice]:
    """Return the windows of each moment."""
    active_indices = np.flatnonzero(saliency >= release_probability)
    pause_seconds = (np.diff(active_indices) - 1) * WINDOW_HOP_SECONDS
    runs = np.split(active_indices, np.flatnonzero(pause_seconds > MAX_PAUSE_SECONDS) + 1)
    return [slice(run[0], run[-1] + 1) for run in runs if (saliency[run] >= MIN_MOMENT_SCORE).any()]


def _trim_quiet_ends(index: AudioIndex, window_times: np.ndarray) -> Span:
    """Return the loud part of a run of windows, which detect a sound up to a second before and after it."""
    margin = WINDOW_HOP_SECONDS / 2
    start, stop = index.level_times.searchsorted([window_times[0] - margin, window_times[-1] + margin])
    start = min(start, stop - 1)  # the last window may begin after the last level
    levels = index.levels[start:stop]
    loud_times = index.level_times[start:stop][levels >= levels.max() - TRIM_RANGE_DB]
    return float(loud_times[0]), float(loud_times[-1]) + 1 / INDEX_LEVEL_RATE


def _load_audio_index(
    store: FeatureStore, clip: Clip, classifier: SoundModel, progress: Progress
) -> AudioIndex:
    def compute_arrays() -> Arrays:
        chunks = iter_audio_features(store, clip, classifier.config.context_seconds, progress)
        index = concatenate_features([_index_chunk(chunk, classifier) for chunk in chunks])
        return vars(index) | {"probabilities": _smooth_probabilities(index).astype(np.float16)}

    versions = (AudioExtractor.version, AudioBlockExtractor.version)
    parameters = (versions, classifier.digest, clip.audio_id, clip.start, clip.end)
    key = FeatureKey("audio-index", FEATURE_VERSION, (EncoderRole.audio,), parameters)
    return AudioIndex(**store.get_or_compute(key, compute_arrays))


def _index_chunk(audio: AudioFeatures, classifier: SoundModel) -> AudioIndex:
    projected = classifier.project_embeddings(torch.from_numpy(audio.embeddings))
    # A copy, so that a long clip does not retain a torch allocation for every chunk.
    probabilities = classifier.detect_classes(projected).numpy().copy()
    bin_starts = np.arange(0, len(audio.levels), LEVEL_RATE // INDEX_LEVEL_RATE)
    levels = 10 * np.log10(np.maximum.reduceat((10 ** (audio.levels / 10)).sum(1), bin_starts))
    return AudioIndex(audio.window_times, probabilities, audio.level_times[bin_starts], levels)


def _smooth_probabilities(index: AudioIndex) -> np.ndarray:
    # The encoder normalizes each window's gain, so it would classify even inaudible noise.
    peak_levels = maximum_filter1d(index.levels, round(WINDOW_SECONDS * INDEX_LEVEL_RATE))
    window_levels = np.interp(index.window_times, index.level_times, peak_levels)
    audibility = smoothstep(window_levels, SILENCE_THRESHOLD_DBFS, AUDIBLE_THRESHOLD_DBFS)
    return uniform_filter1d(index.probabilities, SMOOTHING_WINDOW_COUNT, axis=0) * audibility[:, None]
