"""A video's similarity to a query over time, and the region proposals where it is high enough."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.ndimage import binary_propagation, maximum_filter1d

from avdemo.core.signal import decode_binary_path, find_runs
from avdemo.core.vectors import normalize_vectors
from avdemo.features.keyframes import KeyframeSequence
from avdemo.models.uboco import EventEncoder, EventEncoderConfig, parse_boundaries
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE

CUT_STRENGTH = 0.5  # on the scale of edge strengths: 0 within a shot, and 1 at a clear event boundary
# A region continues while the similarity is above these fractions of the threshold and of the local peak.
THRESHOLD_FRACTION = 0.65
PEAK_FRACTION = 0.4
PEAK_RADIUS = 12  # keyframes
LONG_REGION_SECONDS = 60.0


class SceneScorer(Protocol):
    """A query that is no sentence: a `Concept` or an `ExampleImage`."""

    def compute_similarity(self, image_embeddings: np.ndarray, encoder: EventEncoder) -> np.ndarray: ...


class Region(NamedTuple):
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class QuerySimilarity:
    """The similarity of one query to K keyframes."""

    config: EventEncoderConfig
    edges: np.ndarray  # (K + 1,) seconds
    edge_strengths: np.ndarray  # (K - 1,) of the inner edges; see CUT_STRENGTH
    scene_similarity: np.ndarray  # (K,) whether the scene is the one described
    threshold: float  # the minimum pooled `scene_similarity` of a region
    action_times: np.ndarray  # (A,) seconds
    action_similarity: np.ndarray  # (A,) which time in a scene fits best; only differences are meaningful
    action_embeddings: np.ndarray  # (A, D) of the images at `action_times`
    motion_times: np.ndarray
    motion: np.ndarray

    def propose_regions(self) -> list[Region]:
        """Return every run of matching keyframes, by descending score."""
        regions = [
            Region(
                self.edges.item(run.start),
                self.edges.item(run.stop),
                self.convert_to_score(_pool_similarity(self.scene_similarity[run])).item(),
            )
            for run in find_runs(self._select_keyframes())
        ]
        regions = [region for region in regions if region.score >= MIN_MOMENT_SCORE]
        return sorted(regions, key=lambda region: -region.score)

    def convert_to_score(self, similarity: np.ndarray) -> np.ndarray:
        """Map similarities to scores from 0 to 1, on one scale for all clips."""
        margin = (similarity - self.config.match_threshold) / self.config.match_score_scale
        return np.where(
            margin > 0, 1 - (1 - MIN_MOMENT_SCORE) * np.exp(-margin), MIN_MOMENT_SCORE * np.exp(2 * margin)
        )

    def _select_keyframes(self) -> np.ndarray:
        """Return the (K,) mask of the keyframes in a region."""
        similarity = self.scene_similarity
        local_peak = maximum_filter1d(similarity, 2 * PEAK_RADIUS + 1)
        local_threshold = np.maximum(THRESHOLD_FRACTION * self.threshold, PEAK_FRACTION * local_peak)
        switch_costs = np.interp(self.edge_strengths, [0, CUT_STRENGTH, 1], self.config.region_switch_costs)
        is_selected = decode_binary_path((similarity - local_threshold) * np.diff(self.edges), switch_costs)
        for run in find_runs(is_selected):
            if _pool_similarity(similarity[run]) < self.threshold:
                is_selected[run] = False
            elif self.edges[run.stop] - self.edges[run.start] > LONG_REGION_SECONDS:
                margins = (similarity[run] - np.median(similarity[run])) / self.config.long_region_margin
                if margins.max() >= 1:
                    is_selected[run] = binary_propagation(margins >= 1, mask=margins >= 0.5)
        # Viterbi decoding drops a brief match, whose gain is less than the cost of two switches.
        brief_match_threshold = self.threshold + self.config.brief_match_margin
        for run in find_runs(similarity >= np.maximum(local_threshold, self.threshold)):
            if not is_selected[run].any() and _pool_similarity(similarity[run]) >= brief_match_threshold:
                is_selected[run] = True
        return is_selected


@dataclass(frozen=True)
class VideoIndex:
    """The part of a visual search that is independent of the query, for K keyframes and C motion crops."""

    keyframes: KeyframeSequence
    encoder: EventEncoder
    whitened_keyframes: np.ndarray  # (K, D)
    whitened_crops: np.ndarray  # (C, D)
    event_whitened_crops: np.ndarray  # (C, D) softly whitened by the covariance of their own event
    edge_strengths: np.ndarray  # (K - 1,) see CUT_STRENGTH
    event_starts: np.ndarray  # (E,) keyframe indices

    @classmethod
    def from_keyframes(cls, keyframes: KeyframeSequence, encoder: EventEncoder) -> Self:
        config = encoder.config
        whitened = encoder.whiten_embeddings(keyframes.embeddings)
        event_features = encoder.encode(keyframes.embeddings)
        boundary_scores = parse_boundaries(event_features, keyframes.edges, float(encoder.threshold))
        edge_strengths = np.interp(
            (whitened[:-1] * whitened[1:]).sum(1),
            [config.new_shot_cosine, config.same_shot_cosine],
            [CUT_STRENGTH, 0],
        )
        edge_strengths[[index - 1 for index in boundary_scores]] = np.interp(
            list(boundary_scores.values()),
            [config.weak_boundary_score, config.clear_boundary_score],
            [CUT_STRENGTH, 1],
        )
        split_indices = keyframes.crop_times.searchsorted(keyframes.edges[list(boundary_scores)])
        crops_by_event = np.split(keyframes.crop_embeddings, split_indices)
        return cls(
            keyframes=keyframes,
            encoder=encoder,
            whitened_keyframes=whitened,
            whitened_crops=encoder.whiten_embeddings(keyframes.crop_embeddings),
            event_whitened_crops=np.concatenate([_whiten_softly(crops) for crops in crops_by_event]),
            edge_strengths=edge_strengths,
            event_starts=np.array([0, *boundary_scores]),
        )

    def compute_similarity(
        self, text_embedding: np.ndarray, scorer: SceneScorer | None = None
    ) -> QuerySimilarity:
        """`text_embedding` is the image encoder's, of the query. A `scorer` replaces it to score scenes."""
        keyframes = self.keyframes
        config = self.encoder.config
        caption_mean, action_mean = self.encoder.text_means.numpy()
        scene_query = normalize_vectors(text_embedding - caption_mean)
        action_query = normalize_vectors(text_embedding - config.action_mean_weight * action_mean)

        def score_images(embeddings: np.ndarray, whitened: np.ndarray) -> np.ndarray:
            if scorer:
                return scorer.compute_similarity(embeddings, self.encoder)
            weight = config.whitened_similarity_weight
            return (1 - weight) * (embeddings @ text_embedding) + weight * (whitened @ scene_query)

        scene_similarity = score_images(keyframes.embeddings, self.whitened_keyframes)
        if len(keyframes.crop_times):
            crop_similarity = score_images(keyframes.crop_embeddings, self.whitened_crops)
            scene_similarity = np.maximum(
                scene_similarity, np.interp(keyframes.centers, keyframes.crop_times, crop_similarity)
            )
            action_times = keyframes.crop_times
            action_similarity = self.event_whitened_crops @ action_query
            action_embeddings = keyframes.crop_embeddings
        else:
            scene_similarity = scene_similarity + config.missing_crop_offset
            action_times = keyframes.centers
            action_similarity = keyframes.embeddings @ action_query
            action_embeddings = keyframes.embeddings
        events = np.split(scene_similarity, self.event_starts[1:])
        event_similarities = np.array([_pool_similarity(event) for event in events])
        growth_factor = 1.0 if scorer else config.sentence_growth_factor
        return QuerySimilarity(
            config=config,
            edges=keyframes.edges,
            edge_strengths=self.edge_strengths,
            scene_similarity=scene_similarity,
            threshold=select_threshold(event_similarities, config, growth_factor),
            action_times=action_times,
            action_similarity=action_similarity,
            action_embeddings=action_embeddings,
            motion_times=keyframes.motion_times,
            motion=keyframes.motion,
        )


def select_threshold(
    event_similarities: np.ndarray, config: EventEncoderConfig, growth_factor: float = 1.0
) -> float:
    """Return the lowest threshold that enough events reach, as in the Benjamini-Hochberg procedure.

    One match among many events must be stronger than a frequent one, since each event may match falsely. Only
    their ratio counts, so repeating a video leaves its threshold as it is.
    """
    descending = np.sort(event_similarities)[::-1]
    event_ratios = len(descending) / np.arange(1, len(descending) + 1)
    rises = config.match_threshold_growth * np.log(event_ratios)
    thresholds = config.match_threshold + growth_factor * rises
    max_rise = config.max_match_threshold - config.match_threshold
    single_match_threshold = config.match_threshold + growth_factor * min(rises[0], max_rise)
    return float(thresholds[descending >= thresholds].min(initial=single_match_threshold))


def _pool_similarity(similarity: np.ndarray) -> np.ndarray:
    return (similarity.mean() + similarity.max()) / 2


def _whiten_softly(embeddings: np.ndarray) -> np.ndarray:
    """Attenuate the principal components, which encode where a person stands more than what they do."""
    if not len(embeddings):
        return embeddings
    mean = embeddings.mean(0)
    left_vectors, singular_values, right_vectors = np.linalg.svd(embeddings - mean, full_matrices=False)
    new_values = singular_values / np.sqrt(singular_values**2 + np.mean(singular_values**2) + 1e-6)
    new_values = new_values * np.linalg.norm(singular_values) / (np.linalg.norm(new_values) + 1e-6)
    return mean + left_vectors * new_values @ right_vectors
