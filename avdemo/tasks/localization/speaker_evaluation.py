"""The section of `avdemo evaluate localization` in which two people talk side by side."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from avdemo.media import Clip
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.tasks.localization.result import Localization
from avdemo.training.manifest import ManifestRow
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection
from avdemo.training.speaker_trials import FRAME_COUNT, VOICE_OVER, iter_trial_clips, plan_trials, score_trial

MAX_LOCALIZED_TRIALS = 16  # each one is encoded, unlike those of `avdemo evaluate speakers`


def score_talkers(rows: list[ManifestRow], localize: Callable[..., Localization]) -> ReportSection:
    """Score the peak heat of each half. The baseline is `synchrony=False`, which uses no face tracks."""
    outcomes = defaultdict[tuple[str, bool], list[bool]](list)
    for clips in iter_trial_clips(plan_trials(rows)[:MAX_LOCALIZED_TRIALS]):
        for synchrony in True, False:
            mark_sides = partial(_compute_side_peaks, partial(localize, synchrony=synchrony))
            for condition, values in score_trial(clips, mark_sides).items():
                outcomes[condition, synchrony] += values
    results = [
        MetricResult(
            metric=Metric.false_positive_rate if condition == VOICE_OVER else Metric.accuracy,
            value=float(np.mean(values)),
            sample_size=len(values),
            baseline=Baseline(name="without synchrony", value=float(np.mean(outcomes[condition, False]))),
            subset=condition,
        )
        for (condition, synchrony), values in outcomes.items()
        if synchrony and values
    ]
    return ReportSection(key="talkers", title="The speaking one of two talkers", results=results)


def _compute_side_peaks(localize: Callable[[Clip], Localization], clip: Clip) -> np.ndarray:
    result = localize(clip)
    indices = [result.index_at(index / MOUTH_FRAME_RATE) for index in range(FRAME_COUNT)]
    return np.array([half.max((1, 2)) for half in np.array_split(result.maps[indices], 2, axis=2)])
