"""The offset over time in a long clip: one drift, with jumps between segments.

The input is a matrix of log likelihood ratios, with a row for each second and a column for each lag. It is
sheared by each candidate drift, and Viterbi decoding then finds the jumps. A drift or a jump is accepted only
if it raises the likelihood by more than its cost.
"""

from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from avdemo.core.signal import decode_viterbi
from avdemo.media.retiming import OffsetSegment

MIN_CURVE_SECONDS = 10
MAX_DRIFT = 0.05  # covers 25 against 23.976 frames a second
# Costs and thresholds are log likelihood ratios.
DRIFT_COST = 8.0
JUMP_COST = 9.0
MIN_SEGMENT_SUPPORT = 12.0  # against the hypothesis that no lag is correct
MIN_PEAK_SUPPORT = 2.0  # of the pooled rows from which candidate drifts are estimated
LAG_COST_PER_SECOND = 0.01  # for each row; among equal peaks of looped content, it selects the smallest lag
MIN_JUMP_SECONDS = 0.1  # estimates for different faces or events differ by less
MIN_TOTAL_DRIFT_SECONDS = 0.08  # over the supported rows, for the same reason
POOLED_ROW_COUNTS = 3, 12
REFINEMENT_STEPS_SECONDS = 0.08, 0.02, 0.005  # of the total drift
REFINEMENT_RADIUS_SECONDS = 0.16
LAG_RESOLUTION_SECONDS = 0.01
TYPICAL_DRIFT = 0.001  # 30 against 29.97 frames a second; no drift is reported only if this one is excluded
MIN_EXCLUSION_MARGIN = 3.0


class OffsetCurve(NamedTuple):
    segments: list[OffsetSegment]  # they cover the clip; empty unless the offset drifts or jumps
    drift: float | None
    log_ratio: float  # of `segments`, against the best constant offset or none


class _Run(NamedTuple):
    rows: slice
    intercept: float  # the lag at the middle of the clip
    support: float


class _Fit(NamedTuple):
    drift: float
    runs: list[_Run]

    @property
    def score(self) -> float:
        support = sum(run.support for run in self.runs)
        return support - JUMP_COST * max(len(self.runs) - 1, 0) - DRIFT_COST * bool(self.drift)


@dataclass(frozen=True)
class LagMatrix:
    times: np.ndarray  # (T,) the centers of the rows, 1 s apart
    lags: np.ndarray  # (L,) evenly spaced seconds
    log_ratios: np.ndarray  # (T, L)

    @property
    def centered_times(self) -> np.ndarray:
        return self.times - self.times.mean()

    def sample_lines(self, rows: slice, intercepts: np.ndarray, drift: float) -> np.ndarray:
        """Return (rows, intercepts) values along lines, by Catmull-Rom interpolation."""
        lags = np.add.outer(drift * self.centered_times[rows], intercepts - self.lags[0], dtype=np.float32)
        fraction, index = np.modf(
            (lags / np.float32(self.lags[1] - self.lags[0])).clip(0, len(self.lags) - 1)
        )
        before, left, right, after = (
            np.take_along_axis(
                self.log_ratios[rows], (index.astype(np.int16) + step).clip(0, len(self.lags) - 1), 1
            )
            for step in range(-1, 3)
        )
        cubic = 3 * (left - right) + after - before
        quadratic = 2 * before - 5 * left + 4 * right - after
        return left + fraction / 2 * (right - before + fraction * (quadratic + fraction * cubic))


def fit_offset_curve(matrix: LagMatrix, start: float, end: float) -> OffsetCurve:
    """Return the most likely curve over the clip from `start` to `end`."""
    if end - start < MIN_CURVE_SECONDS:
        return OffsetCurve([], None, 0.0)
    fit = _find_jumps(matrix, 0.0)
    candidates = [_find_jumps(matrix, drift) for drift in _list_candidate_drifts(matrix)]
    drifting_fit = _refine_drift(
        matrix, max([fit, *candidates], key=lambda fit: fit.score + DRIFT_COST * bool(fit.drift))
    )
    drifting_fit = _refine_drift(matrix, _find_jumps(matrix, drifting_fit.drift))
    if drifting_fit.score > fit.score and _measure_total_drift(drifting_fit) >= MIN_TOTAL_DRIFT_SECONDS:
        fit = drifting_fit
    drift = fit.drift or (0.0 if _excludes_typical_drift(matrix, fit) else None)
    if not fit.drift and len(fit.runs) < 2:
        return OffsetCurve([], drift, 0.0)
    constant_support = max(
        matrix.log_ratios.sum(0).max(), *(run.support for run in fit.runs[: not fit.drift]), 0
    )
    return OffsetCurve(_build_segments(matrix, fit, start, end), drift, float(fit.score - constant_support))


def _list_candidate_drifts(matrix: LagMatrix) -> set[float]:
    """Return median slopes between local peaks: near pairs are robust to jumps, and far ones are precise."""
    resolution = REFINEMENT_STEPS_SECONDS[0] / len(matrix.times)
    drifts = set()
    for row_count in POOLED_ROW_COUNTS:
        starts = np.arange(0, len(matrix.times), row_count)
        pooled = np.add.reduceat(matrix.log_ratios, starts) - row_count * LAG_COST_PER_SECOND * np.abs(
            matrix.lags
        )
        has_peak = pooled.max(1) > MIN_PEAK_SUPPORT
        times = matrix.times[starts][has_peak]
        lags = matrix.lags[pooled.argmax(1)][has_peak]
        for gap in 2 ** np.arange((len(times) * 2 // 3).bit_length()):
            slope = np.median((lags[gap:] - lags[:-gap]) / (times[gap:] - times[:-gap]))
            drifts.add(round(slope / resolution) * resolution)
    return {drift for drift in drifts if 0 < abs(drift) <= MAX_DRIFT}


def _find_jumps(matrix: LagMatrix, drift: float) -> _Fit:
    """An extra state, in which no lag is correct, keeps dubbed spans from becoming segments."""
    scores = matrix.sample_lines(slice(None), matrix.lags, drift)
    scores -= LAG_COST_PER_SECOND * np.abs(matrix.lags)
    path = decode_viterbi(np.pad(scores, ((0, 0), (0, 1))), np.full(len(scores) - 1, JUMP_COST))
    runs: list[_Run] = []
    stop = 0
    for state, states in groupby(path):
        rows = slice(stop, stop + len(list(states)))
        stop = rows.stop
        if state == len(matrix.lags):
            continue
        run = _refine_run(matrix, rows, matrix.lags[state], drift)
        if run.support < MIN_SEGMENT_SUPPORT:
            continue
        if runs and abs(run.intercept - runs[-1].intercept) < MIN_JUMP_SECONDS:
            previous = runs.pop()
            merged_run = _refine_run(matrix, slice(previous.rows.start, rows.stop), previous.intercept, drift)
            run = merged_run._replace(support=max(merged_run.support, previous.support, run.support))
        runs.append(run)
    return _Fit(drift, runs)


def _refine_run(matrix: LagMatrix, rows: slice, intercept: float, drift: float) -> _Run:
    radius = round(REFINEMENT_RADIUS_SECONDS / LAG_RESOLUTION_SECONDS)
    intercepts = intercept + LAG_RESOLUTION_SECONDS * np.arange(-radius, radius + 1)
    supports = matrix.sample_lines(rows, intercepts, drift).sum(0)
    return _Run(rows, float(intercepts[supports.argmax()]), float(supports.max()))


def _change_drift(matrix: LagMatrix, fit: _Fit, drift: float) -> _Fit:
    """Rotate each run's line about its own center."""
    runs = []
    for run in fit.runs:
        intercept = run.intercept + (fit.drift - drift) * matrix.centered_times[run.rows].mean()
        runs.append(_refine_run(matrix, run.rows, intercept, drift))
    return _Fit(drift, runs)


def _refine_drift(matrix: LagMatrix, fit: _Fit) -> _Fit:
    if not fit.runs:
        return fit
    for step in REFINEMENT_STEPS_SECONDS:
        drifts = fit.drift + step / len(matrix.times) * np.arange(-3, 4)
        fits = [_change_drift(matrix, fit, float(drift)) for drift in drifts]
        fit = max(fits, key=lambda fit: sum(run.support for run in fit.runs))
    return fit


def _measure_total_drift(fit: _Fit) -> float:
    return abs(fit.drift) * sum(run.rows.stop - run.rows.start for run in fit.runs)


def _excludes_typical_drift(matrix: LagMatrix, fit: _Fit) -> bool:
    scores = [_change_drift(matrix, fit, drift).score for drift in (-TYPICAL_DRIFT, TYPICAL_DRIFT)]
    return max(scores) + DRIFT_COST < _change_drift(matrix, fit, 0.0).score - MIN_EXCLUSION_MARGIN


def _build_segments(matrix: LagMatrix, fit: _Fit, start: float, end: float) -> list[OffsetSegment]:
    """A jump is at the median of its posterior, which is the middle of a span without evidence."""
    edges = [start]
    for previous, run in pairwise(fit.runs):
        rows = slice((previous.rows.start + previous.rows.stop) // 2, (run.rows.start + run.rows.stop) // 2)
        scores = matrix.sample_lines(rows, np.array([previous.intercept, run.intercept]), fit.drift)
        posterior = softmax(np.cumsum(scores[:, 0] - scores[:, 1]))
        edges.append(float(matrix.times[rows][posterior.cumsum().searchsorted(0.5)]) + 0.5)
    edges.append(end)
    offsets = fit.drift * (np.array(edges) - matrix.times.mean())
    return [
        OffsetSegment(
            edges[index], edges[index + 1], *(run.intercept + offsets[index : index + 2]).round(3).tolist()
        )
        for index, run in enumerate(fit.runs)
        if edges[index] < edges[index + 1]
    ]
