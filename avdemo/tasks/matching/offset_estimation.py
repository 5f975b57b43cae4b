"""A clip's offset from both cues: lip movement, and events that are both visible and audible."""

from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from avdemo.media import Clip
from avdemo.media.retiming import OffsetSegment
from avdemo.tasks.matching.lip_scores import LipScores, allow_for_silence
from avdemo.tasks.matching.offset_curve import LagMatrix, fit_offset_curve
from avdemo.tasks.matching.sync_model import LAGS, OFFSET_TOLERANCE_SECONDS

MIN_OFFSET_CONFIDENCE = 0.8
LAG_PRIOR_MIXTURE = {0.2: 0.3, 2.0: 0.4, 10.0: 0.3}  # the weight of a uniform prior within each radius
SPEAKING_PROBABILITIES = 0.1, 0.4, 0.8  # equally likely fractions of the rows in which a visible face speaks
CURVE_SPEAKING_PROBABILITY = 0.5
POOLED_LOG_RATIO_SCALE = 1.5  # fitted on validation talkers, for which the plain sum is underconfident
MAX_COMPETING_EVENT_CONFIDENCE = 0.9  # lips are the stronger cue, so events cannot veto them
MIN_LIP_LOG_RATIO = 3.0  # from which the lips, which are more precise, set an offset that both cues support


class Cue(StrEnum):
    """The evidence that set an offset."""

    lips = auto()
    events = auto()


class EventEvidence(NamedTuple):
    seconds: float
    confidence: float
    posterior: np.ndarray  # for each of LAGS + `center_seconds`
    window_edges: np.ndarray  # (W + 1,) seconds
    log_ratios: np.ndarray  # (W, lags) on the same lags, with each window's weight applied
    center_seconds: float = 0.0


class OffsetEstimate(NamedTuple):
    seconds: float  # at the middle of the clip
    confidence: float
    cue: Cue
    posterior: np.ndarray  # for each of `LipScores.lags`
    segments: tuple[OffsetSegment, ...] = ()  # empty if the offset is constant
    drift: float | None = None

    def get_offsets(self, times: np.ndarray) -> np.ndarray:
        if not self.segments:
            return np.full(len(times), self.seconds)
        knots = np.array(self.segments)
        return np.interp(times, knots[:, :2].ravel(), knots[:, 2:].ravel())


def estimate_offset(clip: Clip, lips: LipScores, events: EventEvidence | None) -> OffsetEstimate:
    """Return a constant offset, unless a drift or a jump explains the evidence better."""
    estimate = _estimate_constant_offset(lips, events)
    lip_matrix = LagMatrix(
        lips.times, lips.lags, allow_for_silence(lips.log_ratios, CURVE_SPEAKING_PROBABILITY)
    )
    matrix = lip_matrix
    if events:
        matrix = LagMatrix(lips.times, lips.lags, lip_matrix.log_ratios + _spread_windows(events, lips))
    curve = fit_offset_curve(matrix, clip.start, clip.end)
    if expit(curve.log_ratio) < MIN_OFFSET_CONFIDENCE:
        is_sure = estimate.confidence >= MIN_OFFSET_CONFIDENCE and not curve.segments
        return estimate._replace(drift=curve.drift if is_sure else None)
    estimate = estimate._replace(segments=tuple(curve.segments), drift=curve.drift)
    offsets = estimate.get_offsets(lips.times)
    indices = find_nearest_lags(lips.lags, offsets)
    lip_support, support = (
        values.log_ratios[np.arange(len(indices)), indices].sum() for values in (lip_matrix, matrix)
    )
    return estimate._replace(
        seconds=estimate.get_offsets(np.array([(clip.start + clip.end) / 2])).item(),
        confidence=float(expit(curve.log_ratio)),
        cue=Cue.lips if lip_support > support / 2 else Cue.events,
        posterior=np.bincount(indices, minlength=len(lips.lags)) / len(indices),
    )


def compute_lag_prior(lags: np.ndarray) -> np.ndarray:
    masks = {radius: np.abs(lags) <= radius for radius in LAG_PRIOR_MIXTURE}
    return np.sum([LAG_PRIOR_MIXTURE[radius] * mask / mask.sum() for radius, mask in masks.items()], 0)


def pool_rows(log_ratios: np.ndarray, speaking_probabilities: tuple[float, ...]) -> np.ndarray:
    """Return the whole clip's log ratio for each lag, averaged over how often a visible face speaks."""
    totals = [allow_for_silence(log_ratios, p).sum(0, dtype=np.float64) for p in speaking_probabilities]
    return POOLED_LOG_RATIO_SCALE * (logsumexp(totals, 0) - np.log(len(totals)))


def find_nearest_lags(lags: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.interp(offsets, lags, np.arange(len(lags))).round().astype(int)


def _estimate_constant_offset(lips: LipScores, events: EventEvidence | None) -> OffsetEstimate:
    """The events' posterior is the lips' prior. A cue's confidence falls if the other names another lag."""
    prior = compute_lag_prior(lips.lags)
    if events is None:
        return _estimate_from_lips(lips, prior)[0]
    posterior = np.interp(lips.lags, LAGS + events.center_seconds, events.posterior, 0, 0)
    from_events = OffsetEstimate(events.seconds, events.confidence, Cue.events, posterior)
    event_weight = min(events.confidence, MAX_COMPETING_EVENT_CONFIDENCE)
    event_peak = np.abs(lips.lags - events.seconds) <= OFFSET_TOLERANCE_SECONDS
    prior = (1 - event_weight) * prior + event_weight * event_peak / event_peak.sum()
    from_lips, log_ratio = _estimate_from_lips(lips, prior)
    if abs(from_lips.seconds - events.seconds) <= OFFSET_TOLERANCE_SECONDS:
        confidence = max(from_lips.confidence, events.confidence)
        return (from_lips if log_ratio >= MIN_LIP_LOG_RATIO else from_events)._replace(confidence=confidence)
    event_confidence = events.confidence * (1 - from_lips.confidence)
    if from_lips.confidence > event_confidence:
        return from_lips
    return from_events._replace(confidence=event_confidence)


def _estimate_from_lips(lips: LipScores, prior: np.ndarray) -> tuple[OffsetEstimate, float]:
    """Also return the log ratio that a visible face speaks this audio at any lag."""
    log_ratios = pool_rows(lips.log_ratios, SPEAKING_PROBABILITIES)
    log_joint = log_ratios + np.log(prior)
    log_ratio = float(logsumexp(log_joint))
    # This is the probability for even prior odds, rescaled so that lips without evidence give 0.
    posterior = softmax(log_joint) * max(np.tanh(log_ratio / 2), 0)
    seconds = _locate_peak(lips.lags, log_ratios, int(log_joint.argmax()))
    confidence = posterior[np.abs(lips.lags - seconds) <= OFFSET_TOLERANCE_SECONDS].sum()
    return OffsetEstimate(seconds, float(min(confidence, 1)), Cue.lips, posterior), log_ratio


def _locate_peak(lags: np.ndarray, values: np.ndarray, index: int) -> float:
    """Return the vertex of the parabola through a peak and its neighbors."""
    before, peak, after = np.pad(values, 1, "edge")[index : index + 3]
    curvature = 2 * peak - before - after
    steps = np.clip((after - before) / (2 * curvature), -1, 1) if curvature > 0 else 0
    return float(lags[index] + steps * (lags[1] - lags[0]))


def _spread_windows(events: EventEvidence, lips: LipScores) -> np.ndarray:
    """Divide each window's log ratios among its rows. Lags beyond its range get its lowest value."""
    windows = (events.window_edges.searchsorted(lips.times) - 1).clip(0, len(events.log_ratios) - 1)
    rows = [
        np.interp(lips.lags, LAGS + events.center_seconds, row, row.min(), row.min())
        for row in events.log_ratios
    ]
    row_counts = np.bincount(windows, minlength=len(rows)).clip(1)
    return (np.array(rows) / row_counts[:, None]).astype(np.float32)[windows]
