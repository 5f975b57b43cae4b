"""The lag of a clip's shared events: within the event model's range, and beyond it in a long clip."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from avdemo.features.audio import AudioFeatures
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.tasks.matching.lag_estimation import (
    compute_lag_confidence,
    compute_lag_posterior,
    compute_window_weights,
    estimate_lag,
)
from avdemo.tasks.matching.lag_scores import compute_lag_scores
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.offset_estimation import MIN_OFFSET_CONFIDENCE, EventEvidence
from avdemo.tasks.matching.scoring import WindowScores, convert_to_log_ratios
from avdemo.tasks.matching.sync_model import LAGS, OFFSET_TOLERANCE_SECONDS
from avdemo.tasks.matching.windows import iter_windows

DISTANT_CENTERS_SECONDS = -4, 4, -8, 8  # the model's range of 2 s either way is searched around each
MAX_CENTER_FRACTION = 0.25  # of the clip
MAX_DISTANT_WINDOWS = 10  # from the start of the clip, which bounds the time and memory of the search
DISTANT_ODDS_FACTOR = 0.05  # for the additional comparisons, and since such offsets are rare
MAX_RANGE_CONFIDENCE = 0.999  # among equally clear peaks of looped content, it makes the near one win
MIN_PAIRED_FRACTION = 0.5  # of a window's frames that have audio at the center lag


def summarize_events(
    clip: Clip, window_scores: Sequence[WindowScores], model: CorrespondenceModel, center_seconds: float = 0.0
) -> EventEvidence:
    scores = WindowScores.from_parts([part._replace(source_logits=np.empty(0)) for part in window_scores])
    estimate = estimate_lag(scores, model)
    return EventEvidence(
        seconds=center_seconds + estimate.seconds,
        confidence=compute_lag_confidence(scores, estimate, model),
        posterior=compute_lag_posterior(scores),
        window_edges=np.array([clip.start, *(part.times[-1] for part in window_scores)]),
        log_ratios=compute_window_weights(scores.lag_log_ratios)[:, None] * scores.lag_log_ratios,
        center_seconds=center_seconds,
    )


@torch.no_grad()
def search_distant_lags(
    store: FeatureStore, clip: Clip, window_scores: Sequence[WindowScores], model: CorrespondenceModel
) -> list[EventEvidence]:
    """Return the evidence around each of DISTANT_CENTERS_SECONDS for which the clip is long enough."""
    centers = [
        center for center in DISTANT_CENTERS_SECONDS if abs(center) <= MAX_CENTER_FRACTION * clip.duration
    ]
    if not centers:
        return []
    level_times, levels = _load_levels(store, clip, model)
    scores_by_center: dict[float, list[WindowScores]] = {center: [] for center in centers}
    windows = iter_windows(store, clip, model.config)
    for scores, window in zip(window_scores[:MAX_DISTANT_WINDOWS], windows, strict=False):
        source_logits = torch.from_numpy(scores.source_logits).mean(0)
        start, end = window.video.times[[0, -1]]
        for center, parts in scores_by_center.items():
            times = level_times - center
            if min(end, times[-1]) - max(start, times[0]) <= MIN_PAIRED_FRACTION * (end - start):
                continue
            is_in_range = (start + LAGS[0] <= times) & (times <= end + LAGS[-1])
            audio = AudioFeatures(np.empty(0), np.empty(0), times[is_in_range], levels[is_in_range])
            lag_scores = compute_lag_scores(window._replace(audio=audio), model, source_logits)
            parts.append(
                scores._replace(
                    lag_log_ratios=convert_to_log_ratios(lag_scores.combined),
                    ablated_log_ratios=convert_to_log_ratios(lag_scores.ablated),
                )
            )
    return [
        summarize_events(clip, parts, model, center) for center, parts in scores_by_center.items() if parts
    ]


def select_event_evidence(near: EventEvidence, distant: Sequence[EventEvidence]) -> EventEvidence:
    """Return a distant lag only if it is confident despite the others, and otherwise `near`.

    Each range is scored as if it held the lag, so the others can have confident chance peaks. A periodic beat
    also supports several lags. Adjacent ranges that find the same lag, at their shared end, do not compete.
    """
    candidates = [near, *distant]
    seconds = np.array([candidate.seconds for candidate in candidates])
    confidences = np.minimum([candidate.confidence for candidate in candidates], MAX_RANGE_CONFIDENCE)
    odds = confidences / (1 - confidences)
    odds[1:] *= DISTANT_ODDS_FACTOR
    is_competing = np.abs(seconds[:, None] - seconds) > OFFSET_TOLERANCE_SECONDS
    confidences = odds / (1 + odds + is_competing @ odds)
    index = int(confidences.argmax()) if confidences.max() >= MIN_OFFSET_CONFIDENCE else 0
    return candidates[index]._replace(confidence=float(confidences[index]))


def _load_levels(
    store: FeatureStore, clip: Clip, model: CorrespondenceModel
) -> tuple[np.ndarray, np.ndarray]:
    windows = islice(iter_windows(store, clip, model.config), MAX_DISTANT_WINDOWS + 1)
    times, levels = zip(*((window.audio.level_times, window.audio.levels) for window in windows), strict=True)
    unique_times, indices = np.unique(np.concatenate(times), return_index=True)  # the windows overlap
    return unique_times, np.concatenate(levels)[indices]
