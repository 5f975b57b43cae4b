"""Remove the spans that a query excludes from its moments, or find the spans that are left."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE, Modality, Moment, rank_moments

MIN_REMAINDER_SECONDS = 0.5  # a shorter remainder is the imprecision of an excluded span's ends


def subtract_moments(moments: Iterable[Moment], excluded_moments: Iterable[Moment]) -> list[Moment]:
    """Return the parts of `moments` that no excluded moment overlaps, in the same order."""
    remainders = list(moments)
    for excluded in excluded_moments:
        remainders = [part for moment in remainders for part in _subtract_moment(moment, excluded)]
    return remainders


def find_remaining_moments(
    edges: Sequence[float],
    excluded_moments: list[Moment],
    times: np.ndarray,
    saliency: np.ndarray,
    modality: Modality,
) -> list[Moment]:
    """Return the spans between `edges` without the excluded moments, each scored by its mean `saliency`."""
    spans = [Moment(start, end, MIN_MOMENT_SCORE, modality) for start, end in pairwise(edges)]
    moments = []
    for moment in subtract_moments(spans, excluded_moments):
        values = np.interp(np.linspace(moment.start, moment.end), times, saliency)
        moments.append(replace(moment, score=max(float(values.mean()), MIN_MOMENT_SCORE)))
    return rank_moments(moments)


def _subtract_moment(moment: Moment, excluded: Moment) -> list[Moment]:
    if excluded.end <= moment.start or moment.end <= excluded.start:
        return [moment]
    parts = replace(moment, end=excluded.start), replace(moment, start=excluded.end)
    return [part for part in parts if part.end - part.start >= MIN_REMAINDER_SECONDS]
