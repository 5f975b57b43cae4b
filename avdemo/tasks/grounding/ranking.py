"""How the moments of several modalities are presented: merged where they coincide, or as mere candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from avdemo.core.intervals import compute_temporal_iou
from avdemo.core.signal import find_runs
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE, Modality, Moment, SearchResult, Span

CANDIDATE_COUNT = 3
MIN_CANDIDATE_SCORE = 0.01  # lower scores would be shown as 0.00
CANDIDATE_PEAK_FRACTION = 0.75  # of its peak, down to which a candidate extends
MAX_CANDIDATE_SCORE = MIN_MOMENT_SCORE - 0.01
MIN_MERGE_OVERLAP = 0.5  # of the shorter of two moments
MAX_MERGE_EXTENSION_SECONDS = 10.0  # by which one of them may be longer, unless their IoU is high
MIN_MERGE_IOU = 0.5
MIN_PHRASE_SCORE = 0.87  # of a spoken moment that has the query's words; a paraphrase scores less
MAX_WEAK_SCORE = 0.7
MIN_LONG_SECONDS = 10.0


class MomentGroup(NamedTuple):
    """Moments of different modalities at one time, by descending score."""

    moments: tuple[Moment, ...]

    @property
    def span(self) -> Span:
        return min(moment.start for moment in self.moments), max(moment.end for moment in self.moments)


def group_moments(ranked_moments: Sequence[Moment]) -> list[MomentGroup]:
    """Add each moment to the best group whose first moment it coincides with, or else start a group."""
    groups: list[list[Moment]] = []
    for moment in ranked_moments:
        for group in groups:
            if group[0].sense is not moment.sense and _is_coincident(group[0], moment):
                group.append(moment)
                break
        else:
            groups.append([moment])
    return [MomentGroup(tuple(group)) for group in groups]


def list_incidental_moments(moments: Sequence[Moment]) -> list[Moment]:
    """Return the long, weak visual moments of a query that is spoken: any phrase resembles a talking head."""
    if not any(moment.sense is Modality.speech and moment.score >= MIN_PHRASE_SCORE for moment in moments):
        return []
    return [
        moment
        for moment in moments
        if moment.sense is Modality.picture
        and moment.score < MAX_WEAK_SCORE
        and moment.end - moment.start >= MIN_LONG_SECONDS
    ]


def find_candidates(result: SearchResult, modality: Modality) -> list[Moment]:
    """Return the spans around the highest separate peaks of the saliency, best first."""
    times, saliency = result.times, result.saliency
    if len(times) < 2:
        return []
    edges = np.r_[times[0], (times[:-1] + times[1:]) / 2, times[-1]]
    is_available = np.ones(len(saliency), bool)
    candidates: list[Moment] = []
    while len(candidates) < CANDIDATE_COUNT and (saliency[is_available] >= MIN_CANDIDATE_SCORE).any():
        peak_index = np.where(is_available, saliency, 0).argmax()
        peak = float(saliency[peak_index])
        runs = find_runs(saliency >= CANDIDATE_PEAK_FRACTION * peak)
        run = next(run for run in runs if run.start <= peak_index < run.stop)
        if is_available[run].all():  # otherwise it is the slope of a higher peak
            start, end = edges[[run.start, run.stop]].tolist()
            candidates.append(Moment(start, end, min(peak, MAX_CANDIDATE_SCORE), modality))
        is_available[run] = False
    return candidates


def _is_coincident(first: Moment, second: Moment) -> bool:
    overlap = min(first.end, second.end) - max(first.start, second.start)
    shorter, longer = sorted(moment.end - moment.start for moment in (first, second))
    if overlap <= 0 or overlap < MIN_MERGE_OVERLAP * shorter:
        return False
    iou = compute_temporal_iou([(first.start, first.end)], [(second.start, second.end)]).item()
    return longer - shorter <= MAX_MERGE_EXTENSION_SECONDS or iou >= MIN_MERGE_IOU
