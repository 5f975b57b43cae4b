"""Whether visible faces speak the speech that is heard, in the whole clip and over time."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d
from scipy.special import expit, logit, logsumexp

from avdemo.tasks.matching.lip_scores import LipScores, allow_for_silence
from avdemo.tasks.matching.offset_estimation import (
    MIN_OFFSET_CONFIDENCE,
    Cue,
    OffsetEstimate,
    compute_lag_prior,
    find_nearest_lags,
    pool_rows,
)

MIN_SPEECH_PROBABILITY = 0.3
MIN_ROW_COUNT = 2  # seconds with both a face and speech
SPEAKING_PROBABILITIES = 0.5, 0.9  # as in `offset_estimation`, but for rows with speech
LOCAL_WEIGHTS = np.array([0.5, 1, 1, 1, 0.5])  # of neighboring rows
MAX_LOG_RATIO = 7.0
MAX_CLASS_LOGIT = 2.0  # any voice suits any face, so a higher match logit must not outweigh dubbed lips
FULL_WEIGHT_FRACTION = 0.4  # of the rows; faces that speak for less of the clip weigh less in its probability


class LipAgreement(NamedTuple):
    """Log ratios are those of "the faces speak these words" against "they do not"."""

    log_ratio: float
    weight: float  # from 0 to 1
    times: np.ndarray
    local_log_ratios: np.ndarray

    @property
    def probability(self) -> float:
        return float(expit(self.log_ratio))

    def adjust_estimate(self, estimate: OffsetEstimate) -> OffsetEstimate:
        """Lower the confidence of events if the face is dubbed: any speech coincides with some motion."""
        if estimate.cue is Cue.lips or estimate.segments or self.log_ratio >= 0:
            return estimate
        confidence = float(
            expit(logit(estimate.confidence) + self.weight * max(self.log_ratio, -MAX_LOG_RATIO))
        )
        drift = estimate.drift if confidence >= MIN_OFFSET_CONFIDENCE else None
        return estimate._replace(confidence=confidence, drift=drift)

    def adjust_logit(self, match_logit: float) -> float:
        adjusted_logit = _apply_log_ratios(np.array(match_logit), np.array(self.log_ratio))
        return float(match_logit + self.weight * (adjusted_logit - match_logit))

    def adjust_logits(self, times: np.ndarray, match_logits: np.ndarray) -> np.ndarray:
        return _apply_log_ratios(match_logits, np.interp(times, self.times, self.local_log_ratios))


def measure_lip_agreement(
    lips: LipScores, speech_probabilities: np.ndarray, estimate: OffsetEstimate
) -> LipAgreement | None:
    """Return None unless a face is visible during speech. `speech_probabilities` is for `lips.times`."""
    is_used = (speech_probabilities >= MIN_SPEECH_PROBABILITY) & lips.log_ratios.any(1)
    if is_used.sum() < MIN_ROW_COUNT:
        return None
    lag_indices = find_nearest_lags(lips.lags, estimate.get_offsets(lips.times))
    aligned = lips.log_ratios[np.arange(len(lag_indices)), lag_indices] * is_used
    local = convolve1d(allow_for_silence(aligned, max(SPEAKING_PROBABILITIES)), LOCAL_WEIGHTS, mode="reflect")
    if estimate.segments:
        log_ratio = pool_rows(aligned[:, None], SPEAKING_PROBABILITIES).item()
    else:
        pooled = pool_rows(lips.log_ratios[is_used], SPEAKING_PROBABILITIES)
        log_ratio = float(logsumexp(pooled, b=compute_lag_prior(lips.lags)))
    if estimate.confidence < MIN_OFFSET_CONFIDENCE:
        local = log_ratio * is_used  # the likeliest lag is then a chance peak, which favors a match
    weight = min(is_used.mean() / FULL_WEIGHT_FRACTION, 1)
    return LipAgreement(log_ratio, weight, lips.times, local)


def _apply_log_ratios(match_logits: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
    log_ratios = log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    lowered_logits = np.minimum(match_logits, MAX_CLASS_LOGIT) + log_ratios
    return np.where(
        log_ratios < 0, lowered_logits, np.maximum(match_logits, log_ratios + match_logits.clip(max=0))
    )
