"""Fitting the logistic regressions of `CorrespondenceModel` on validation videos."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from avdemo.features.audio import AudioFeatures
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.matching.lag_estimation import estimate_lag
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.scoring import WindowScores, score_window
from avdemo.tasks.matching.sync_model import OFFSET_TOLERANCE_SECONDS
from avdemo.tasks.matching.windows import AnalysisWindow, iter_windows

MAX_VIDEO_COUNT = 150
NEGATIVES_PER_VIDEO = 8
OFFSETS_SECONDS = 0.4, -0.4, 0.72, -0.72
MAX_CONCATENATED_WINDOWS = 8


def calibrate_model(
    model: CorrespondenceModel,
    clips: Sequence[Clip],
    store: FeatureStore,
    classifier: SoundClassifier,
    seed: int,
) -> None:
    """Fit in place, with equal priors for matched and mismatched audio and a uniform prior over lags."""
    rng = np.random.default_rng(seed)
    windows = [next(iter_windows(store, clip, model.config)) for clip in clips[:MAX_VIDEO_COUNT]]
    positives = []
    negatives = []
    trials_by_offset: dict[float, list[WindowScores]] = {offset: [] for offset in OFFSETS_SECONDS}
    for index, window in enumerate(tqdm(windows, "Calibrating", disable=None)):
        positives.append(score_window(window, model, classifier))
        negative_indices = (index + 1 + rng.permutation(len(windows) - 1)[:NEGATIVES_PER_VIDEO]) % len(
            windows
        )
        for negative_index in negative_indices:
            dubbed_window = replace_audio(window, windows[negative_index].audio)
            negatives.append(score_window(dubbed_window, model, classifier))
        for offset, trials in trials_by_offset.items():
            trials.append(score_window(replace_audio(window, window.audio, offset), model, classifier))

    features = torch.stack([scores.mean_features for scores in positives + negatives])
    is_match = np.arange(len(features)) < len(positives)
    _fit_logistic_layer(model.embedding_calibration, features[:, :2], is_match, class_weight="balanced")
    _fit_logistic_layer(model.match_calibration, features, is_match, class_weight="balanced")

    trials_by_offset[np.inf] = negatives[::NEGATIVES_PER_VIDEO]  # no lag is correct for these
    lag_features = []
    is_correct = []
    for offset, trials in trials_by_offset.items():
        long_trials = [_sample_long_trial(trials, rng) for _ in trials[::2]]
        for scores in trials + long_trials:
            estimate = estimate_lag(scores, model)
            lag_features.append(estimate.calibration_features)
            is_correct.append(abs(estimate.seconds - offset) <= OFFSET_TOLERANCE_SECONDS)
    _fit_logistic_layer(model.lag_calibration, torch.stack(lag_features), np.array(is_correct))


def _sample_long_trial(trials: list[WindowScores], rng: np.random.Generator) -> WindowScores:
    """Simulate a long video. The source logits are dropped: their shapes differ, and the lag ignores them."""
    indices = rng.permutation(len(trials))[: rng.integers(2, MAX_CONCATENATED_WINDOWS + 1)]
    return WindowScores.from_parts([trials[index]._replace(source_logits=np.empty(0)) for index in indices])


def replace_audio(window: AnalysisWindow, audio: AudioFeatures, delay_seconds: float = 0.0) -> AnalysisWindow:
    """Return the window with `audio`, delayed and then trimmed to the video's span."""
    end = window.video.times[-1]
    window_times = audio.window_times + delay_seconds
    level_times = audio.level_times + delay_seconds
    window_mask = (window_times >= 0) & (window_times <= end)
    level_mask = (level_times >= 0) & (level_times <= end)
    delayed_audio = AudioFeatures(
        window_times[window_mask],
        audio.embeddings[window_mask],
        level_times[level_mask],
        audio.levels[level_mask],
    )
    return window._replace(audio=delayed_audio)


def _fit_logistic_layer(
    layer: torch.nn.Linear, features: torch.Tensor, labels: np.ndarray, class_weight: str | None = None
) -> None:
    # One pseudo-sample of each class at the mean allows a fit even if all labels are equal.
    features = torch.cat([features, features.mean(0).expand(2, -1)])
    labels = np.r_[labels, True, False]
    regression = LogisticRegression(class_weight=class_weight, max_iter=1000).fit(features.numpy(), labels)
    layer.weight.copy_(torch.from_numpy(regression.coef_))
    layer.bias.copy_(torch.from_numpy(regression.intercept_))
