"""Two clips side by side: the audible one, and a source in each half when both are audible."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from avdemo.media import Clip
from avdemo.tasks.localization import metrics, trials
from avdemo.tasks.localization.model import Method
from avdemo.tasks.localization.result import Localization
from avdemo.tasks.localization.trials import CHANCE, LocalizeFunctions
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection

MIN_MOVING_SPEED = 0.03  # longer sides a second, on average, in the fastest 2% of the frame


class _TrialScores(NamedTuple):
    """Fractions of a trial's two single audio tracks."""

    correct_side: float  # whose side has the maximum
    two_sources: float  # that give a source in each half


def score_pairs(
    clips: list[Clip], labels: list[str], functions: LocalizeFunctions, trial_directory: Path
) -> list[ReportSection]:
    """Score each clip beside one whose label differs."""
    scores = []
    mixture_scores = []
    # One trial at a time, since the cache may evict the files of an earlier one.
    for trial in tqdm(trials.iter_pair_trials(clips, labels, trial_directory), "Pairs", disable=None):
        scores.append(_score_trial(trial, functions))
        mixture_scores.append(
            {
                name: has_source_in_each_half(function(trial.both), trial.split)
                for name, function in functions.items()
            }
        )
    return [
        ReportSection(
            key="side_by_side",
            title="The sounding one of two clips",
            results=list(_iter_side_results(scores, "different clips")),
        ),
        ReportSection(
            key="two_sources",
            title="Both clips audible: a source in each half",
            results=list(_iter_mixture_results(mixture_scores, scores)),
        ),
    ]


def score_shifted_copies(
    clips: list[Clip], functions: LocalizeFunctions, trial_directory: Path
) -> ReportSection:
    """Score each clip beside a time-shifted copy, where only synchrony can decide."""
    long_clips = [clip for clip in clips if clip.duration >= 2 * trials.SHIFT_SECONDS]
    long_clips = long_clips[: trials.MAX_SHIFT_TRIALS]
    is_moving = [_is_visibly_moving(functions[Method.lvs](clip)) for clip in long_clips]
    shift_trials = trials.iter_shift_trials(long_clips, trial_directory)
    scores = [_score_trial(trial, functions) for trial in tqdm(shift_trials, "Shifts", disable=None)]
    results = [
        *_iter_side_results(list(compress(scores, is_moving)), "visibly moving"),
        *_iter_side_results(scores, "all"),
    ]
    return ReportSection(key="shifted_copy", title="A clip beside its shifted copy", results=results)


def _iter_side_results(trial_scores: list[dict[str, _TrialScores]], subset: str) -> Iterator[MetricResult]:
    for name in trial_scores[0] if trial_scores else ():
        yield MetricResult(
            metric=Metric.accuracy,
            value=fmean(scores[name].correct_side for scores in trial_scores),
            sample_size=2 * len(trial_scores),
            baseline=CHANCE,
            method=name,
            subset=subset,
        )


def _is_visibly_moving(result: Localization) -> bool:
    speeds = np.linalg.norm(result.flow.astype(np.float32), axis=-1).mean(0)
    return bool(np.quantile(speeds, 0.98) > MIN_MOVING_SPEED)


def _score_trial(trial: trials.Trial, functions: LocalizeFunctions) -> dict[str, _TrialScores]:
    """Score each method with either part's audio, so that one that ignores the audio gets chance."""
    scores = {}
    for name, function in functions.items():
        results = [function(trial.left), function(trial.right)]
        with_left_audio, with_right_audio = (
            metrics.score_left_side(result.maps.mean(0), trial.split) for result in results
        )
        scores[name] = _TrialScores(
            correct_side=(with_left_audio + 1 - with_right_audio) / 2,
            two_sources=fmean(has_source_in_each_half(result, trial.split) for result in results),
        )
    return scores


def _iter_mixture_results(
    mixture_scores: list[dict[str, bool]], pair_scores: list[dict[str, _TrialScores]]
) -> Iterator[MetricResult]:
    """The baseline is the same rate with only one clip audible, when the second source is a false one."""
    for name in mixture_scores[0] if mixture_scores else ():
        false_rate = fmean(scores[name].two_sources for scores in pair_scores)
        yield MetricResult(
            metric=Metric.accuracy,
            value=fmean(scores[name] for scores in mixture_scores),
            sample_size=len(mixture_scores),
            baseline=Baseline(name="one clip audible", value=false_rate),
            method=name,
        )


def has_source_in_each_half(result: Localization, split: float) -> bool:
    """Whether the two strongest sources that are judged in view peak on different sides of `split`."""
    visible_labels = {span.label for span in result.heard if span.in_view}
    sources = [source for source in result.sources if source.label in visible_labels][:2]
    return {metrics.score_left_side(source.maps.mean(0), split) for source in sources} == {0, 1}
