"""How often a clip's own audio is judged in view, and how often another clip's."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from avdemo.media import Clip, load
from avdemo.tasks.localization.trials import CHANCE, LocalizeFunctions
from avdemo.training.metrics import compute_roc_auc
from avdemo.training.negatives import sample_negatives
from avdemo.training.report import Metric, MetricResult, ReportSection

NEGATIVES_PER_CLIP = 3


def score_presence(clips: list[Clip], labels: list[str], functions: LocalizeFunctions) -> ReportSection:
    matched = defaultdict[str, list[float]](list)
    mismatched = defaultdict[str, list[float]](list)
    negatives = sample_negatives(labels, NEGATIVES_PER_CLIP)
    for clip, negative_indices in zip(tqdm(clips, "Presence", disable=None), negatives, strict=True):
        for name, function in functions.items():
            matched[name].append(float(function(clip).present.mean()))
            for index in negative_indices:
                mismatched_clip = load(clip.path, audio=clips[index].path, end=clips[index].end)
                mismatched[name].append(float(function(mismatched_clip).present.mean()))
    results = [
        result for name in functions for result in _iter_results(name, matched[name], mismatched[name])
    ]
    return ReportSection(key="presence", title="In view: own against mismatched audio", results=results)


def _iter_results(method: str, matched: list[float], mismatched: list[float]) -> Iterator[MetricResult]:
    auc = compute_roc_auc(matched, mismatched)
    yield MetricResult(
        metric=Metric.roc_auc, value=auc, sample_size=len(matched), baseline=CHANCE, method=method
    )
    for metric, presence in (Metric.recall, matched), (Metric.false_positive_rate, mismatched):
        rate = float(np.mean(np.array(presence) >= 0.5)) if presence else None
        yield MetricResult(
            metric=metric, value=rate, sample_size=len(presence), baseline=CHANCE, method=method
        )
