"""From region proposals to moments: by a trained model, or by the untrained event scorer."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_erosion
from scipy.special import expit, softmax

from avdemo.core.intervals import compute_temporal_iou
from avdemo.tasks.grounding.layers import convert_to_start_end
from avdemo.tasks.grounding.model import GroundingBatch, GroundingModel, Method
from avdemo.tasks.grounding.moment import Span
from avdemo.tasks.grounding.proposals import QuerySimilarity, Region
from avdemo.tasks.grounding.window_features import (
    STEP_COUNT,
    WindowFeatures,
    compute_coverage,
    compute_window_features,
    get_step_edges,
    select_window,
)

BATCH_SIZE = 64
FULL_COVERAGE = 0.8  # the fraction of the window from which a region gives no information on position
MIN_REGION_DEVIATION = 0.2  # of `centered_similarity`; below it, no part of a region matches better
MIN_REGION_STEPS = 3  # of a region that can be narrowed
MIN_PROPOSAL_STEPS = 6  # of a region whose ends a model places better than its keyframes do
# A log-normal prior on an action's duration, as a fraction of its video.
PRIOR_WIDTH = 0.3
PRIOR_LOG_WIDTH_DEVIATION = 0.45
CLIP_EDGE_LOGIT = 2.0  # a span at an end of the clip also represents all those that extend past it
SALIENCY_LOGIT_SCALE = 16.0  # the logit for a whole window of saliency one deviation above the mean
MIN_REPEAT_PROBABILITY = 0.5  # of a further span in a region, to count as another occurrence
CONFIDENT_PROBABILITY = 0.6  # from which the best prediction is used without voting
ZERO_SHOT_VOTE_WEIGHT = 0.5  # an uncertain model relies too much on where such sentences usually occur
SNAP_RADIUS = 1.5 / STEP_COUNT  # of the window; an end moves this far to a cut
MIN_SNAP_EDGE_STRENGTH = 0.3
CANDIDATE_SPANS = get_step_edges(STEP_COUNT)[np.transpose(np.triu_indices(STEP_COUNT + 1, 1))]


class SpanPrediction(NamedTuple):
    window: Span
    spans: list[Span]  # seconds, best first
    confidences: np.ndarray  # (n,) from 0 to 1
    method: Method  # that chose the spans
    saliency: np.ndarray  # over the window's steps, meaningful only as a ranking
    anchors: list[Span]  # EaTR's events in seconds, in order; empty for the other methods


class _WindowOutput(NamedTuple):
    """A model's output for one window. Spans are starts and ends in fractions of it."""

    spans: np.ndarray
    probabilities: np.ndarray
    saliency: np.ndarray
    anchors: np.ndarray


def predict_spans(
    similarity: QuerySimilarity,
    regions: Sequence[Region],
    model: GroundingModel | None,
    get_tokens: Callable[[], np.ndarray],
) -> list[SpanPrediction]:
    """Return a prediction for each region. Without a `model`, the event scorer makes them."""
    windows = [select_window(similarity, region) for region in regions]
    if not (model and regions):
        return [_predict_zero_shot(similarity, *pair) for pair in zip(regions, windows, strict=True)]
    config = model.config
    features = [
        compute_window_features(
            similarity, regions if config.proposes_spans else [region], window, config.step_count
        )
        for region, window in zip(regions, windows, strict=True)
    ]
    outputs = _run_model(model, features, get_tokens())
    predictions = []
    for region, window, window_features, output in zip(regions, windows, features, outputs, strict=True):
        coverage = compute_coverage(
            [np.interp(region[:2], window, [0, 1])], get_step_edges(config.step_count)
        )
        window_features = window_features._replace(region_coverage=coverage)
        anchors = sorted(map(tuple, np.interp(output.anchors, [0, 1], window).tolist()))
        if _is_region_final(window_features, config.proposes_spans):
            spans = [region[:2]]
            predictions.append(
                SpanPrediction(window, spans, np.ones(1), Method.events, output.saliency, anchors)
            )
            continue
        relative_spans, confidences = _select_spans(output, window_features)
        limits = window if config.proposes_spans else region[:2]
        spans = [_snap_to_cuts(span, window, region, limits, similarity) for span in relative_spans]
        method = Method(model.model_type)
        predictions.append(SpanPrediction(window, spans, confidences, method, output.saliency, anchors))
    return predictions


def predict_best_span(
    similarity: QuerySimilarity, model: GroundingModel | None, tokens: np.ndarray
) -> SpanPrediction:
    """Search a whole video as one window, for a query that is known to occur in it, as in a benchmark."""
    window = (similarity.edges.item(0), similarity.edges.item(-1))
    whole_video = Region(*window, 1.0)
    regions = similarity.propose_regions()
    if not model:
        prediction = _predict_zero_shot(similarity, regions[0] if regions else whole_video, window)
        return prediction._replace(saliency=similarity.scene_similarity)
    visible_regions = regions if model.config.proposes_spans else regions[:1]
    features = compute_window_features(similarity, visible_regions, window, model.config.step_count)
    (output,) = _run_model(model, [features], tokens)
    span = _snap_to_cuts(_vote_on_spans(output, features), window, whole_video, window, similarity)
    return SpanPrediction(window, [span], np.ones(1), Method(model.model_type), output.saliency, [])


def _predict_zero_shot(similarity: QuerySimilarity, region: Region, window: Span) -> SpanPrediction:
    """The event scorer: return the region or, if it covers nearly the whole clip, its most salient part."""
    features = compute_window_features(similarity, [region], window)
    span = region[:2]
    if features.region_coverage.mean() >= FULL_COVERAGE and not _is_region_uniform(features):
        best_span = CANDIDATE_SPANS[_compute_zero_shot_votes(features).argmax()]
        span = _snap_to_cuts(best_span, window, region, span, similarity)
    return SpanPrediction(window, [span], np.ones(1), Method.events, features.zero_shot_saliency, [])


def _run_model(
    model: GroundingModel, windows: Sequence[WindowFeatures], tokens: np.ndarray
) -> Iterator[_WindowOutput]:
    for batch in batched(windows, BATCH_SIZE):
        with torch.inference_mode():
            output = model(
                GroundingBatch.from_examples(batch, [tokens] * len(batch), model.config.query_count)
            )
        spans = convert_to_start_end(output.spans[-1]).clamp(0, 1).numpy()
        anchors = np.empty((len(batch), 0, 2))
        if output.anchors is not None:
            anchors = convert_to_start_end(output.anchors).clamp(0, 1).numpy()
        yield from map(_WindowOutput, spans, output.probabilities.numpy(), output.saliency.numpy(), anchors)


def _select_spans(output: _WindowOutput, features: WindowFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Return the consensus span and each probable one that overlaps no better one, with confidences."""
    probabilities = output.probabilities * (_integrate_steps(output.spans, features.region_coverage) > 0)
    selected = [_vote_on_spans(output._replace(probabilities=probabilities), features)]
    for index in np.argsort(-probabilities):
        is_probable = probabilities[index] >= MIN_REPEAT_PROBABILITY
        if is_probable and not compute_temporal_iou(output.spans[index], selected).any():
            selected.append(output.spans[index])
    repeat_confidences = (compute_temporal_iou(selected[1:], output.spans) > 0.5) @ probabilities
    confidences = np.r_[probabilities.sum(), repeat_confidences]
    return np.array(selected), np.minimum.accumulate(confidences.clip(max=1))


def _vote_on_spans(output: _WindowOutput, features: WindowFeatures) -> np.ndarray:
    """Return the span that is most likely to be correct, given the model's spans and their probabilities."""
    probabilities = output.probabilities
    if probabilities.max() >= CONFIDENT_PROBABILITY:
        return output.spans[probabilities.argmax()]
    tie_breaker = 1e-6 * _integrate_steps(CANDIDATE_SPANS, features.region_coverage - 0.5)
    votes = _compute_agreement(CANDIDATE_SPANS, output.spans) @ probabilities + tie_breaker
    if features.region_coverage.mean() >= FULL_COVERAGE:
        votes += ZERO_SHOT_VOTE_WEIGHT * probabilities.sum() * _compute_zero_shot_votes(features)
    return CANDIDATE_SPANS[votes.argmax()]


def _snap_to_cuts(
    span: np.ndarray, window: Span, region: Region, limits: Span, similarity: QuerySimilarity
) -> Span:
    """Convert to seconds within `limits`. A model resolves a cut only to one step."""
    times = np.interp(span, [0, 1], window)
    radius = SNAP_RADIUS * (window[1] - window[0])
    is_cut = np.r_[True, similarity.edge_strengths >= MIN_SNAP_EDGE_STRENGTH, True]
    cut_times = np.r_[region[:2], similarity.edges[is_cut]]
    nearest_cuts = cut_times[np.abs(cut_times - times[:, None]).argmin(1)]
    start, end = np.where(np.abs(nearest_cuts - times) <= radius, nearest_cuts, times).clip(*limits).tolist()
    return (start, end) if start < end else region[:2]


def _compute_zero_shot_votes(features: WindowFeatures) -> np.ndarray:
    """Return the probability that each of CANDIDATE_SPANS has an IoU above 0.5 with the action."""
    width_z_scores = np.log(np.diff(CANDIDATE_SPANS)[:, 0] / PRIOR_WIDTH) / PRIOR_LOG_WIDTH_DEVIATION
    touches_edge = (CANDIDATE_SPANS % 1 == 0).any(1)
    log_prior = CLIP_EDGE_LOGIT * touches_edge - width_z_scores**2 / 2
    saliency = features.zero_shot_saliency
    log_likelihood = SALIENCY_LOGIT_SCALE * _integrate_steps(CANDIDATE_SPANS, saliency - saliency.mean())
    return _get_candidate_agreement() @ softmax(log_prior + log_likelihood)


def _is_region_final(features: WindowFeatures, proposes_spans: bool) -> bool:
    """Whether a model has nothing to add: it cannot resolve the region, or there is nothing to contrast."""
    coverage = features.region_coverage
    if proposes_spans and coverage.mean() < FULL_COVERAGE:
        return bool(coverage.sum() < MIN_PROPOSAL_STEPS)
    return _is_region_uniform(features)


def _is_region_uniform(features: WindowFeatures) -> bool:
    is_inside = features.region_coverage > 0.99
    # Steps near a region's ends are interpolated from similarities outside it.
    is_interior = binary_erosion(is_inside, iterations=1 + int(is_inside.sum()) // 8, border_value=1)
    similarity = features.centered_similarity[is_interior]
    return len(similarity) < MIN_REGION_STEPS or bool(similarity.std() < MIN_REGION_DEVIATION)


def _integrate_steps(spans: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the integral over each span, given in fractions of the window, of the steps' `values`."""
    integral = np.r_[0, values.cumsum()] / len(values)
    return np.diff(np.interp(spans, get_step_edges(len(values)), integral))[:, 0]


def _compute_agreement(spans: np.ndarray, other_spans: np.ndarray) -> np.ndarray:
    """Return a soft threshold of each pair's IoU at 0.5."""
    return expit((compute_temporal_iou(spans, other_spans) - 0.5) / 0.1)


@cache
def _get_candidate_agreement() -> np.ndarray:
    return _compute_agreement(CANDIDATE_SPANS, CANDIDATE_SPANS)
