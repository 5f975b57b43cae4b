"""Search of the video: region proposals over the whole clip, then spans within each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from avdemo.features.keyframes import load_keyframes
from avdemo.features.phrases import PromptEncoder
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.models.uboco import EventEncoder
from avdemo.progress import Progress, scale_progress
from avdemo.tasks.grounding.concept import Concept, is_action, is_concept
from avdemo.tasks.grounding.model import GroundingModel, Method
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE, Modality, Moment, SearchResult, Span, rank_moments
from avdemo.tasks.grounding.proposals import QuerySimilarity, Region, VideoIndex
from avdemo.tasks.grounding.refinement import select_borderline_keyframes, select_excerpts
from avdemo.tasks.grounding.span_decoding import SpanPrediction, predict_spans
from avdemo.tasks.grounding.window_features import get_step_centers

VERIFIED_SECONDS = 1.0  # around a borderline keyframe
KEYFRAME_PROGRESS = 0.6  # the fraction of the work, if there is a refinement
MIN_MOMENT_SECONDS = 0.2


class VisualSearchResult(NamedTuple):
    result: SearchResult
    anchors: list[Span]  # EaTR's events around the best moment, in order of time


class QueryEmbeddings:
    """The token embeddings are computed on first use, since only a model with a region needs them."""

    def __init__(self, prompt_encoder: PromptEncoder, text: str) -> None:
        self._encoders = prompt_encoder.store.encoders
        self._text = text
        self.is_action = is_action(text)
        self.concept = Concept.from_text(text, prompt_encoder) if is_concept(text) else None
        self.text_embedding = (
            self.concept.embedding if self.concept else self._encoders.image.encode_texts([text])[0]
        )

    @cached_property
    def token_embeddings(self) -> np.ndarray:
        return self._encoders.sentence.encode_tokens([self._text])[0]


def encode_query(prompt_encoder: PromptEncoder, text: str) -> QueryEmbeddings:
    """Memoized, since one query is run on many clips and with several methods."""
    key = (QueryEmbeddings, text, prompt_encoder.precomputed.digest)
    return prompt_encoder.store.memoize_value(key, lambda: QueryEmbeddings(prompt_encoder, text))


class VideoSearch:
    """Searches one video. With `motion_crops` None, only the candidates that need crops get them."""

    def __init__(
        self,
        store: FeatureStore,
        clip: Clip,
        encoder: EventEncoder,
        motion_crops: bool | None,
        progress: Progress,
    ) -> None:
        self._store = store
        self._clip = clip
        self._encoder = encoder
        self._motion_crops = motion_crops
        self._progress = progress
        self._fraction_done = 0.0

    def load_index(self) -> VideoIndex:
        end_fraction = KEYFRAME_PROGRESS if self._motion_crops is None else 1.0
        progress = scale_progress(self._report_progress, 0, end_fraction)
        return self._load_index(self._clip, bool(self._motion_crops), progress)

    def find_spans(
        self, alternatives: Sequence[QueryEmbeddings], model: GroundingModel | None
    ) -> VisualSearchResult:
        """Search for each alternative of "a dog or a horse" separately, as one embedding would blend them.

        Without a `model`, the event scorer selects the spans.
        """
        searches = [self._search_alternative(query, model) for query in alternatives]
        if len(searches) == 1:
            return searches[0]
        results = [search.result for search in searches]
        moments = _suppress_overlaps(rank_moments(moment for result in results for moment in result.moments))
        times = np.unique(np.concatenate([result.times for result in results]))
        saliency = np.max([np.interp(times, result.times, result.saliency) for result in results], axis=0)
        best_search = max(searches, key=lambda search: search.result.saliency.max())
        return VisualSearchResult(SearchResult(moments, times, saliency), best_search.anchors)

    def find_regions(self, query: QueryEmbeddings) -> SearchResult:
        """Return the whole of each matching region, as an exclusion needs, and not its best span."""
        return convert_regions(self._compute_similarity(query))

    def _report_progress(self, fraction: float) -> None:
        self._fraction_done = max(self._fraction_done, fraction)
        self._progress(self._fraction_done)

    def _load_index(self, clip: Clip, motion_crops: bool, progress: Progress) -> VideoIndex:
        """Memoized by the identity of the keyframes, which `load_keyframes` memoizes too."""
        keyframes = load_keyframes(self._store, clip, motion_crops, progress)
        key = (VideoIndex, keyframes, self._encoder.digest)
        return self._store.memoize_value(key, lambda: VideoIndex.from_keyframes(keyframes, self._encoder))

    def _compute_similarity(self, query: QueryEmbeddings) -> QuerySimilarity:
        """Motion crops decide a borderline match of an object, since they show a small one larger."""
        index = self.load_index()
        similarity = index.compute_similarity(query.text_embedding, query.concept)
        if self._motion_crops is not None or query.is_action or not query.concept:
            return similarity
        scene_similarity = similarity.scene_similarity.copy()
        for keyframe_index in select_borderline_keyframes(similarity):
            start, end = similarity.edges[keyframe_index : keyframe_index + 2].tolist()
            margin = max(end - start - VERIFIED_SECONDS, 0) / 2
            crops = load_keyframes(
                self._store, replace(self._clip, start=start + margin, end=end - margin), True
            )
            embeddings = np.vstack([index.keyframes.embeddings[keyframe_index], crops.crop_embeddings])
            scene_similarity[keyframe_index] = query.concept.compute_similarity(
                embeddings, self._encoder
            ).max()
        return replace(similarity, scene_similarity=scene_similarity)

    def _search_alternative(self, query: QueryEmbeddings, model: GroundingModel | None) -> VisualSearchResult:
        similarity = self._compute_similarity(query)
        regions = similarity.propose_regions()
        is_refined = self._motion_crops is None and query.is_action
        excerpts = select_excerpts(similarity, regions) if is_refined else []
        parts = [(similarity, regions)]
        for start, end in excerpts:
            excerpt = replace(self._clip, start=start, end=end)
            progress = scale_progress(self._report_progress, KEYFRAME_PROGRESS, 1)
            refined = self._load_index(excerpt, True, progress).compute_similarity(
                query.text_embedding, query.concept
            )
            if excerpt != self._clip:  # a match must still stand out among the other scenes
                refined = replace(refined, threshold=max(refined.threshold, similarity.threshold))
            parts.append((refined, refined.propose_regions()))
            regions[:] = [region for region in regions if region.end <= start or end <= region.start]
        return _combine_parts(parts, query, model)


def convert_regions(similarity: QuerySimilarity) -> SearchResult:
    """Return each matching region as a moment."""
    regions = similarity.propose_regions()
    moments = [Moment(*region, Modality.picture, method=Method.events.value) for region in regions]
    centers = (similarity.edges[:-1] + similarity.edges[1:]) / 2
    return SearchResult(moments, centers, similarity.convert_to_score(similarity.scene_similarity))


def _combine_parts(
    parts: Sequence[tuple[QuerySimilarity, list[Region]]],
    query: QueryEmbeddings,
    model: GroundingModel | None,
) -> VisualSearchResult:
    """Predict the spans of each part's regions. A later part's saliency replaces that of earlier ones."""
    candidates = []
    times = np.empty(0)
    saliency = np.empty(0)
    for similarity, regions in parts:
        predictions = predict_spans(similarity, regions, model, lambda: query.token_embeddings)
        for region, prediction in zip(regions, predictions, strict=True):
            for span, confidence in zip(prediction.spans, prediction.confidences.tolist(), strict=True):
                score = MIN_MOMENT_SCORE + (region.score - MIN_MOMENT_SCORE) * confidence
                moment = Moment(*span, score, Modality.picture, method=prediction.method.value)
                candidates.append((moment, prediction.anchors))
        part_times, part_saliency = _compute_saliency_curve(similarity, regions, predictions)
        first, stop = times.searchsorted(similarity.edges[[0, -1]])
        times = np.r_[times[:first], part_times, times[stop:]]
        saliency = np.r_[saliency[:first], part_saliency, saliency[stop:]]
    candidates.sort(key=lambda candidate: -candidate[0].score)
    moments = _suppress_overlaps([moment for moment, _ in candidates])
    return VisualSearchResult(SearchResult(moments, times, saliency), candidates[0][1] if candidates else [])


def _suppress_overlaps(ranked_moments: list[Moment]) -> list[Moment]:
    """Trim each moment by those ranked above it, and drop it if less than half remains."""
    kept_moments: list[Moment] = []
    for moment in ranked_moments:
        start, end = moment.start, moment.end
        for kept in kept_moments:
            if kept.start < end and start < kept.end:
                start, end = max((start, kept.start), (kept.end, end), key=lambda span: span[1] - span[0])
        if not kept_moments or end - start >= max(MIN_MOMENT_SECONDS, (moment.end - moment.start) / 2):
            kept_moments.append(replace(moment, start=start, end=end))
    return kept_moments


def _compute_saliency_curve(
    similarity: QuerySimilarity, regions: list[Region], predictions: list[SpanPrediction]
) -> tuple[np.ndarray, np.ndarray]:
    """Return times and values: keyframe scores, and in each region its prediction scaled by its score."""
    edges = similarity.edges
    keyframe_times = np.column_stack([edges[:-1], np.nextafter(edges[1:], 0)]).ravel()
    keyframe_scores = similarity.convert_to_score(similarity.scene_similarity).clip(max=MIN_MOMENT_SCORE)
    is_outside = np.ones(len(keyframe_times), bool)
    region_times = []
    region_values = []
    for region, prediction in zip(regions, predictions, strict=True):
        step_times = np.interp(get_step_centers(len(prediction.saliency)), [0, 1], prediction.window)
        inner_times = step_times[(region.start < step_times) & (step_times < region.end)]
        times = np.r_[region.start, inner_times, np.nextafter(region.end, 0)]
        saliency = prediction.saliency
        normalized = (np.interp(times, step_times, saliency) - saliency.min()) / (np.ptp(saliency) + 1e-6)
        region_times.append(times)
        region_values.append(region.score * (0.3 + 0.7 * normalized))
        is_outside &= (keyframe_times < region.start) | (keyframe_times >= region.end)
    times = np.concatenate([keyframe_times[is_outside], *region_times])
    values = np.concatenate([np.repeat(keyframe_scores, 2)[is_outside], *region_values])
    order = times.argsort()
    return times[order], values[order]
