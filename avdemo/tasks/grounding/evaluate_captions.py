"""Moment retrieval and highlight detection on QVHighlights by captions."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from avdemo.models.uboco import EventEncoder
from avdemo.runtime import Runtime
from avdemo.tasks.grounding.captioned_videos import CaptionEmbeddings, read_captioned_queries
from avdemo.tasks.grounding.model import GroundingModel, Method
from avdemo.tasks.grounding.span_decoding import predict_best_span
from avdemo.tasks.grounding.window_features import get_step_centers
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection
from avdemo.training.temporal_metrics import (
    compute_highlight_hit_rate,
    compute_highlight_map,
    compute_recall_at_1,
)

BASELINE_NAME = "middle half"  # its saliency peaks in the middle
MIN_HIGHLIGHT_RATING = 4  # "very good", as the benchmark reports


def evaluate_captions(
    directory: Path, split: str, models: dict[Method, GroundingModel | None], runtime: Runtime
) -> ReportSection:
    config = runtime.load_model(EventEncoder).config
    queries = read_captioned_queries(directory, split)
    spans: dict[str, list] = {name: [] for name in (*models, BASELINE_NAME)}
    saliencies: dict[str, list] = {name: [] for name in spans}
    for query in tqdm(queries, "QVHighlights", disable=None):
        similarity = CaptionEmbeddings.from_sentences(query, runtime.features).compute_similarity(config)
        (tokens,) = runtime.encoders.sentence.encode_tokens([query.text])
        centers = get_step_centers(len(query.captions))
        for method, model in models.items():
            prediction = predict_best_span(similarity, model, tokens)
            spans[method].append(prediction.spans)
            step_centers = get_step_centers(len(prediction.saliency))
            saliencies[method].append(np.interp(centers, step_centers, prediction.saliency))
        spans[BASELINE_NAME].append([np.array([0.25, 0.75]) * similarity.edges[-1]])
        saliencies[BASELINE_NAME].append(-np.abs(centers - 0.5))
    windows = [query.windows for query in queries]
    highlights = [query.ratings >= MIN_HIGHLIGHT_RATING for query in queries]
    values = {
        name: {
            Metric.r1_at_0_5: compute_recall_at_1(spans[name], windows, 0.5),
            Metric.r1_at_0_7: compute_recall_at_1(spans[name], windows, 0.7),
            Metric.hit_at_1: compute_highlight_hit_rate(saliencies[name], highlights),
            Metric.highlight_map: compute_highlight_map(saliencies[name], highlights),
        }
        for name in spans
    }
    results = [
        MetricResult(
            metric=metric,
            value=values[method][metric],
            sample_size=len(queries),
            baseline=Baseline(name=BASELINE_NAME, value=baseline_value),
            method=str(method),
        )
        for metric, baseline_value in values[BASELINE_NAME].items()
        for method in models
    ]
    return ReportSection(key="qvhighlights", title="QVHighlights by captions", results=results)
