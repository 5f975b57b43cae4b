"""A clip's lag and its confidence, from the lag scores of its windows."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit, logsumexp

from avdemo.core.signal import smoothstep
from avdemo.features.sync_signals import STEP_RATE
from avdemo.tasks.matching.lag_scores import PEAK_RADIUS_STEPS, find_peak_index, sum_neighbors
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.scoring import IS_IN_SYNC, WindowScores
from avdemo.tasks.matching.sync_model import LAGS, NO_EVENT_PRIOR

WINDOW_WEIGHT_RANGE = 1.5, 2.5  # peak log ratios between which a window's weight rises from 0 to 1
# A logistic regression for "the estimated lag is correct", fitted on training and validation clips. Its
# inputs are the logits of that lag's posterior probability, with all events and without the strongest one.
POSTERIOR_WEIGHT = 0.77
ABLATED_POSTERIOR_WEIGHT = 0.55
CONFIDENCE_INTERCEPT = 0.36
POSITIVE_CALIBRATION_WEIGHT = 0.5  # not fitted; a negative logit of `lag_calibration` counts in full
MIN_ABLATED_POSTERIOR = 0.3  # a lower one caps the confidence in proportion
PROBABILITY_EPSILON = 1e-6
IN_SYNC_ODDS_FACTOR = 5  # multiplies the odds of a competing lag near 0


class LagEstimate(NamedTuple):
    seconds: float
    # (3,): the posterior logit, the embeddings' match logit, and the log of the windows' mean length.
    calibration_features: torch.Tensor


def compute_lag_posterior(scores: WindowScores) -> np.ndarray:
    """Return the probability of each of LAGS. The remainder to 1 is the probability that none is correct."""
    log_ratios = compute_window_weights(scores.lag_log_ratios) @ scores.lag_log_ratios - np.log(len(LAGS))
    return np.exp(log_ratios - logsumexp([*log_ratios, 0]))


def estimate_lag(scores: WindowScores, model: CorrespondenceModel) -> LagEstimate:
    """Return the mean of the posterior around its mode."""
    posterior = compute_lag_posterior(scores)
    peak_index = find_peak_index(posterior)
    is_near_peak = np.abs(np.arange(len(LAGS)) - peak_index) <= PEAK_RADIUS_STEPS // 2
    seconds = np.average(LAGS[is_near_peak], weights=posterior[is_near_peak] + 1e-300)
    posterior_logit = torch.tensor(sum_neighbors(posterior)[peak_index]).logit(PROBABILITY_EPSILON).float()
    match_logit = model.embedding_calibration(scores.mean_features[:2])[0]
    # Chance peaks are more frequent in short windows.
    log_length = torch.tensor(len(scores.times) / len(scores.lag_log_ratios)).log()
    return LagEstimate(float(seconds), torch.stack([posterior_logit, match_logit, log_length]))


def compute_lag_confidence(scores: WindowScores, estimate: LagEstimate, model: CorrespondenceModel) -> float:
    """Return the probability that the estimate is correct.

    One coincidence can score as high as a real event, so the lag must survive the removal of its strongest
    event, and so must a window's evidence against it. The weights' own calibration, which includes whether
    the audio suits the video, adjusts the result.
    """
    lag_index = int(np.abs(LAGS - estimate.seconds).argmin())
    support = scores.lag_log_ratios[:, lag_index]
    log_ratios = np.where(support[:, None] < 0, scores.ablated_log_ratios, scores.lag_log_ratios)
    weights = compute_window_weights(log_ratios)
    strongest_index = (weights * support).argmax()
    ablated_log_ratios = log_ratios.copy()
    ablated_log_ratios[strongest_index] = scores.ablated_log_ratios[strongest_index]
    ablated_logit = _compute_posterior_logit(ablated_log_ratios, weights, lag_index)
    calibrated_logit = model.lag_calibration(estimate.calibration_features).item()
    probability = expit(
        POSTERIOR_WEIGHT * _compute_posterior_logit(log_ratios, weights, lag_index)
        + ABLATED_POSTERIOR_WEIGHT * ablated_logit
        + CONFIDENCE_INTERCEPT
        + min(calibrated_logit, POSITIVE_CALIBRATION_WEIGHT * calibrated_logit)
        - np.log(len(weights) / weights.sum())  # the weights select the highest peaks of many windows
    )
    probability = min(probability, expit(ablated_logit) / MIN_ABLATED_POSTERIOR)
    return _apply_in_sync_prior(probability, compute_lag_posterior(scores), estimate.seconds)


def _apply_in_sync_prior(probability: float, posterior: np.ndarray, lag: float) -> float:
    """Lower the `probability` of `lag` if a lag near 0 competes with it, since most clips are in sync."""
    is_competing = np.abs(LAGS - lag) > PEAK_RADIUS_STEPS / STEP_RATE
    competing_probability = max(1 - posterior[~is_competing].sum(), PROBABILITY_EPSILON)
    in_sync_fraction = posterior[is_competing & IS_IN_SYNC].sum() / competing_probability
    return float(probability / (1 + (1 - probability) * in_sync_fraction * (IN_SYNC_ODDS_FACTOR - 1)))


def compute_window_weights(log_ratios: np.ndarray) -> np.ndarray:
    """Weak evidence can be biased, as by a codec's flicker after each cut, so it must not accumulate."""
    peaks = log_ratios.max(1).astype(np.float64)
    weights = smoothstep(peaks, *WINDOW_WEIGHT_RANGE)
    weights[peaks.argmax()] = 1
    return weights


def _compute_posterior_logit(log_ratios: np.ndarray, weights: np.ndarray, lag_index: int) -> float:
    """Return the logit that the lag is near `lag_index`, given that some window has a shared event."""
    log_likelihoods = weights @ log_ratios
    peak = log_likelihoods.max()
    no_event_likelihood = np.exp(weights.sum() * np.log(NO_EVENT_PRIOR) - peak)
    likelihoods = (np.exp(log_likelihoods - peak) - no_event_likelihood).clip(0)
    probability = sum_neighbors(likelihoods)[lag_index] / likelihoods.sum()
    return float(logit(np.clip(probability, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)))
