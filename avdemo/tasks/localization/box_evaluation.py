"""Heatmaps against the boxes of the sounding objects, beside a center prior."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from avdemo.media import load
from avdemo.tasks.localization import metrics
from avdemo.tasks.localization.model import Method
from avdemo.tasks.localization.trials import LocalizeFunctions
from avdemo.training.manifest import ManifestRow
from avdemo.training.negatives import sample_negatives
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection

CENTER_PRIOR = "center prior"
MISMATCHED_AUDIO = "mismatched audio"  # Hear The Flow, given another row's audio

type ScoresByTier = dict[str, dict[str, list[metrics.BoxScores]]]
"""For each tier, and for "all", each method's score of each row."""


def score_boxes(rows: list[ManifestRow], functions: LocalizeFunctions) -> ReportSection:
    results = list(_iter_results(_score_rows(rows, functions)))
    return ReportSection(key="boxes", title="Heatmaps against boxes", results=results)


def _score_rows(rows: list[ManifestRow], functions: LocalizeFunctions) -> ScoresByTier:
    scores: ScoresByTier = defaultdict(lambda: defaultdict(list))
    negatives = sample_negatives([row.label for row in rows], 1)
    for row, negative_indices in zip(tqdm(rows, "Boxes", disable=None), negatives, strict=True):
        boxes = row.get_boxes()
        is_video = row.has_value("video")
        path = row.get_path("video" if is_video else "image")
        time = row.get_number("frame_time_s") if is_video else None
        clip = load(path, audio=None if is_video else row.get_path("audio"))
        results = {name: function(clip) for name, function in functions.items()}
        for index in negative_indices:
            mismatched_clip = load(path, audio=rows[index].get_path("audio"))
            results[MISMATCHED_AUDIO] = functions[Method.hear_the_flow](mismatched_clip)
        heatmaps = {
            name: result.maps.mean(0) if time is None else result.maps[result.index_at(time)]
            for name, result in results.items()
        }
        for name, heatmap in {**heatmaps, CENTER_PRIOR: metrics.create_center_prior()}.items():
            for tier in row.get_text("tier", "unnamed tier"), "all":
                scores[tier][name].append(metrics.score_heatmap(heatmap, boxes))
    return scores


def _iter_results(scores: ScoresByTier) -> Iterator[MetricResult]:
    for tier in sorted(scores, key=lambda tier: (tier == "all", tier)):
        baselines = _summarize_box_scores(scores[tier].pop(CENTER_PRIOR))
        for name, samples in scores[tier].items():
            for metric, value in _summarize_box_scores(samples).items():
                yield MetricResult(
                    metric=metric,
                    value=value,
                    sample_size=len(samples),
                    baseline=Baseline(name=CENTER_PRIOR, value=baselines[metric]),
                    method=name,
                    subset=tier,
                )


def _summarize_box_scores(samples: list[metrics.BoxScores]) -> dict[Metric, float]:
    consensus_ious = [sample.consensus for sample in samples]
    return {
        Metric.pointing_accuracy: float(np.mean([sample.pointing for sample in samples])),
        Metric.iou: float(np.mean([sample.iou for sample in samples])),
        Metric.ciou: metrics.compute_ciou(consensus_ious),
        Metric.ciou_auc: metrics.compute_ciou_auc(consensus_ious),
    }
